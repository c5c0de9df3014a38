# cython: cdivision=True, binding=False
"""The compiled form of `partition.py`: each function is one pass."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint64_t

cnp.import_array()

cdef extern from "partition.h":
    enum: TALLIES "PGAS_TALLIES"
    ctypedef struct Owners "pgas_owners":
        const char *data
        Py_ssize_t rows, width
        uint64_t limit
    ctypedef struct Cursor "pgas_cursor":
        char *at
        char *end
    Py_ssize_t pgas_count(Owners, size_t *)
    bint pgas_move_rows(Owners, char *, ptrdiff_t, size_t, Cursor *, bint)


cdef cnp.ndarray _read(cnp.ndarray given, Py_ssize_t n, Owners *owners):
    """Returns the array that holds the memory."""
    if cnp.PyArray_NDIM(given) != 1 or not cnp.PyArray_ISINTEGER(given):
        raise TypeError("owners must be a 1-D array of integers")
    if not cnp.PyArray_ISCARRAY_RO(given):
        given = given.astype(given.dtype.newbyteorder("="))
    owners.data, owners.rows = cnp.PyArray_BYTES(given), cnp.PyArray_DIM(given, 0)
    owners.width, owners.limit = cnp.PyArray_ITEMSIZE(given), n
    if cnp.PyArray_ISSIGNED(given):
        owners.limit = min(owners.limit, <uint64_t>1 << (8 * owners.width - 1))
    return given


cpdef list count(owners, Py_ssize_t n):
    cdef Owners each
    cdef Py_ssize_t i
    owners = _read(owners, n, &each)
    cdef size_t *sums = <size_t *>PyMem_Calloc(n, TALLIES * sizeof(size_t))
    if not sums:
        raise MemoryError
    try:
        i = pgas_count(each, sums)
        if i < each.rows:
            raise IndexError(i)
        return [
            sums[i] + sums[i + 1] + sums[i + 2] + sums[i + 3]
            for i in range(0, TALLIES * n, TALLIES)
        ]
    finally:
        PyMem_Free(sums)


cpdef deal(owners, rows, parts):
    cdef cnp.ndarray whole = rows
    if cnp.PyArray_NDIM(whole) != 1:
        whole = cnp.PyArray_GETCONTIGUOUS(whole)
    _move(owners, whole, tuple(parts), True)


cpdef collect(owners, parts, out):
    _require_dense(out, True)
    _move(owners, out, tuple(parts), False)


cdef _require_dense(cnp.ndarray a, bint writable):
    if not cnp.PyArray_IS_C_CONTIGUOUS(a) or (writable and not cnp.PyArray_ISWRITEABLE(a)):
        raise ValueError("rows move only to C-ordered, writable arrays, and from C-ordered parts")


cdef _move(owners, cnp.ndarray whole, tuple parts, bint dealing):
    cdef Owners each
    cdef bint moved
    cdef Py_ssize_t i, n = len(parts), room = 0, size = cnp.PyArray_ITEMSIZE(whole)
    cdef cnp.ndarray part
    owners = _read(owners, n, &each)
    if len(whole) != each.rows or whole.dtype.hasobject:
        raise ValueError("there must be an owner for each row, and no objects in a row")
    for i in range(1, cnp.PyArray_NDIM(whole)):
        size *= cnp.PyArray_DIM(whole, i)
    cdef char *first = cnp.PyArray_BYTES(whole)
    cdef Py_ssize_t stride = cnp.PyArray_STRIDE(whole, 0) if cnp.PyArray_NDIM(whole) == 1 else size
    cdef Cursor *cursors = <Cursor *>PyMem_Calloc(n, sizeof(Cursor))
    if not cursors:
        raise MemoryError
    try:
        for i in range(n):
            if parts[i] is not None:
                part = parts[i]
                _require_dense(part, dealing)
                if cnp.PyArray_NBYTES(part) != len(part) * size or part.dtype.hasobject:
                    raise ValueError(f"the rows of part {i} are not {size} plain bytes each")
                cursors[i].at = cnp.PyArray_BYTES(part)
                cursors[i].end = cursors[i].at + cnp.PyArray_NBYTES(part)
                room += len(part)
        moved = not size or pgas_move_rows(each, first, stride, size, cursors, dealing)
    finally:
        PyMem_Free(cursors)
    if not moved or room != each.rows:
        raise ValueError("the parts do not have a row for each row that they own")
