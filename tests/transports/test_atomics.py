import mmap
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from python_forms import python_form

from pgas_transports import atomics, raw
from pgas_transports.atomics import TYPES, Op

PYTHON = python_form(raw)
PYTHON.apply = PYTHON.atomic_each
INT64, FLOAT64 = TYPES.index(np.int64), TYPES.index(np.float64)
UFUNCS = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.BIT_AND: np.bitwise_and,
    Op.BIT_OR: np.bitwise_or,
    Op.BIT_XOR: np.bitwise_xor,
}
PAIRS = [(op, dtype) for op in Op for dtype in TYPES if op < Op.BIT_AND or dtype.kind != "f"]

needs_extension = pytest.mark.skipif(not atomics.NATIVE, reason="the C extension is not built")


@pytest.fixture(params=[pytest.param(atomics, marks=needs_extension, id="C"), PYTHON])
def front(request):
    return request.param


def corners(dtype):
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [0.0, -0.0, 1.0, -2.5, 0.1, info.max, info.smallest_subnormal, np.inf, np.nan]
    else:
        info = np.iinfo(dtype)
        values = [0, 1, 6, info.max // 2 + 1, info.max, info.min, info.min + 3]
    return np.array(values, dtype)


def offsets(*values):
    return np.array(values, np.int64)


def test_every_operation_agrees_with_numpy_on_every_pair_of_corner_values(front):
    for op, dtype in PAIRS:
        before, operands = (grid.ravel() for grid in np.meshgrid(corners(dtype), corners(dtype)))
        expected = operands[::-1].copy() if op == Op.COMPARE_EXCHANGE else None
        memory, old = before.copy(), np.zeros_like(before)
        starts = np.arange(memory.size) * dtype.itemsize
        given = None if op == Op.LOAD else operands
        front.apply(memory, op, TYPES.index(dtype), starts, given, expected, old)

        if op in UFUNCS:
            with np.errstate(all="ignore"):
                after = UFUNCS[op](before, operands)
        elif op == Op.COMPARE_EXCHANGE:
            bits = f"u{dtype.itemsize}"
            after = np.where(before.view(bits) == expected.view(bits), operands, before)
        else:
            after = before if op == Op.LOAD else operands
        np.testing.assert_array_equal(memory, after, f"{op!r} on {dtype}")
        assert old.tobytes() == before.tobytes()


@needs_extension
@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.sampled_from(PAIRS), st.lists(st.integers(0, 3), max_size=8), st.integers(0, 2**32))
def test_c_and_python_give_the_same_bits(pair, indices, seed):
    op, dtype = pair
    random = np.random.default_rng(seed)

    def values(needed):
        count = random.choice([1, len(indices)])
        return random.choice(corners(dtype), count) if needed else None

    start = random.choice(corners(dtype), 4)
    arguments = offsets(*indices) * dtype.itemsize, values(op != 0), values(op == 3)
    outcomes = []
    for front in (atomics, PYTHON):
        memory, old = start.copy(), np.zeros(len(indices), dtype)
        front.apply(memory, op, TYPES.index(dtype), *arguments, old)
        both = np.concatenate([memory, old])
        both[both != both] = 99  # The sign of a computed NaN is the processor's choice.
        outcomes.append(both.tobytes())
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("form", [raw, PYTHON])
def test_one_element_is_updated_as_a_batch_of_one_is(form):
    for op, dtype in PAIRS:
        values, code = corners(dtype), TYPES.index(dtype)
        inputs = values[3:4] if op else None, values[2].tobytes() if op == 3 else None
        one, batch, old = values.copy(), values.copy(), np.zeros((), dtype)
        form.atomic(one, 2 * dtype.itemsize, 1, op, code, *inputs, old)
        form.atomic_each(batch, op, code, offsets(2 * dtype.itemsize), *inputs, None)
        assert (one.tobytes(), old) == (batch.tobytes(), values[2])


def test_repeats_apply_in_order(front):
    memory, old = np.zeros(2, np.int64), np.empty(4, np.int64)
    front.apply(memory, Op.ADD, INT64, offsets(8, 0, 8, 8), np.array([1, 2, 3, 4]), None, old)
    assert (memory.tolist(), old.tolist()) == ([2, 8], [0, 0, 1, 4])


def test_compare_exchange_compares_bits(front):
    memory = np.array([np.nan, 0.0])
    expected = np.array([np.nan, -0.0])
    front.apply(memory, Op.COMPARE_EXCHANGE, FLOAT64, offsets(0, 8), np.ones(1), expected, None)
    assert memory.tolist() == [1.0, 0.0]


def test_inputs_may_be_unaligned_slices_of_a_message(front):
    message = memoryview(b"!" + offsets(8, 5).tobytes())
    memory, old = np.array([1, 2]), memoryview(bytearray(9))[1:]
    front.apply(memory, Op.MUL, INT64, message[1:9], message[9:], None, old)
    assert (memory.tolist(), bytes(old)) == ([1, 10], np.int64(2).tobytes())


def test_inputs_that_live_in_the_memory_are_read_first(front):
    memory = offsets(8, 16, 0)
    front.apply(memory, Op.ADD, INT64, memory[:2], offsets(1 << 40), None, None)
    assert memory.tolist() == [8, 16 + (1 << 40), 1 << 40]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"op": 12}, "no atomic operation 12"),
        ({"op": 2**32 + 4}, "no atomic operation"),
        ({"type_code": -1}, "on type -1"),
        ({"op": Op.BIT_OR, "type_code": FLOAT64}, "no atomic operation 10 on type 5"),
        ({"offsets": offsets(0, 32)}, "offset 32 are outside a memory of 32 bytes"),
        ({"offsets": offsets(0, -8)}, "offset -8 are outside"),
        ({"offsets": offsets(0, 2**63 - 8)}, "outside"),
        ({"offsets": offsets(0, 12)}, "offset 12 is not aligned to 8"),
        ({"offsets": bytes(12)}, "not an array of int64"),
        ({"operands": None}, "needs operands"),
        ({"operands": offsets(1, 2, 3)}, "neither 1 nor 2 elements"),
        ({"expected": offsets(1)}, "takes no expected"),
        ({"op": Op.COMPARE_EXCHANGE}, "needs expected"),
        ({"old": offsets(0)}, "not 2 elements"),
    ],
)
def test_a_bad_call_applies_nothing(front, change, complaint):
    memory = np.zeros(4, np.int64)
    call = {"op": Op.ADD, "type_code": INT64, "offsets": offsets(0, 8), "operands": offsets(1)}
    call |= {"expected": None, "old": None} | change
    with pytest.raises(ValueError, match=complaint):
        front.apply(memory, *call.values())
    assert not memory.any()


def test_read_only_memory_is_refused(front):
    with pytest.raises(BufferError):
        front.apply(bytes(8), Op.STORE, INT64, offsets(0), offsets(1), None, None)


def test_a_flag_holds_any_uint64_within_bounds(front):
    memory = mmap.mmap(-1, 16)
    front.store_release(memory, 8, 2**64 - 1)
    assert [front.load_acquire(memory, offset) for offset in (0, 8)] == [0, 2**64 - 1]
    for offset in (-8, 4, 16):
        with pytest.raises(ValueError, match=f"offset {offset}"):
            front.store_release(memory, offset, 1)
        with pytest.raises(ValueError, match=f"offset {offset}"):
            front.load_acquire(memory, offset)
    with pytest.raises(OverflowError):
        front.store_release(memory, 0, -1)


def test_atomics_work_without_the_extension_and_shm_names_the_remedy():
    program = """if True:
        import sys
        sys.modules["pgas_transports._native"] = None
        from pgas_transports import atomics
        memory = bytearray(8)
        atomics.fence()
        atomics.store_release(memory, 0, 5)
        print(atomics.NATIVE, atomics.load_acquire(memory, 0))
        import pgas_transports.shm
    """
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    )
    assert done.stdout == "False 5\n"
    assert "ImportError: shared memory needs the C extension" in done.stderr
    assert "--transport tcp" in done.stderr


@needs_extension
def test_processes_lose_no_update():
    program = """if True:
        import mmap, sys
        import numpy as np
        from pgas_transports.atomics import TYPES, Op, apply
        memory = mmap.mmap(int(sys.argv[1]), 0)
        print(flush=True)
        sys.stdin.read()
        for code, dtype in enumerate(TYPES):
            apply(memory, Op.ADD, code, np.full(1_000_000, 8 * code), np.ones(1, dtype), None, None)
    """
    with tempfile.TemporaryFile() as file:
        file.truncate(8 * len(TYPES))
        command = [sys.executable, "-c", program, str(file.fileno())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [file.fileno()]}
        with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
            for process in (one, two):
                process.stdout.readline()
            for process in (one, two):
                process.stdin.close()
            assert (one.wait(60), two.wait(60)) == (0, 0)
        memory = file.read()
    totals = [np.frombuffer(memory, dtype, 1, 8 * code)[0] for code, dtype in enumerate(TYPES)]
    assert totals == [2_000_000] * len(TYPES)
