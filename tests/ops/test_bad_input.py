"""A refused call raises at once, names what is wrong, and has no effect."""

import ctypes
import threading

import numpy as np
import pytest
from owners import alone, arrays_on_each, everywhere, listed

import pgas
from pgas import (
    GlobalPtr,
    NullPointerError,
    Promise,
    atomic,
    copy,
    operation_cx,
    remote_cx,
    rget,
    rget_irregular,
    rget_regular,
    rpc,
    rpc_ff,
    rput,
    rput_irregular,
    rput_regular,
    source_cx,
)

NULL = GlobalPtr.null


def ones(*shape, dtype="i4"):
    return np.ones(shape, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


def never(*_):
    raise AssertionError("a refused call had an effect")


def transfers(p, elsewhere, out):
    """`p` has 8 int32, as has `out`. Each case is the message, a function and its arguments."""
    end, floats = p + 8, p.cast("f4")
    return {
        NullPointerError: [
            ("rput was given a null", rput, 1, NULL),
            ("rget was given a null", rget, NULL),
            ("null", rget, NULL, out),
            ("null", copy, p, NULL, 1),
            ("null", rput_regular, ones(2), [p, NULL], 1),
            ("null", rget_irregular, [NULL], [1]),
            ("null", atomic.add, NULL, 1),
        ],
        IndexError: [
            ("1 element at element 8 overruns the 8-element", rput, 1, end),
            ("1 element at element 8", rput, ones(1), end),
            (f"3 elements at element 6 .* on rank {p.where()}", rput, ones(3), p + 6),
            ("9 elements", rput, [1] * 9, p),
            ("9 elements", rput, ones(3, 3), p),
            ("overruns", rput, 1.0, (p + 7).cast("f8")),
            ("element 8", rget, end),
            ("8 elements at element 1", rget, p + 1, out),
            ("overruns", copy, p + 1, elsewhere, 8),
            ("overruns", copy, elsewhere, p + 1, 8),
            ("overruns", copy, elsewhere[:], p + 1),
            ("overruns", copy, p, p, 2**70),
            ("2 elements at element 7", rput_regular, ones(4), [p, p + 7], 2),
            ("2 elements at element 7", rput_regular, ones(4), p[[0, 7]], 2),
            ("3 elements at element 6", rput_irregular, ones(4), p[[0, 6]], [1, 3]),
            ("overruns", rget_irregular, [p], [2**70]),
            ("overruns", atomic.fetch_add, end, 1),
        ],
        ValueError: [
            (r"shape \(3,\) to a view of shape \(4,\)", rput, ones(3), p[:4]),
            ("shape", rput, ones(2), p[:0]),
            ("shape", rput, ones(0), p[:1]),
            ("shape", rput, ones(4, 2), p.reshape(2, 4)),
            ("differ in length", rput, [[1], [1, 1]], p),
            (r"shape \(4,\) in an out of shape \(8,\)", rget, p[:4], out),
            ("shape", rget, p.reshape(2, 4), out.reshape(4, 2)),
            ("read-only", rget, p, read_only(ones(8))),
            ("read-only", rget, p[:], read_only(ones(8))),
            ("read-only", rget, p.cast("u1"), b"four"),
            ("-1", copy, p, elsewhere, -1),
            ("count of 3 and a view of 2", copy, elsewhere[:2], p, 3),
            ("shape", copy, elsewhere[:2], p[:3]),
            ("3 local elements, but its runs total 4", rput_regular, ones(3), p[[0, 4]], 2),
            ("totals", rput_irregular, [ones(2), ones(2)], [p[:1], p[4:6]]),
            ("totals", rput_irregular, ones(1), []),
            ("runs on ranks", rput_regular, ones(2), [p, elsewhere], 1),
            ("runs on ranks", rget_irregular, [p[:0], elsewhere[:0]]),
            ("-1", rget_regular, [p], -1),
            ("-1", rput_irregular, ones(1), [p, p + 4], [2, -1]),
            ("2 starts but 1 lengths", rget_irregular, p[[0, 1]], [1]),
            ("aligned to 4", atomic.add, (p.cast("u1") + 1).cast("i4"), 1),
            ("aligned to 8", atomic.load, (p + 1).cast("i8")[[0, 1]]),
            ("one value, not 2", atomic.add, p, [1, 1]),
            ("shape", atomic.add, p[[0, 1, 2]], [1, 1]),
            ("shape", atomic.compare_exchange, p[:3], [0, 0], 1),
        ],
        TypeError: [
            ("float64 in int32 memory without loss", rput, np.ones(2), p),
            ("int64 in int32", rput, np.ones(2, "i8"), p),
            ("float32 in int32", rput, np.ones(2, "f4"), p),
            ("uint32 in int32", rput, np.ones(2, "u4"), p),
            ("float64 in int32", rput, np.empty(0), p),
            ("1.0", rput, 1.0, p),
            ("only integers", rput, np.float32(1), p),
            ("only integers", rput, [1, 1, 1.5], p),
            ("only real", rput, 1j, floats),
            ("None", rput, None, floats),
            ("'1'", rput, "1", floats),
            ("object", rput, np.ones(2, object), p),
            ("swapped", rput, p, out),
            ("swapped", rput, elsewhere, p),
            ("`await` missing", rput, 1, pgas.make_future(p)),
            ("int32 in an out of int16", rget, p, ones(2, dtype="i2")),
            ("out of float32", rget, p, out.view("f4")),
            ("object", rget, p, np.ones(2, object)),
            ("not list", rget, p, [0, 0]),
            ("not int", rget, p, 2),
            ("needs a count", copy, elsewhere, p),
            ("2.0", copy, elsewhere, p, 2.0),
            ("float32 in int32", copy, elsewhere.cast("f4"), p, 2),
            ("not GlobalPtr", rput_regular, ones(1), p, 1),
            ("float64 in int32", rput_regular, [ones(1), np.ones(1)], p[[0, 1]], 1),
            ("cast the pointers", rget_regular, [p, floats], 1),
            ("1.5", rget_irregular, [p], [1.5]),
            ("sequence of views", rget_irregular, [p]),
            ("needs integers, not float32", atomic.bit_or, floats, 1),
            ("needs integers", atomic.fetch_bit_xor, floats[:0], 1),
            ("int16", atomic.add, p.cast("i2"), 1),
            ("native byte order", atomic.load, p.cast(">i4")),
            ("1.5", atomic.add, p, 1.5),
            ("1.5", atomic.compare_exchange, p, 1.5, 1),
        ],
        OverflowError: [
            ("2147483648", rput, 2**31, p),
            ("-2147483649", rput, -(2**31) - 1, p),
            ("-1", rput, -1, p.cast("u4")),
            ("-1", rput, -1, p.cast("u8")),
            ("9223372036854775808", rput, 2**63, p.cast("i8")),
            ("18446744073709551616", rput, 2**64, p.cast("u8")),
            ("300", rput, [1, 2, 300], p.cast("i1")),
            ("300", rput, np.int64(300), p.cast("u1")),
            ("2", rput, 2, p.cast(bool)),
            ("1e", rput, 1e300, floats),
            ("float64", rput, 10**400, p.cast("f8")),
            ("2147483648", atomic.add, p, 2**31),
            ("-1", atomic.fetch_add, p.cast("u4"), -1),
        ],
    }


class Witness:
    """Completions that must never be notified, and the check that nothing was sent."""

    def __init__(self):
        self.promise = Promise()
        self.local = source_cx.as_promise(self.promise) | source_cx.as_lpc(
            pgas.master_persona(), never
        )
        self.every = self.local | operation_cx.as_promise(self.promise) | remote_cx.as_rpc(never)

    def refused(self, error, message, function, *args, **keywords):
        before = pgas.stats()
        with pytest.raises(error, match=message):
            function(*args, **keywords)
        assert (self.promise.dependencies, pgas.stats()) == (1, before), message


@everywhere
async def test_bad_transfers_and_atomics_move_nothing():
    witness, out = Witness(), np.full(8, 5, "i4")
    pointers = await arrays_on_each(np.zeros(8, "i4"))
    for p, elsewhere in zip(pointers, pointers[1:] + pointers[:1], strict=True):
        for error, cases in transfers(p, elsewhere, out).items():
            for case in cases:
                witness.refused(error, *case)
                witness.refused(error, *case, cx=witness.every)
        witness.refused(ValueError, "totals", rget_regular, [p], 2, out=[out[:1], out[1:]])
        witness.refused(
            ValueError, "read-only", rget_regular, [p], 2, out=[out[:1], read_only(ones(1))]
        )
    assert [await listed(p) for p in pointers] == [[0] * 8] * 3
    assert out.tolist() == [5] * 8


@everywhere
async def test_bad_completions_move_nothing():
    witness, used = Witness(), Promise(0)
    for p in await arrays_on_each([0, 0]):
        for error, message, cx in [
            (TypeError, r"call it, with \(\)", operation_cx.as_future),
            (TypeError, "must be a completion", Promise()),
            (ValueError, "reached 0", witness.every | operation_cx.as_promise(used)),
            (TypeError, "pickled", witness.every | remote_cx.as_rpc(print, threading.Lock())),
        ]:
            for call in [(rput, 1, p), (rget, p), (copy, p, p + 1, 1), (atomic.add, p, 1)]:
                witness.refused(error, message, *call, cx=cx)
        assert await listed(p) == [0, 0]


@everywhere
async def test_bytes_that_are_not_text_are_refused_for_string_memory():
    witness = Witness()
    for p in await arrays_on_each(["ab", "cd"]):
        source = np.array([b"ok", b"\xff"])
        witness.refused(TypeError, "ASCII", rput, source, p, cx=witness.every)
        assert await listed(p) == ["ab", "cd"]


@everywhere
async def test_bad_rpcs_send_nothing():
    witness, lock = Witness(), threading.Lock()
    for call in (rpc, rpc_ff):
        for case in [
            (ValueError, "no rank 3 in a job of 3", call, 3, never),
            (ValueError, "no rank -1", call, -1, never),
            (ValueError, "no rank", call, 2**70, never),
            (TypeError, "1.0", call, 1.0, never),
            (TypeError, "must be an integer", call, never, 1),
            (TypeError, "needs a function", call, 1, "never"),
            (TypeError, "never.*cannot be pickled.*lock", call, 1, never, [lock]),
            (TypeError, "cannot be pickled", call, pgas.rank_me(), never, lock),
            (TypeError, "cannot be pickled", call, 2, lambda: lock),
            (TypeError, "cannot be pickled", call, 2, never, (n for n in ())),
            (TypeError, "cannot be pickled", call, 2, never, ctypes.pointer(ctypes.c_int())),
            (TypeError, "send its value", call, 2, never, pgas.make_future()),
            (TypeError, "Promise cannot be sent", call, 2, never, witness.promise),
            (TypeError, "Persona", call, 2, never, pgas.master_persona()),
        ]:
            witness.refused(*case)
            witness.refused(*case, cx=witness.local)
        remote = witness.local | remote_cx.as_rpc(never)
        witness.refused(TypeError, "no remote event", call, 1, never, cx=remote)
        witness.refused(TypeError, "team", call, 0, never, team=0)
    operation = witness.local | operation_cx.as_future()
    witness.refused(TypeError, "no operation event", rpc_ff, 1, never, cx=operation)
    assert await rpc(np.int64(2), pgas.rank_me) == 2


@alone
async def test_completions_check_their_own_arguments():
    for message, make in [
        ("needs a pgas.Promise", lambda: operation_cx.as_promise(pgas.make_future())),
        ("persona first", lambda: source_cx.as_lpc(print, pgas.master_persona())),
        ("needs a function", lambda: operation_cx.as_lpc(pgas.master_persona(), 3)),
        ("needs a function", lambda: remote_cx.as_rpc(None)),
        ("unsupported operand", lambda: operation_cx.as_future() | None),
    ]:
        with pytest.raises(TypeError, match=message):
            make()


def test_operations_need_an_open_job_and_its_own_pointers():
    async def allocate():
        return pgas.new_array(1, int)

    p = pgas.run(allocate)
    on_pointers = [
        (rput, 1, p),
        (rget, p),
        (copy, p, p, 1),
        (rget_regular, [p], 1),
        (atomic.load, p),
    ]
    others = [(rpc, 0, int), (rpc_ff, 0, int), (pgas.new_array, 1), (rget_irregular, [])]
    bare = (pgas.progress, pgas.discharge, pgas.master_persona, pgas.rank_me, pgas.rank_n)
    for function, *args in [*on_pointers, *others, *zip(bare)]:
        with pytest.raises(pgas.ProgressError, match="needs an open job"):
            function(*args)

    async def reuse():
        for function, *args in on_pointers:
            with pytest.raises(ValueError, match="another job"):
                function(*args)

    pgas.run(reuse)
