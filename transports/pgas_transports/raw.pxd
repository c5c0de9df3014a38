# raw.py says what each of these does.
from libc.stdint cimport uint64_t

cdef struct Block:
    char *data
    Py_ssize_t size

cdef pin(buffer, Block *block, bint writable)
cdef char *locate(Block *block, Py_ssize_t offset, Py_ssize_t nbytes) except NULL

cpdef bint is_array(obj) noexcept
cpdef Py_ssize_t size(a) except -1
cpdef Py_ssize_t nbytes(a) except -1
cpdef int ndim(a) except -1
cpdef dtype_of(a)
cpdef tuple shape_of(a)
cpdef bint has_shape(a, tuple shape) except -1
cpdef bint is_dense(a) except -1
cpdef bint is_writable(a) except -1
cpdef bint overlap(a, b) except -1

cpdef Py_ssize_t itemsize(dtype) except -1
cpdef Py_UCS4 kind(dtype) except 0
cpdef bint same_dtype(first, second) except -1
cpdef bint casts_safely(source, dest) except -1
cpdef bint is_number(dtype) except -1

cpdef empty(shape, dtype)
cpdef cast(a, dtype)
cpdef view(memory, Py_ssize_t offset, shape, tuple strides, dtype)
cpdef broadcast(a, tuple shape)
cpdef exact(value, dtype)
cpdef exact_list(values, dtype)

cpdef store(memory, Py_ssize_t offset, a)
cpdef load(memory, Py_ssize_t offset, out)
cpdef store_strided(memory, Py_ssize_t offset, tuple shape, tuple strides, a)
cpdef load_strided(memory, Py_ssize_t offset, tuple shape, tuple strides, out)
cpdef element(memory, Py_ssize_t offset, dtype)
cpdef copy(dest, source)

cpdef bytes joined(bytes head, a)
cpdef bytes read_bytes(bytes head, memory, Py_ssize_t offset, Py_ssize_t nbytes)
cpdef write_bytes(memory, Py_ssize_t offset, data, Py_ssize_t start)
cpdef fill(out, data, Py_ssize_t start)
cpdef scalar_from(data, Py_ssize_t start, dtype)
cpdef array_from(data, Py_ssize_t start, shape, dtype)

cpdef uint64_t load_acquire(memory, Py_ssize_t offset) except? 0xFFFFFFFFFFFFFFFF
cpdef store_release(memory, Py_ssize_t offset, uint64_t value)
cpdef fence()
cpdef atomic(
    memory, Py_ssize_t offset, Py_ssize_t count, Py_ssize_t op, Py_ssize_t type_code, operands,
    expected, old,
)
cpdef atomic_each(memory, Py_ssize_t op, Py_ssize_t type_code, offsets, operands, expected, old)
