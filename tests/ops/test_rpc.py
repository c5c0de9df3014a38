import dataclasses
import functools
import operator
import threading
import traceback

import numpy as np
import pytest
import trio
from jobs import run_job
from owners import everywhere, in_every_job, ranks, right

import pgas
from pgas import Promise, rpc, rpc_ff

label = None
calls = []


@dataclasses.dataclass
class Account:
    balance: int

    def plus(self, amount):
        return Account(self.balance + amount)

    def __call__(self):
        return self.balance

    @classmethod
    def opened(cls):
        return cls(pgas.rank_me())

    @staticmethod
    def fee():
        return 2


class Overdrawn(Exception):
    pass


class Fussy(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def read_label():
    return label


def log_call(sender, i, ballast):
    calls.append((sender, i))


def doubling(function):
    @functools.wraps(function)
    def wrapper(*args):
        return 2 * function(*args)

    return wrapper


@doubling
def decorated(x):
    return x + 1


def throw(kind, *args):
    raise kind(*args)


@everywhere
async def test_plain_values_keep_their_type_and_value_both_ways():
    values = [None, True, 0, -1, 2**63, -(2**200), 1.5, float("inf"), -0.0, 2j, "", "né\ud800"]
    values += [b"", b"\0" * 1024, b"x" * 1025, "y" * 70_000, (), (1,), [1, (2, {3: {4}})], ...]
    values += [bytearray(b"z"), np.float64(1), np.int64(2), np.True_, pgas.GlobalPtr.null]
    for rank in ranks():
        for value in values:
            assert repr(await rpc(rank, lambda value: value, value)) == repr(value)
            assert await rpc(rank, repr, value) == repr(value)
        assert repr(await rpc(rank, lambda *args: args, *values)) == repr(tuple(values))
        assert await rpc(rank, lambda *args: sum(args), *range(5000)) == sum(range(5000))


@everywhere
async def test_every_kind_of_callable_works_the_first_time_and_again():
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    def with_defaults(a, b=2, *, c=3):
        return a, b, c

    class Local:
        def method(self):
            return "local"

    for rank in [*ranks()] * 2:
        for expected, function, *args in [
            (rank, pgas.rank_me),
            (3, operator.add, 1, 2),
            (3, np.add, 1, 2),
            ("A", str.upper, "a"),
            ("a-b", "-".join, ["a", "b"]),
            (Account(4), Account, 4),
            (Account(5), Account(4).plus, 1),
            (4, Account(4)),
            (Account(rank), Account.opened),
            (2, Account.fee),
            (4, decorated, 1),
            (6, doubling(abs), -3),
            (8, functools.partial(pow, exp=3), 2),
            (rank + 1, functools.partial(lambda a, b: a + b, rank), 1),
            (120, factorial, 5),
            ((1, 2, 3), with_defaults, 1),
            (rank, lambda rank=rank: rank),
            (7, lambda rank=rank: rank, 7),
            ("local", Local().method),
            (1, eval("lambda: one", {"one": 1})),
        ]:
            assert await rpc(rank, function, *args) == expected


@everywhere
async def test_globals_are_the_targets_and_closure_variables_are_copied():
    global label
    label = f"rank {pgas.rank_me()}"
    await pgas.barrier()

    def counter():
        nonlocal count
        count += 1
        return count

    for rank in ranks():
        for function in (read_label, lambda: label, functools.partial(lambda: label)):
            assert await rpc(rank, function) == f"rank {rank}"
        assert await rpc(rank, lambda nested: nested[0](), [lambda: label]) == f"rank {rank}"
        assert (await rpc(rank, lambda: lambda: label))() == label
        for count in (10, 20):
            assert (await rpc(rank, counter), await rpc(rank, counter)) == (count + 1, count + 1)


def test_the_globals_and_classes_of_main_are_the_targets_own():
    program = """
        import pgas

        class Point:
            pass

        class Refused(Exception):
            pass

        table = {}

        def store(point):
            table[pgas.rank_me()] = type(point) is Point
            raise Refused

        async def main():
            other = 1 - pgas.rank_me()
            try:
                await pgas.rpc(other, store, Point())
            except Refused:
                pgas.rpc_ff(other, lambda: table.update(by=other))
            await pgas.quiesce()
            print(table, type(await pgas.rpc(other, Point)) is Point)

        pgas.run(main)
    """
    lines = run_job(program, 2).succeeded().lines
    assert lines == ["{0: True, 'by': 0} True", "{1: True, 'by': 1} True"]


@everywhere
async def test_arguments_are_copied_in_the_call_and_results_on_return():
    kept = pgas.DistObject({})

    def keep(kept, sender, items, array):
        items.append(int(array[0]))
        array[0] = -1
        kept.value[sender] = items
        pgas.current_persona().lpc_ff(items.append, "after the return")
        return items

    me = pgas.rank_me()
    for rank in ranks():
        items, array = ["sent"], np.array([1])
        rpc_ff(rank, keep, kept, (me, "ff"), items, array)
        reply = rpc(rank, keep, kept, me, items, array)
        items[0], array[0] = "changed", 2
        assert await reply == ["sent", 1]
        assert (items, array[0]) == (["changed"], 2)
    await pgas.quiesce()
    assert list(kept.value.values()) == [["sent", 1, "after the return"]] * 6


@everywhere
async def test_an_rpc_to_oneself_never_runs_in_the_call():
    ran = pgas.DistObject([])
    assert rpc_ff(pgas.rank_me(), lambda ran: ran.value.append(1), ran) is None
    reply = rpc(pgas.rank_me(), lambda ran: ran.value.append(2), ran)
    pgas.progress("internal")
    assert (ran.value, reply.ready()) == ([], False)
    await reply
    assert ran.value == [1, 2]


@in_every_job
async def test_plain_handlers_run_in_the_order_sent_whatever_their_size():
    calls.clear()
    await pgas.barrier()
    ballasts = [None, bytes(600_000), 1, 2.5, "é" * 1000, np.zeros(20_000), [], *[b"x" * 900] * 30]
    for i, ballast in enumerate(ballasts * 2):
        for rank in ranks():
            (rpc_ff if i % 11 > 2 else rpc)(rank, log_call, pgas.rank_me(), i, ballast)
    await pgas.quiesce()
    for rank in ranks():
        assert [i for sender, i in calls if sender == rank] == list(range(2 * len(ballasts)))


@everywhere
async def test_thousands_of_calls_in_flight_each_get_their_own_reply():
    replies = [rpc(i % 3, operator.neg, i) for i in range(3000)]
    assert await pgas.when_all(*replies) == tuple(range(0, -3000, -1))


@everywhere
async def test_an_async_handler_is_a_trio_task_that_may_wait_for_anything():
    async def relay(hops):
        assert not pgas.in_progress()
        await trio.sleep(0)
        return [pgas.rank_me()] + (await rpc(right(), relay, hops - 1) if hops else [])

    async def meet(meeting):
        if meeting.value.statistics().tasks_waiting == 2:
            meeting.value.set()
        await meeting.value.wait()
        return "met"

    assert await rpc(0, relay, 6) == [0, 1, 2, 0, 1, 2, 0]
    assert await rpc(1, functools.partial(relay, 0)) == [1]
    assert await rpc(2, meet, pgas.DistObject(trio.Event())) == "met"


@everywhere
async def test_a_returned_future_is_awaited_on_the_target():
    async def returns_a_future():
        return rpc(right(), pgas.rank_me)

    def fails_later():
        promise = Promise()
        pgas.current_persona().lpc_ff(promise.fail, Overdrawn())
        return promise.get_future()

    for rank in ranks():
        assert await rpc(rank, pgas.make_future, [5]) == [5]
        assert await rpc(rank, lambda: rpc(right(), pgas.rank_me)) == (rank + 1) % 3
        assert await rpc(rank, returns_a_future) == (rank + 1) % 3
        assert await rpc(rank, lambda: pgas.rget(pgas.new_array(1))) == 0
        with pytest.raises(Overdrawn):
            await rpc(rank, fails_later)


@everywhere
async def test_an_exception_keeps_its_type_and_shows_the_remote_rank_and_traceback():
    async def throw_later(*args):
        await trio.sleep(0)
        throw(*args)

    def throw_further(*args):
        return rpc(right(), throw, *args)

    for rank in ranks():
        for handler in (throw, throw_later, throw_further):
            for kind, *args in [(Overdrawn, 3, "more"), (KeyError, "k"), (OSError, 2, "gone")]:
                with pytest.raises(kind) as raised:
                    await rpc(rank, handler, kind, *args)
                assert (type(raised.value), raised.value.args) == (type(kind(*args)), tuple(args))
                shown = "".join(traceback.format_exception(raised.value))
                assert f"on rank {rank}" in shown
                assert "in throw\n    raise kind(*args)" in shown


@everywhere
async def test_an_exception_that_cannot_be_rebuilt_becomes_a_remote_error():
    for rank in ranks():
        for text, handler in [
            ("Fussy: 1 and 2", lambda: throw(Fussy, 1, 2)),
            ("Overdrawn: <unlocked", lambda: throw(Overdrawn, threading.Lock())),
        ]:
            with pytest.raises(pgas.RemoteError, match=rf"(?s)rank {rank}.*in throw.*{text}"):
                await rpc(rank, handler)


@everywhere
async def test_what_cannot_make_the_journey_fails_that_call_alone():
    class Fragile:
        def __reduce__(self):
            return throw, (Overdrawn,)

    for rank in ranks():
        with pytest.raises(TypeError, match="result, a lock, cannot be pickled"):
            await rpc(rank, threading.Lock)
        with pytest.raises(TypeError, match="cannot be pickled"):
            await rpc(rank, lambda: (n for n in ()))
        with pytest.raises(Overdrawn):
            await rpc(rank, id, Fragile())
        with pytest.raises(Overdrawn):
            await rpc(rank, Fragile)
        with pytest.raises(TypeError, match="argument"):
            await rpc(rank, read_label, "one too many")
        assert await rpc(rank, abs, -1) == 1


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_small_calls_without_replies_travel_in_batches():
    await pgas.quiesce()
    before = pgas.stats()["messages_sent"]
    for i in range(1000):
        rpc_ff(right(), abs, i)
    pgas.progress("internal")
    assert 1 <= pgas.stats()["messages_sent"] - before < 20


async def note_start(serial):
    calls.append(serial)
    await trio.lowlevel.checkpoint()


@everywhere
async def test_async_handlers_start_in_the_order_sent():
    calls.clear()
    await pgas.barrier()
    for serial in range(200):
        rpc_ff(right(), note_start, serial)
    await pgas.quiesce()
    assert calls == list(range(200))
    calls.clear()
    await pgas.barrier()


class Nesting:
    def __reduce__(self):
        rpc_ff(pgas.rank_me(), id, Account(1))
        return Account, (2,)


@everywhere
async def test_an_argument_may_make_a_call_while_it_is_pickled():
    sent = [Account(0), Nesting(), Account(3)]
    assert await rpc(right(), list, sent) == [Account(0), Account(2), Account(3)]
    await pgas.quiesce()


@everywhere
async def test_a_container_passed_twice_arrives_as_one():
    shared = {"a": [1]}
    for other in [None, np.arange(3), Account(1)]:
        assert await rpc(right(), lambda a, _, b: a is b[0], shared, other, [shared])


INTERRUPTED = """
    import itertools, random, signal
    import pgas

    beats, serials = [], itertools.count()

    def beat(serial):
        beats.append(serial)

    def echo(value):
        return value

    def tick(*_):
        pgas.rpc_ff(1, beat, next(serials))
        if ticking:
            signal.setitimer(signal.ITIMER_REAL, 2e-4)

    async def call_from_a_signal_handler():
        global ticking
        ticking = True
        signal.signal(signal.SIGALRM, tick)
        tick()
        for _ in range(20):
            replies = await pgas.when_all(*[pgas.rpc(1, echo, [i]) for i in range(500)])
            assert replies == tuple([i] for i in range(500))
        ticking = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert await pgas.rpc(1, lambda: beats) == list(range(next(serials)))

    async def catch_ctrl_c():
        sigint, rng = signal.getsignal(signal.SIGINT), random.Random(0)
        signal.signal(signal.SIGALRM, lambda _, frame: sigint(signal.SIGINT, frame))
        for i in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 2e-3))
                while True:
                    assert await pgas.rpc(1, echo, [i]) == [i]
            except KeyboardInterrupt:
                pass

    async def main():
        if pgas.rank_me() == 0:
            await call_from_a_signal_handler()
            await catch_ctrl_c()
        await pgas.barrier()

    pgas.run(main)
"""


def test_calls_survive_signal_handlers_that_call_or_raise():
    job = run_job(INTERRUPTED, deadline=20)
    assert job.status == 0, job.stderr
