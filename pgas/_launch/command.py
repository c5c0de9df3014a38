"""The command line of `pgas-run`, and what it prints."""

from __future__ import annotations

import argparse
import os
import select
import signal
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple, NoReturn

from pgas import _settings

from . import resources
from .output import Outlet
from .signals import ENDING, TIME_TO_CLOSE, Signals
from .supervisor import Supervisor, check

_USAGE = """pgas-run -n N [options] prog.py [args]
       pgas-run -n N [options] -m module [args]"""
_TIMED_OUT = 124


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pgas-run: {message}\n")


class _Request(NamedTuple):
    size: int
    flags: dict[str, str]
    settings: _settings.Settings
    is_module: bool
    program: list[str]


def _parse(argv: Sequence[str]) -> _Request:
    parser = _Parser(
        prog="pgas-run",
        usage=_USAGE,
        description="Run a pgas program as N ranks on this machine.",
        epilog="Each option has a variable too (PGAS_TRANSPORT, PGAS_HEAP_SIZE, ...), which the "
        "flag overrides. SIGTERM, SIGUSR1 and SIGUSR2 go to the ranks that handle them, and "
        "SIGUSR1 also makes pgas-run print where every rank is waiting.",
        allow_abbrev=False,
    )
    parser.add_argument("-n", "-np", dest="n", metavar="N", help="the number of ranks")
    parser.add_argument("-m", action="store_true", help="run a module, as python -m does")
    _settings.add_flags(parser)
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parsed = parser.parse_args(argv)
    if parsed.version:
        from pgas_transports import __version__

        print("pgas", __version__)
        parser.exit()
    # Taken from `argv`, because argparse drops a "--" that belongs to the program.
    program = list(argv[len(argv) - len(parsed.program) :])
    if program[:1] == ["--"]:
        del program[0]
    if not program:
        parser.error("name a program to run, as in: pgas-run -n 4 prog.py (--help lists options)")
    if parsed.n is None:
        parser.error(f"give the number of ranks before the program: pgas-run -n 4 {program[0]}")
    if not parsed.n.isdecimal() or int(parsed.n) < 1:
        parser.error(f"invalid -n {parsed.n!r}: expected a whole number of at least 1")
    flags = _settings.flags_in(parsed)
    try:
        settings = _settings.load(flags)
        check(int(parsed.n), settings)
        if not parsed.m:
            _check_script(program[0])
    except ValueError as error:
        parser.error(str(error))
    return _Request(int(parsed.n), flags, settings, parsed.m, program)


def _check_script(path: str) -> None:
    if os.path.basename(path).rstrip("0123456789.") == "python" and not os.path.isdir(path):
        raise ValueError(f"leave out {path!r}: pgas-run starts Python itself, given prog.py or -m")
    if not os.access(path, os.R_OK):
        reason = "permission denied" if os.path.exists(path) else "no such file"
        raise ValueError(f"cannot run {path!r}: {reason}")


class _Stream:
    """Standard output or error. It remembers a failure to write, and then discards."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.error: OSError | None = None

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and not self.error:
            try:
                rest = rest[os.write(self.fd, rest) :]
            except BlockingIOError:
                select.select([], [self.fd], [])
            except OSError as error:
                self.error = error


def _standard_streams() -> list[_Stream]:
    """Output and error; or one stream if they lead to one place, so that their order is kept."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:  # No pipe of ours may take such a number.
        os.set_inheritable(fd, True)
    os.close(fd)
    return [_Stream(1)] if os.path.sameopenfile(1, 2) else [_Stream(1), _Stream(2)]


def execute(argv: Sequence[str], signals: Signals) -> int:
    """Do what the command line asks, and return the exit status."""
    size, flags, settings, is_module, program = _parse(argv)
    streams = _standard_streams()
    outlets = [
        Outlet(
            stream.write,
            tagged=settings.tag_output,
            prompter=settings.stdin,
            terminal=os.isatty(stream.fd),
        )
        for stream in streams
    ]
    inherited = [fd for fd in resources.open_descriptors() if fd > 2 and os.get_inheritable(fd)]
    supervisor = Supervisor(outlets, title=program[:1], stdin=settings.stdin, inherited=inherited)
    try:
        supervisor.begin(size, flags, "pgas._launch.program", (is_module, program))
        status, last_words = _supervise(supervisor, settings, signals, streams, outlets[-1])
    except OSError as error:
        status, last_words = 2, f"cannot start the ranks: {error.strerror}"
    finally:
        supervisor.close()
    if not status:
        status, last_words = _trouble_writing(streams)
    if last_words:
        outlets[-1].say(f"pgas-run: {last_words}")
    return status


def _supervise(
    supervisor: Supervisor,
    settings: _settings.Settings,
    signals: Signals,
    streams: list[_Stream],
    console: Outlet,
) -> tuple[int, str]:
    """Serve the job until it has to end. Return the status, and what to say last."""
    timeout = settings.timeout
    deadline = monotonic() + (timeout or float("inf"))
    if timeout:
        signals.exit_within(timeout + 15 + supervisor.states.size / 8, _TIMED_OUT)

    def interrupted() -> bool:
        return bool(signals.pending or _trouble_writing(streams)[0])

    while not supervisor.wait(deadline - monotonic(), interrupted):
        if _trouble_writing(streams)[0]:
            return _trouble_writing(streams)
        if not signals.pending:
            if supervisor.states.failures:
                break
            return _TIMED_OUT, f"timed out after {timeout:g} s\n{supervisor.survey()}"
        number = signals.pending.pop(0)
        if number in ENDING:
            return 128 + number, _stop(supervisor, number, settings.grace, signals, console)
        _pass_on(supervisor, number, console)
    signals.exit_within(0, 0)
    cause = supervisor.states.cause()
    return (cause.status, str(cause)) if cause else (0, "")


def _pass_on(supervisor: Supervisor, number: int, console: Outlet) -> None:
    """Act on a signal that does not end the job."""
    if number == signal.SIGTSTP:
        supervisor.signal(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        supervisor.signal(signal.SIGCONT)
        return
    supervisor.forward(number)
    if number == signal.SIGUSR1:
        console.say(f"pgas-run: where each rank is\n{supervisor.survey()}")


def _stop(
    supervisor: Supervisor, number: int, grace: float, signals: Signals, console: Outlet
) -> str:
    """Let the ranks save their work, and return what to say last."""
    words = f"interrupted by {signal.Signals(number).name}"
    # One request may come twice: `timeout` signals its child, and then its whole group.
    signals.pending[:] = [other for other in signals.pending if other != number]
    if number == signal.SIGINT:
        supervisor.interrupt()
    elif not supervisor.forward(number):
        return words
    deadline = monotonic() + grace

    def hurried() -> bool:
        signals.exit_within(max(deadline - monotonic(), 0) + TIME_TO_CLOSE, 128 + number)
        while signals.pending:
            if (later := signals.pending.pop(0)) in (signal.SIGINT, signal.SIGQUIT):
                return True
            if later not in ENDING:
                _pass_on(supervisor, later, console)
        return False

    return "\npgas-run: ".join([words, *supervisor.wind_down(grace, hurried)])


def _trouble_writing(streams: list[_Stream]) -> tuple[int, str]:
    for stream in streams:
        if isinstance(stream.error, BrokenPipeError):
            return 128 + signal.SIGPIPE, ""
        if stream.error:
            return 1, f"cannot write the ranks' output: {stream.error.strerror}"
    return 0, ""
