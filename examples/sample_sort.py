"""Sort keys that are spread over the ranks, by sample sort.

Each rank sorts its keys in its shared heap. All agree on splitters from a sample, and each then
gets the keys of its own range straight out of the others' heaps.

    pgas-run -n 4 examples/sample_sort.py
"""

import numpy as np
from common import Parser, check, heading, say, share
from numpy.typing import NDArray

import pgas

Keys = NDArray[np.uint64]

SAMPLES = 64  # From each rank.


def scrambled(indices: range) -> Keys:
    """Keys that look random, and depend only on their index, not on who makes them."""
    keys = np.arange(indices.start + 1, indices.stop + 1, dtype=np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        keys *= np.uint64(multiplier)
        keys ^= keys >> np.uint64(31)
    return keys


def sample(ordered: Keys) -> Keys:
    """Evenly spaced keys. A rank with none offers the greatest key, which claims no range."""
    if len(ordered) == 0:
        return np.full(SAMPLES, np.iinfo(np.uint64).max, np.uint64)
    return ordered[np.arange(SAMPLES) * len(ordered) // SAMPLES]


def cut(ordered: Keys, samples: Keys) -> NDArray[np.intp]:
    """Where each rank's range starts in `ordered`, and then where the last one ends."""
    splitters = np.sort(samples, axis=None)[SAMPLES::SAMPLES]
    return np.concatenate([[0], ordered.searchsorted(splitters), [len(ordered)]])


async def sort(keys: pgas.GlobalPtr) -> Keys:
    """This rank's range of all ranks' `keys`, in order. Rank 0 has the least."""
    ordered = keys.local()
    ordered.sort()
    cuts = cut(ordered, np.array(await pgas.all_gather(sample(ordered))))
    pieces = await pgas.all_to_all([keys[cuts[r] : cuts[r + 1]] for r in range(pgas.rank_n())])

    ends = np.cumsum([piece.size for piece in pieces])
    mine = np.empty(ends[-1], np.uint64)
    await pgas.when_all(*map(pgas.rget, pieces, np.split(mine, ends[:-1])))
    everyone_has_read = pgas.barrier()
    mine.sort()
    await everyone_has_read
    return mine


def fingerprint(keys: Keys) -> Keys:
    """Sums, modulo 2**64, that do not depend on the order of the keys."""
    return np.array([len(keys), keys.sum(), (keys * keys).sum()], np.uint64)


async def main() -> None:
    parser = Parser(__doc__)
    parser.add_number("--keys", 2_000_000, "keys in all", least=1)
    args = parser.parse_args()
    me, n = pgas.rank_me(), pgas.rank_n()

    heading(f"sample sort: {args.keys:,} keys")
    indices = share(args.keys, me, n)
    keys = pgas.new_array(len(indices), np.uint64)
    keys.local()[:] = scrambled(indices)
    before = fingerprint(keys.local())
    say("sorting")
    mine = await sort(keys)

    ends = np.concatenate(await pgas.all_gather(np.concatenate([mine[:1], mine[-1:]])))
    say(f"least {ends[0]}, greatest {ends[-1]}")
    ascending = all((run[:-1] <= run[1:]).all() for run in (mine, ends))
    check(await pgas.reduce_all(ascending, min), "the keys ascend, within and between ranks")
    difference = await pgas.reduce_all(fingerprint(mine) - before)
    check(not difference.any(), "no key was lost, added or changed")


if __name__ == "__main__":
    pgas.run(main)
