# cython: cdivision=True, binding=False
"""The primitives of scattered.py, which documents them, in C."""

cimport numpy as cnp
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from libc.stdint cimport int64_t, uint64_t

from .. cimport raw
from ..raw cimport Block

import numpy as np

cdef extern from "rows.h" nogil:
    void pgas_move(char *, const char *, size_t)
    bint pgas_scatter(char *, size_t, const int64_t *, size_t, uint64_t, char *, size_t)
    bint pgas_gather(char *, size_t, const int64_t *, size_t, uint64_t, char *, size_t)

cdef extern from "atomics.h" nogil:
    void pgas_fence()
    void pgas_release()
    void pgas_acquire()

cdef extern from * nogil:
    bint add_overflows "__builtin_add_overflow"(Py_ssize_t, Py_ssize_t, Py_ssize_t *)
    bint mul_overflows "__builtin_mul_overflow"(Py_ssize_t, Py_ssize_t, Py_ssize_t *)

cdef enum:
    BRIEF_COPY = 64 * 1024  # A longer one lets other threads run.

cnp.import_array()
cdef object INT64 = np.dtype(np.int64)


cdef inline bint holds_numbers(a) except -1:
    return (
        raw.same_dtype(raw.dtype_of(a), INT64) and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>a)
    )


cdef int64_t *numbers_in(a) except NULL:
    if not holds_numbers(a):
        raise ValueError("a contiguous array of int64 is needed")
    return <int64_t *>cnp.PyArray_DATA(<cnp.ndarray>a)


cpdef (Py_ssize_t, Py_ssize_t, Py_ssize_t) clip(part, Py_ssize_t length) except *:
    cdef Py_ssize_t start, stop, step
    PySlice_Unpack(<slice?>part, &start, &stop, &step)
    length = PySlice_AdjustIndices(length, &start, &stop, step)
    return start, length, step if length > 1 else 1


cpdef Py_ssize_t resolve(key, Py_ssize_t length, out) except -2:
    cdef int64_t *to = numbers_in(out)
    cdef int64_t *given = to
    cdef Py_ssize_t i, count = raw.size(out)
    cdef uint64_t index, top = 0
    if raw.size(key) != count or not raw.is_writable(out):
        raise ValueError(f"{raw.size(key)} indices need a writable array of as many")
    if holds_numbers(key):
        given = numbers_in(key)
    else:
        cnp.PyArray_CopyInto(<cnp.ndarray>out, <cnp.ndarray>key)
    # Seen as unsigned, negative values are huge: one pass clears the common case.
    for i in range(count):
        index = given[i]
        to[i] = index
        top = max(top, index)
    if top >= <uint64_t>length and (<cnp.ndarray>key).descr.kind == b"i":
        top = 0
        for i in range(count):
            to[i] += length if to[i] < 0 else 0
            top = max(top, <uint64_t>to[i])
    return <Py_ssize_t>top if top < <uint64_t>length else -1


cpdef Py_ssize_t largest(numbers) except -2:
    cdef int64_t *given = numbers_in(numbers)
    cdef uint64_t top = 0
    cdef Py_ssize_t i
    for i in range(raw.size(numbers)):
        top = max(top, <uint64_t>given[i])
    return max(<Py_ssize_t>top, -1)


cpdef Py_ssize_t number_at(numbers, Py_ssize_t i) except? -1:
    if not 0 <= i < raw.size(numbers):
        raise IndexError(f"there is no number {i} among {raw.size(numbers)}")
    return numbers_in(numbers)[i]


cpdef bint rises_by(numbers, Py_ssize_t gap) except -1:
    cdef int64_t *given = numbers_in(numbers)
    cdef Py_ssize_t i
    for i in range(1, raw.size(numbers)):
        if given[i] - given[i - 1] != gap:
            return False
    return True


cpdef (Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, bint) survey(
    starts, lengths, Py_ssize_t itemsize
) except *:
    cdef int64_t *start = numbers_in(starts)
    cdef int64_t *length = numbers_in(lengths)
    cdef Py_ssize_t i, nbytes, total = 0, first = 0, low = 0, high = 0, stop = 0
    cdef bint dense = True
    if raw.size(starts) != raw.size(lengths) or itemsize <= 0:
        raise ValueError("malformed layout: runs without a length each, or without an item size")
    for i in range(raw.size(starts)):
        if length[i]:
            if not total:
                first = low = stop = start[i]
            dense &= start[i] == stop
            if (
                (start[i] | length[i]) < 0
                or mul_overflows(length[i], itemsize, &nbytes)
                or add_overflows(start[i], nbytes, &stop)
                or add_overflows(total, nbytes, &total)
            ):
                raise ValueError("malformed layout: a run is negative or too large")
            low, high = min(low, start[i]), max(high, stop)
    return total // itemsize, first, low, high, dense


cpdef grid(Py_ssize_t first, tuple shape, tuple strides):
    cdef Py_ssize_t axis, i, length, stride, done = 1, count = 1
    for length in shape:
        if length < 0 or mul_overflows(count, length, &count):
            raise ValueError(f"no array has the shape {shape}")
    offsets = raw.empty(count, INT64)
    cdef int64_t *to = numbers_in(offsets)
    if count:
        to[0] = first
        for axis in range(len(shape) - 1, -1, -1):
            length, stride = shape[axis], strides[axis]
            if done == 1:
                for i in range(1, length):
                    to[i] = first + i * stride
            else:
                for i in range(done, done * length):
                    to[i] = to[i - done] + stride
            done *= length
    return offsets


cpdef expand(Py_ssize_t base, indices, Py_ssize_t step, Py_ssize_t run, Py_ssize_t itemsize):
    cdef int64_t *index = numbers_in(indices)
    cdef Py_ssize_t i, j, total, count = raw.size(indices)
    if run < 0 or mul_overflows(count, run, &total):
        raise ValueError(f"no array has {count} runs of {run}")
    offsets = raw.empty(total, INT64)
    cdef int64_t *to = numbers_in(offsets)
    for i in range(count):
        for j in range(run):
            to[i * run + j] = base + index[i] * step + j * itemsize
    return offsets


cpdef expand_runs(starts, lengths, Py_ssize_t itemsize):
    cdef int64_t *start = numbers_in(starts)
    cdef int64_t *length = numbers_in(lengths)
    cdef Py_ssize_t i, j
    offsets = raw.empty(survey(starts, lengths, itemsize)[0], INT64)
    cdef int64_t *to = numbers_in(offsets)
    for i in range(raw.size(starts)):
        for j in range(length[i]):
            to[j] = start[i] + j * itemsize
        to += length[i]
    return offsets


cdef stage(a, Block *packed, char *low, Py_ssize_t reach, bint storing):
    """`a` if it is dense and outside `reach` bytes from `low`; or else a stand-in that is."""
    if raw.is_dense(a):
        raw.pin(a, packed, not storing)
        if packed.data >= low + reach or low >= packed.data + packed.size:
            return a
    dtype = raw.dtype_of(a)
    a = raw.cast(a, dtype) if storing else raw.empty(raw.size(a), dtype)
    raw.pin(a, packed, True)
    return a


cdef finish(a, staged, bint storing):
    if storing:
        pgas_fence()
    else:
        pgas_acquire()
        if staged is not a:
            raw.load(staged, 0, a)


cdef move_rows(memory, Py_ssize_t base, indices, Py_ssize_t step, Py_ssize_t top, a, bint storing):
    cdef Block block, packed
    cdef int64_t *index = numbers_in(indices)
    cdef Py_ssize_t reach, count = raw.size(indices)
    cdef bint within
    if not count:
        return
    cdef Py_ssize_t row = raw.nbytes(a) // count
    if (step | top) < 0 or mul_overflows(top, step, &reach) or add_overflows(reach, row, &reach):
        raise ValueError(f"row {top}, at steps of {step} bytes, is outside any memory")
    memory = raw.pin(memory, &block, storing)
    cdef char *table = raw.locate(&block, base, reach)
    staged = stage(a, &packed, table, reach, storing)
    copy = pgas_scatter if storing else pgas_gather
    pgas_release()
    if packed.size <= BRIEF_COPY:
        within = copy(table, step, index, count, top, packed.data, row)
    else:
        with nogil:
            within = copy(table, step, index, count, top, packed.data, row)
    if not within:
        raise ValueError(f"an index is outside 0 to {top}")
    finish(a, staged, storing)


cpdef scatter(memory, Py_ssize_t base, indices, Py_ssize_t step, Py_ssize_t top, a):
    move_rows(memory, base, indices, step, top, a, True)


cpdef gather(memory, Py_ssize_t base, indices, Py_ssize_t step, Py_ssize_t top, out):
    move_rows(memory, base, indices, step, top, out, False)


cdef void copy_runs(
    char *memory, int64_t *start, int64_t *length, Py_ssize_t count, Py_ssize_t itemsize,
    char *packed, bint storing,
) noexcept nogil:
    cdef Py_ssize_t i, nbytes
    for i in range(count):
        nbytes = length[i] * itemsize
        if not nbytes:  # Its start may be anything.
            continue
        if storing:
            pgas_move(memory + start[i], packed, nbytes)
        else:
            pgas_move(packed, memory + start[i], nbytes)
        packed += nbytes


cdef move_runs(memory, starts, lengths, a, bint storing):
    cdef Block block, packed
    cdef Py_ssize_t size, low, high, itemsize = raw.itemsize(raw.dtype_of(a))
    size, _, low, high, _ = survey(starts, lengths, itemsize)
    if size != raw.size(a):
        raise ValueError(f"runs of {size} items do not match an array of {raw.size(a)}")
    cdef int64_t *start = numbers_in(starts)
    cdef int64_t *length = numbers_in(lengths)
    cdef Py_ssize_t count = raw.size(starts)
    memory = raw.pin(memory, &block, storing)
    staged = stage(a, &packed, raw.locate(&block, low, high - low), high - low, storing)
    pgas_release()
    if packed.size <= BRIEF_COPY:
        copy_runs(block.data, start, length, count, itemsize, packed.data, storing)
    else:
        with nogil:
            copy_runs(block.data, start, length, count, itemsize, packed.data, storing)
    finish(a, staged, storing)


cpdef store_runs(memory, starts, lengths, a):
    move_runs(memory, starts, lengths, a, True)


cpdef load_runs(memory, starts, lengths, out):
    move_runs(memory, starts, lengths, out, False)
