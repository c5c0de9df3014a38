# cython: cdivision=True, binding=False
"""The compiled form of `locate.py`: one pass."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

cnp.import_array()

cdef struct Axis:
    const int64_t *starts
    int64_t blocks, length, halo

cdef enum:
    MOST_AXES = 64

# Owners are read twice more, so they are as narrow as will do.
ctypedef fused Owner:
    uint8_t
    uint32_t


cdef const int64_t *_numbers(cnp.ndarray a) except? NULL:
    if not cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(a), cnp.NPY_INT64):
        raise TypeError("indices and cuts must be arrays of int64")
    if cnp.PyArray_NDIM(a) != 1 or not cnp.PyArray_ISCARRAY_RO(a):
        raise ValueError("indices and cuts must be 1-D and dense")
    return <const int64_t *>cnp.PyArray_DATA(a)


cpdef tuple locate(Py_ssize_t base, indices, Py_ssize_t step, cuts, halo):
    cdef Axis axes[MOST_AXES]
    cdef Py_ssize_t k, ndim = len(cuts), blocks = 1
    cdef cnp.npy_intp n = len(indices)
    cdef const int64_t *given = _numbers(indices)
    if not 0 < ndim <= MOST_AXES:
        raise ValueError(f"an array cannot have {ndim} axes")
    for k in range(ndim):
        axes[k].starts, axes[k].blocks = _numbers(cuts[k]), len(cuts[k]) - 1
        axes[k].length, axes[k].halo = cuts[k][-1], halo[k]
        if axes[k].blocks < 1 or (n and axes[k].length < 1):
            raise ValueError("an axis has no block, or no element")
        blocks *= axes[k].blocks
    cdef bint narrow = blocks <= 256
    cdef cnp.ndarray owners = cnp.PyArray_EMPTY(1, &n, cnp.NPY_UINT8 if narrow else cnp.NPY_UINT32, 0)
    cdef cnp.ndarray places = cnp.PyArray_EMPTY(1, &n, cnp.NPY_INT64, 0)
    cdef int64_t *found = <int64_t *>cnp.PyArray_DATA(places)
    if narrow:
        _locate(base, given, step, n, axes, ndim, <uint8_t *>cnp.PyArray_DATA(owners), found)
    else:
        _locate(base, given, step, n, axes, ndim, <uint32_t *>cnp.PyArray_DATA(owners), found)
    return owners, places


cdef void _locate(
    int64_t base, const int64_t *indices, int64_t step, Py_ssize_t n, const Axis *axes,
    Py_ssize_t ndim, Owner *owners, int64_t *places,
) noexcept:
    if ndim == 1:  # As a constant, so that the compiler keeps the rest in registers.
        _locate_each(base, indices, step, n, axes, 1, owners, places)
    else:
        _locate_each(base, indices, step, n, axes, ndim, owners, places)


cdef inline void _locate_each(
    int64_t base, const int64_t *indices, int64_t step, Py_ssize_t n, const Axis *axes,
    Py_ssize_t ndim, Owner *owners, int64_t *places,
) noexcept:
    cdef Py_ssize_t i, k
    cdef uint64_t rest, index
    cdef int64_t block, owner, blocks, place, stride
    cdef Axis axis, first = axes[0]
    for i in range(n):
        rest, owner, blocks, place, stride = base + indices[i] * step, 0, 1, 0, 1
        for k in range(ndim - 1, 0, -1):
            axis = axes[k]
            rest, index = rest // <uint64_t>axis.length, rest % <uint64_t>axis.length
            block = _block(axis, index)
            owner += block * blocks
            place += (index - axis.starts[block] + axis.halo) * stride
            blocks *= axis.blocks
            stride *= axis.starts[block + 1] - axis.starts[block] + 2 * axis.halo
        block = _block(first, rest)  # What is left needs no division.
        owners[i] = <Owner>(owner + block * blocks)
        places[i] = place + (rest - first.starts[block] + first.halo) * stride


cdef inline int64_t _block(Axis axis, int64_t index) noexcept:
    """The last that starts at or before `index`. No branch depends on it, since it is random."""
    cdef int64_t half, block = 0, left = axis.blocks
    while left > 1:
        half = left >> 1
        block += half & -<int64_t>(axis.starts[block + half] <= index)
        left -= half
    return block
