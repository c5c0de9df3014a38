"""Every row: what is measured, against what, and the ratio that it should stay under."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from launching import START_AND_END, Job, Probe

KiB, MiB = 1 << 10, 1 << 20
TRANSPORTS = {"shm": "shm", "tcp": "TCP"}


class Row(NamedTuple):
    group: str
    name: str
    title: str
    probe: Probe
    against: str = ""
    rivals: tuple[Probe, ...] = ()
    """The quickest of these is what `probe` is compared with."""
    must: float | None = None
    goal: float | None = None
    unit: str = ""
    """For a row without rivals, whose `must` is a value in this unit and not a ratio."""


def size_text(size: int) -> str:
    unit, name = (MiB, "MiB") if size >= MiB else (KiB, "KiB") if size >= KiB else (1, "B")
    return f"{size / unit:.3g} {name}"


def _size_name(size: int) -> str:
    return size_text(size).replace(" ", "").replace("iB", "")


def _ours(transport: str, case: str, *args: object, flags: str = "", ranks: int = 2) -> Probe:
    return Probe(Job("pgas", transport, ranks, tuple(flags.split())), case, args)


def _mpi(transport: str, case: str, *args: object) -> Probe:
    return Probe(Job("Open MPI", transport), case, args)


def _row(
    name: str,
    title: str,
    ours: Probe,
    against: str,
    must: float | None,
    goal: float | None,
    rival: Probe | None = None,
    *,
    group: str,
) -> Row:
    """Unless it is given, the rival is the same case in the same job, in mpi4py."""
    rival = rival or ours._replace(job=ours.job._replace(library="Open MPI"))
    title = f"{TRANSPORTS[ours.job.transport]}: {title}"
    return Row(group, name, title, ours, against, (rival,), must, goal)


_shm, _tcp = partial(_ours, "shm"), partial(_ours, "tcp")
_REPLY, _NUMPY = "`Send` and reply", "numpy's own"


def _latency() -> Iterator[Row]:
    row = partial(_row, group="latency")
    put, get = "`await rput`, one element", "`await rget`, one element"
    rpc, trip = "`await rpc(1, add, i, 1)`", "pickled `send` and `recv`"
    stream, sends = "a stream of `rpc_ff`", "pickled `send`s"
    reduce, add = "`reduce_all` of one element, with `out`", "`await atomic.fetch_add`"
    flushed = "`{}` and `Flush`".format

    yield row("shm-put", put, _shm("calls.put", 8), flushed("Put"), 1, 0.5)
    rival = _mpi("shm", "calls.get", 8)
    yield row("shm-get", get, _shm("calls.get_element"), flushed("Get"), 1, 0.5, rival)
    yield row("shm-get-out", f"{get}, with `out`", _shm("calls.get", 8), flushed("Get"), 1, 0.5)
    yield row("shm-fetch-add", add, _shm("calls.fetch_add"), flushed("Fetch_and_op"), 1, 0.5)
    yield row("shm-rpc", rpc, _shm("calls.rpc"), trip, 1, 0.4)
    yield row("shm-stream", stream, _shm("calls.stream"), sends, 0.8, 0.3)
    yield row("shm-barrier", "`barrier`", _shm("calls.barrier"), "`Barrier`", 2.5, 1)
    yield row("shm-reduce", reduce, _shm("calls.reduce_all", 8), "`Allreduce`", 1.5, 1)
    rival = _mpi("tcp", "calls.send_and_reply", 8)
    yield row("tcp-put", put, _tcp("calls.put", 8), _REPLY, 1.2, 0.6, rival)
    yield row("tcp-rpc", rpc, _tcp("calls.rpc"), trip, 1, 0.6)
    yield row("tcp-stream", stream, _tcp("calls.stream"), sends, 0.5, 0.15)
    yield row("tcp-barrier", "`barrier`", _tcp("calls.barrier"), "`Barrier`", 1.5, 0.6)


def _bulk(quick: bool) -> Iterator[Row]:
    row = partial(_row, group="bulk")
    large, medium = (MiB, MiB // 4) if quick else (64 * MiB, 8 * MiB)
    put, reduce = f"{size_text(large)} put", f"`reduce_all` of {size_text(medium)}, with `out`"

    rival = _shm("calls.numpy_copy", large)
    yield row("shm-big-put", put, _shm("calls.put", large), _NUMPY, 1.1, 1, rival)
    yield row("shm-big-reduce", reduce, _shm("calls.reduce_all", medium), "`Allreduce`", 1, 0.6)
    rival = _mpi("tcp", "calls.send_and_reply", large)
    yield row("tcp-big-put", put, _tcp("calls.put", large), _REPLY, 1.25, 0.9, rival)
    yield row("tcp-big-reduce", reduce, _tcp("calls.reduce_all", medium), "`Allreduce`", 1.2, 0.9)


def _views(quick: bool) -> Iterator[Row]:
    row = partial(_row, group="views")
    many, side = (1000, 50) if quick else (100_000, 2000)

    for name, count in (("shm-scatter", many), ("shm-scatter-x10", 10 * many)):
        ours, rival = _shm("calls.scatter", count), _shm("calls.numpy_scatter", count)
        yield row(name, f"scatter of {count:,} doubles", ours, _NUMPY, 2, 1.2, rival)
    ours, rival = _shm("calls.halo", side), _shm("calls.numpy_halo", side)
    yield row("shm-halo", f"a strided halo of {side:,} doubles", ours, _NUMPY, 2, None, rival)
    ours, datatype = _shm("calls.irregular", many), "an indexed datatype, made each time"
    yield row("shm-irregular", f"{many:,} short irregular runs", ours, datatype, 1, None)
    title, more = f"{10 * many:,} short irregular runs", _shm("calls.irregular", 10 * many)
    yield row("shm-irregular-x10", title, more, "a tenth as many, in pgas", None, 10, ours)


def _programs(quick: bool) -> Iterator[Row]:
    """At the sizes that the examples have by default."""
    size, steps, reads, keys = (32, 10, 1000, 10_000) if quick else (256, 500, 20_000, 2_000_000)
    for name, title, ours in (
        ("heat", f"heat, {size} x {size}, {steps} steps", _shm("programs.diffuse", size, steps)),
        ("kmers", f"21-mers of {reads:,} reads", _shm("programs.count_kmers", reads, 21)),
        ("sort", f"sample sort of {keys:,} keys", _shm("programs.sort", keys)),
    ):
        yield _row(name, title, ours, "the same in mpi4py", 1, 0.7, group="programs")


def _jobs(quick: bool) -> Iterator[Row]:
    row = partial(_row, group="jobs")
    title = "start and end of a job that imports numpy"
    yield row("start", title, _shm(START_AND_END), "the same in mpi4py", 1.5, 1)
    crowd = Job(ranks=3 if quick else 8, cores=2)
    title = f"`barrier`, {crowd.ranks} ranks on 2 cores"
    yield row("crowded-barrier", title, Probe(crowd, "calls.barrier"), "`Barrier`", 1.5, 1)


def _sizes(quick: bool) -> Iterator[Row]:
    sizes = (8, 64 * KiB) if quick else (*(8**power for power in range(1, 9)), 64 * MiB)
    for transport, case, peer, against in (
        ("shm", "put", "put", "`Put` and `Flush`"),
        ("tcp", "put", "send_and_reply", _REPLY),
        ("shm", "reduce_all", "reduce_all", "`Allreduce`"),
        ("tcp", "reduce_all", "reduce_all", "`Allreduce`"),
    ):
        for size in sizes:
            name = f"size-{transport}-{case.replace('_', '-')}-{_size_name(size)}"
            ours = _ours(transport, f"calls.{case}", size)
            rival = _mpi(transport, f"calls.{peer}", size)
            title = f"{case}, {size_text(size)}"
            yield _row(name, title, ours, against, None, None, rival, group="sizes")


def _protocols(quick: bool) -> Iterator[Row]:
    sizes = (8, 64 * KiB) if quick else (8, 4 * KiB, 64 * KiB, 512 * KiB, 4 * MiB, 64 * MiB)
    for case in ("put", "get", "strided_put"):
        for size in sizes:
            protocols = ["short"] * (size <= 4 * KiB) + ["eager", "rendezvous", "pipeline"]
            forced = tuple(
                _tcp(f"calls.{case}", size, flags=f"--thresholds {protocol}=0")
                for protocol in protocols
            )
            name = f"protocol-{case.replace('_', '-')}-{_size_name(size)}"
            title = f"TCP: {case.replace('_', ' ')}, {size_text(size)}"
            ours = _tcp(f"calls.{case}", size)
            yield Row("protocols", name, title, ours, "the best forced: `{flags}`", forced, 1.15)


def _ordering(quick: bool) -> Iterator[Row]:
    size = 4 * MiB if quick else 256 * MiB
    beside = f"an RPC beside a {size_text(size)} put"
    for name, title, case, args, flags, must in (
        ("fence", "put, `fence`, put, in a stream", "fenced_puts", (), "--fence strong", 1 / 1.5),
        ("lanes", beside, "rpc_beside_put", (size,), "--lanes 1", 1 / 5),
    ):
        ours = _tcp(f"ordering.{case}", *args)
        plain = _tcp(f"ordering.{case}", *args, flags=flags)
        yield Row("ordering", name, f"TCP: {title}", ours, f"`{flags}`", (plain,), must)


def _windows() -> Iterator[Row]:
    for transport, label in TRANSPORTS.items():
        # Each assertion or attribute, with the options of an epoch that has it and of one without.
        for flag, epoch, having, lacking in (
            *((mode, "16 puts", mode, "") for mode in ("NOCHECK", "NOFLUSH")),
            *((mode, "16 puts", mode, "") for mode in ("NOSTORE", "NOLOAD", "NOSYNC")),
            ("NOFLUSHALL", "`lock_all`, 16 puts", "lock_all NOFLUSHALL", "lock_all"),
            ("NOREATTACH", "16 puts to an attached array", "attached NOREATTACH", "attached"),
            ("NO_LOCKS", "16 puts", "no_locks", ""),
            ("UNORDERED_ACCUMULATES", "16 accumulates", "accumulate unordered", "accumulate"),
            ("WORLD_RANKS", "16 puts", "", "reversed"),
        ):
            ours, plain = (
                _ours(transport, "ordering.epoch", *o.split()) for o in (having, lacking)
            )
            name = f"window-{transport}-{flag.lower().replace('_', '-')}"
            yield Row("windows", name, f"{label}: `{flag}`, {epoch}", ours, "without", (plain,))
    ours = _shm("ordering.epoch", ranks=3)
    mixed = _ours("auto", "ordering.epoch", ranks=3, flags="--ranks-per-node 2")
    title, against = "shm: `SHARED_MEMORY`, 16 puts", "with a third member on another node"
    yield Row("windows", "window-shm-shared-memory", title, ours, against, (mixed,))


def _footprint(quick: bool) -> Iterator[Row]:
    waiting = _shm("footprint.waiting"), _tcp("footprint.waiting")
    for probe in waiting:
        transport = probe.job.transport
        title = f"{TRANSPORTS[transport]}: a rank that waits at a barrier"
        yield Row("footprint", f"{transport}-waiting", title, probe, must=2, unit="% of a core")
    probe = _tcp("ordering.idle_fences", 1000)
    title = "TCP: 1,000 fences, with idle peers"
    yield Row("footprint", "idle-fence", title, probe, must=0, unit=" messages")

    count, size, ranks = (10_000, MiB, 2) if quick else (1_000_000, 32 * MiB, 8)
    unit = "x the data"
    for transport, label in TRANSPORTS.items():
        job = Job(transport=transport, frugal=True)
        for kind, what in (("scatter", "doubles"), ("strided", "doubles"), ("irregular", "runs")):
            probe = Probe(job, "footprint.transfer_memory", (kind, count))
            title = f"{label}: temporary memory, {kind} put of {count:,} {what}"
            yield Row("footprint", f"memory-{transport}-{kind}", title, probe, unit=unit)
        probe = Probe(job._replace(ranks=ranks), "footprint.reduce_memory", (size,))
        title = f"{label}: temporary memory, `reduce_all` of {size_text(size)} on {ranks} ranks"
        yield Row("footprint", f"memory-{transport}-reduce", title, probe, unit=unit)


def _scale(quick: bool) -> Iterator[Row]:
    for name, title, transport, flags, least in (
        ("shm", "one node", "shm", "", 2),
        ("mixed", "nodes of 4", "auto", "--ranks-per-node 4", 8),
        ("tcp", "a node each", "tcp", "", 2),
    ):
        for ranks in (2,) if quick else (2, 4, 8, 16, 32, 64):
            if ranks >= least:
                probe = _ours(transport, "footprint.scale", flags=flags, ranks=ranks)
                probe = probe._replace(job=probe.job._replace(fresh=True))
                yield Row("scale", f"scale-{name}-{ranks}", title, probe)


def all_rows(quick: bool) -> list[Row]:
    """With `quick`, sizes and jobs are small: enough to see that each row works."""
    return [
        *_latency(),
        *_bulk(quick),
        *_views(quick),
        *_programs(quick),
        *_jobs(quick),
        *_sizes(quick),
        *_protocols(quick),
        *_ordering(quick),
        *_windows(),
        *_footprint(quick),
        *_scale(quick),
    ]
