"""Count the k-mers (the substrings of length k) of DNA reads in a distributed hash table.

A k-mer's hash names the rank that owns it. Each rank cuts its part of the reads into k-mers, and
adds them to a `DistMap` in batches. A k-mer with an N or another ambiguous base is left
out, and the two strands are counted apart.

    pgas-run -n 4 examples/kmers.py [reads.fastq.gz]
"""

import sys
from pathlib import Path

import numpy as np
from common import Parser, check, heading, say, share, with_progress
from numpy.typing import NDArray
from sequences import read_sequences

import pgas

Text = NDArray[np.uint8]
Kmers = NDArray[np.uint64]  # Two bits for each base.
Tally = tuple[Kmers, NDArray[np.intp]]

BATCH = 1 << 16  # Bases: small enough for a batch's arrays to stay in cache.
_DIGITS = np.full(256, 4, np.uint8)
_DIGITS[list(b"ACGT")] = range(4)


def encode(text: Text, k: int) -> Kmers:
    """Every k-mer of `text` that has only A, C, G and T."""
    digits = _DIGITS[text]
    kmers, spoilt, length = (digits & 3).astype(np.uint64), digits > 3, 1
    while length < k:  # Overlapping pairs of substrings make ones up to twice as long.
        more = min(length, k - length)
        kmers = kmers[:-more] << np.uint64(2 * more) | kmers[more:]
        spoilt = spoilt[:-more] | spoilt[more:]
        length += more
    return kmers[~spoilt]


def decode(kmer: int, k: int) -> str:
    return "".join("ACGT"[kmer >> 2 * place & 3] for place in reversed(range(k)))


async def count(text: Text, k: int) -> Tally:
    """Count the k-mers of every rank's `text`. Return the tally of those that this rank owns."""
    table = pgas.DistMap(np.uint64, np.intp, np.add)
    for start in with_progress(range(0, len(text), BATCH), "batch"):
        table.update(encode(text[start : start + BATCH + k - 1], k), 1)
        await pgas.checkpoint()  # Take in what the others have sent.
    await table.size()
    tally = table.local()
    table.destroy()
    return tally


def simulate(reads: int) -> Text:
    """Reads of 100 bases from a random genome, which they cover ten times. An N ends each."""
    random = np.random.default_rng(1)
    genome = random.choice(np.frombuffer(b"ACGT", np.uint8), 10 * reads + 101)
    text = np.lib.stride_tricks.sliding_window_view(genome, 101)[
        random.integers(10 * reads + 1, size=reads)
    ]
    text[:, -1] = ord("N")
    return text.ravel()


def load(path: Path) -> Text:
    """The file's sequences, with an N after each, so that no k-mer spans two."""
    text = bytearray()
    try:
        for done, sequence in enumerate(read_sequences(path), 1):
            text += f"{sequence}N".encode()
            if done % 1_000_000 == 0:
                print(f"read {done:,} sequences", file=sys.stderr, flush=True)
    except ImportError as error:
        sys.exit(f"cannot read {path}: {error}; pip install xopen")
    except Exception as error:  # Each decompressor has its own.
        sys.exit(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")
    return np.frombuffer(text, np.uint8)


def deal(text: Text, k: int, ranks: int) -> list[Text]:
    """A piece for each rank. They overlap so that each k-mer lies in exactly one."""
    blocks = (share(len(text), rank, ranks) for rank in range(ranks))
    return [text[block.start : block.stop + k - 1] for block in blocks]


def search(text: bytes, kmer: str) -> int:
    """How often `kmer` occurs. Unlike `bytes.count`, this sees occurrences that overlap."""
    found, at = 0, -1
    while (at := text.find(kmer.encode(), at + 1)) >= 0:
        found += 1
    return found


async def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="FASTA or FASTQ, plain or compressed")
    parser.add_number("-k", 21, "bases in a k-mer", least=1, most=32)
    parser.add_number("--reads", 20_000, "reads to make up, without a file")
    parser.add_number("--top", 5, "frequent k-mers to list")
    args = parser.parse_args()
    k, n = args.k, pgas.rank_n()

    heading(f"kmers: k = {k}")
    pieces = None
    if pgas.rank_me() == 0:
        pieces = deal(load(args.file) if args.file else simulate(args.reads), k, n)
    text = await pgas.scatter(pieces)
    kmers, counts = await count(text, k)

    total, distinct = await pgas.reduce_all(np.array([counts.sum(), len(kmers)]))
    commonest = np.lexsort((kmers, -counts))[: args.top]
    entries = await pgas.reduce_all([(decode(int(kmers[i]), k), counts[i]) for i in commonest])
    top = dict(sorted(entries, key=lambda entry: (-entry[1], entry[0]))[: args.top])
    say(f"{total:,} k-mers, {distinct:,} distinct")
    for kmer, times in top.items():
        say(f"{kmer} {times:,}")

    stretches = np.diff(np.flatnonzero(np.r_[True, _DIGITS[text] > 3, True])) - 1
    expected = await pgas.reduce_all(int((stretches - k + 1).clip(0).sum()))
    found = await pgas.reduce_all(np.array([search(text.tobytes(), kmer) for kmer in top]))
    check(
        total == expected and list(found) == list(top.values()),
        "the total and the listed counts agree with a search of the text",
    )


if __name__ == "__main__":
    pgas.run(main)
