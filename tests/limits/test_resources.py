"""Under a tight limit a job works, or says which limit to raise and how far."""

import re
import shutil

import numpy as np
import pytest
from gauges import FULL, MIB, unsanitized
from jobs import PGAS_RUN, run_command, write_program

import pgas

each_transport = pytest.mark.parametrize("transport", ["shm", "tcp"])


def run_after(setup, program, ranks, *flags, within=()):
    """Run a job from a shell that has first run the command `setup`."""
    job = [*PGAS_RUN, "-n", ranks, "--timeout", 280, *flags, program]
    return run_command([*within, "sh", "-c", f'{setup} && exec "$@"', "sh", *job], deadline=300)


FILL_THE_HEAP = """
    import numpy as np, pgas

    async def main():
        p = (await pgas.all_gather(pgas.new_array(48 << 20, np.uint8)))[1 - pgas.rank_me()]
        await pgas.rput(np.uint8(7), p[:])
        print(int((await pgas.rget(p[::4096])).sum()) // 7 * 4096 >> 20, "MiB")

    pgas.run(main)
"""

WITHOUT_MEMFD = """
    import errno, os

    def refuse(*args):
        raise OSError(errno.ENOSYS, "this kernel has no memfd")

    os.memfd_create = refuse
"""


@pytest.mark.parametrize("prelude", ["", WITHOUT_MEMFD], ids=["memfd", "no memfd"])
def test_heaps_may_outgrow_a_small_dev_shm(tmp_path, prelude):
    private = ["unshare", "--mount", "--map-root-user", "--propagation", "private"]
    mount = "mount -t tmpfs -o size=64m tmpfs /dev/shm"
    if not shutil.which("unshare"):
        pytest.skip("needs the unshare command")
    if (trial := run_command([*private, "sh", "-c", mount])).status:
        pytest.skip(f"a private mount is not permitted here: {trial.stderr.strip()}")
    program = write_program(tmp_path, prelude + FILL_THE_HEAP)
    assert run_after(mount, program, 2, within=private).succeeded().lines == ["48 MiB"] * 2


USE_UP_THE_HEAP = """
    import numpy as np, pgas

    async def main():
        try:
            while True:
                last = pgas.new_array(16 << 20, np.uint8)
        except pgas.SharedHeapError as error:
            print(error)
        ordinary = np.zeros(128 << 20, np.uint8)
        p = (await pgas.all_gather(last))[1 - pgas.rank_me()]
        await pgas.rput(ordinary[:p.count], p)

    pgas.run(main)
"""


@unsanitized
@each_transport
def test_under_ulimit_v_the_heap_leaves_room_for_ordinary_arrays(tmp_path, transport):
    program = write_program(tmp_path, USE_UP_THE_HEAP)
    flags = "--transport", transport, "--progress-thread"
    lines = run_after("ulimit -v 1500000", program, 2, *flags).succeeded().lines
    assert len(lines) == 2
    for line in lines:
        assert re.search(r"\(16 MiB\) .* [\d.]+ MiB of its [\d.]+ MiB cap .* --heap-size", line)


@unsanitized
def test_a_cap_beyond_ulimit_v_is_refused_with_both_sizes(tmp_path):
    program = write_program(tmp_path, USE_UP_THE_HEAP)
    job = run_after("ulimit -v 1048576", program, 2, "--heap-size", "1G")
    assert job.status == 1
    assert job.stderr.count("SharedHeapError: --heap-size asks for 1 GiB") == 1
    assert "`ulimit -v` of 1 GiB" in job.stderr


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"], heap_size="8M")
async def test_a_full_heap_is_an_error_that_the_job_survives():
    other = 1 - pgas.rank_me()
    most = pgas.new_array(6 * MIB, np.uint8)
    await pgas.barrier()
    with pytest.raises(pgas.SharedHeapError) as refusal:
        await pgas.rpc(other, pgas.new_array, 3 * MIB, np.uint8)
    assert refusal.match(rf"\(3 MiB\) .* rank {other}: 6 MiB of its 8 MiB cap .* --heap-size")
    await pgas.barrier()

    rest = (await pgas.all_gather(pgas.new_array(2 * MIB, np.uint8)))[other]
    await pgas.rput(np.uint8(1), rest[:])  # To the last byte of the mapping.
    assert (await pgas.reduce_all(await pgas.rget(rest[:]))).min() == 2
    pgas.delete(most)
    assert pgas.new_array(3 * MIB, np.uint8).count == 3 * MIB


ALL_TO_ALL = """
    import numpy as np, pgas

    async def main():
        me, n = pgas.rank_me(), pgas.rank_n()
        inbox = pgas.new_array(n)
        inboxes = await pgas.all_gather(inbox)
        large = np.zeros(20_000, np.uint8)  # It travels on a second lane.
        calls = [pgas.rpc(rank, lambda _: pgas.rank_me(), large) for rank in range(n)]
        for p in inboxes:
            pgas.rput(me, p + me)
        assert await pgas.when_all(*calls) == tuple(range(n))
        assert await pgas.all_to_all([me] * n) == list(range(n))
        await pgas.barrier()
        assert inbox.local().tolist() == list(range(n))
        print("done")

    pgas.run(main)
"""
RANKS, FEW = (64, 256) if FULL else (6, 24)


@each_transport
def test_all_to_all_works_under_a_low_soft_limit_on_descriptors(tmp_path, transport):
    program = write_program(tmp_path, ALL_TO_ALL)
    job = run_after(f"ulimit -Sn {FEW}", program, RANKS, "--transport", transport)
    assert job.succeeded().lines == ["done"] * RANKS


@each_transport
def test_a_low_hard_limit_is_named_with_a_number_that_is_enough(tmp_path, transport):
    job = write_program(tmp_path, ALL_TO_ALL), RANKS, "--transport", transport
    refused = run_after(f"ulimit -n {FEW}", *job)
    assert (refused.status != 0, refused.stdout) == (True, "")
    [needed] = re.findall(r"`ulimit -n\D*(\d+)", refused.stderr)
    assert run_after(f"ulimit -n {needed}", *job).succeeded().lines == ["done"] * RANKS
