# cython: cdivision=True, binding=False
"""The compiled form of `partition.py`: each function is one pass."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

cnp.import_array()

cdef struct Owners:
    const char *data
    Py_ssize_t rows, width
    uint64_t limit  # Owners are read as unsigned, so a negative one is beyond this too.

cdef struct Cursor:
    char *at
    char *end

cdef enum:
    TALLIES = 4  # Consecutive rows use different tallies, so one owner's sums need not queue.

# Rows of these sizes are copied inline, and the rest by a call.
cdef struct Bytes16:
    char data[16]

cdef struct Bytes32:
    char data[32]

ctypedef fused Row:
    uint8_t
    uint32_t
    uint64_t
    Bytes16
    Bytes32
    char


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


cdef inline uint64_t _owner(Owners owners, Py_ssize_t i) noexcept:
    if owners.width == 8:
        return (<const uint64_t *>owners.data)[i]
    if owners.width == 1:
        return (<const uint8_t *>owners.data)[i]
    if owners.width == 4:
        return (<const uint32_t *>owners.data)[i]
    return (<const uint16_t *>owners.data)[i]


cpdef list count(owners, Py_ssize_t n):
    cdef Owners each
    cdef Py_ssize_t i
    cdef uint64_t owner
    owners = _read(owners, n, &each)
    cdef Owners local = each
    cdef Py_ssize_t *sums = <Py_ssize_t *>PyMem_Calloc(n, TALLIES * sizeof(Py_ssize_t))
    if not sums:
        raise MemoryError
    try:
        for i in range(local.rows):
            owner = _owner(local, i)
            if owner >= local.limit:
                raise IndexError(i)
            sums[TALLIES * owner + <size_t>i % TALLIES] += 1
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
    cdef Py_ssize_t i, moved, n = len(parts), room = 0, size = cnp.PyArray_ITEMSIZE(whole)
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
        if size == 0:
            moved = each.rows
        elif size == 1:
            moved = _copy(<uint8_t *>first, stride, size, each, cursors, dealing)
        elif size == 4:
            moved = _copy(<uint32_t *>first, stride, size, each, cursors, dealing)
        elif size == 8:
            moved = _copy(<uint64_t *>first, stride, size, each, cursors, dealing)
        elif size == 16:
            moved = _copy(<Bytes16 *>first, stride, size, each, cursors, dealing)
        elif size == 32:
            moved = _copy(<Bytes32 *>first, stride, size, each, cursors, dealing)
        else:
            moved = _copy(first, stride, size, each, cursors, dealing)
    finally:
        PyMem_Free(cursors)
    if moved != each.rows or room != each.rows:
        raise ValueError("the parts do not have a row for each row that they own")


cdef Py_ssize_t _copy(
    Row *first, Py_ssize_t stride, Py_ssize_t size, Owners owners, Cursor *cursors, bint dealing
) noexcept:
    """Returns how many rows it moved before one had no owner, or its owner no room."""
    cdef char *row = <char *>first
    cdef char *at
    cdef uint64_t owner
    cdef Py_ssize_t i
    if Row is not char:
        size = sizeof(Row)
    for i in range(owners.rows):
        owner = _owner(owners, i)
        if owner >= owners.limit:
            return i
        at = cursors[owner].at
        if at == cursors[owner].end:
            return i
        cursors[owner].at = at + size
        if dealing:
            memcpy(at, row, size)
        else:
            memcpy(row, at, size)
        row += stride
    return owners.rows
