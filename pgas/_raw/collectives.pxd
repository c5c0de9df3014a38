cimport cython
from libc.stdint cimport uint64_t

@cython.final
cdef class Fold:
    cdef object _ufunc, _fallback
    cdef void *_loop
    cdef void *_data
    cdef Py_ssize_t _itemsize, _alignment
    cpdef into(self, out, parts)

cpdef uint64_t word_at(bytes data, Py_ssize_t offset) except? 0xFFFFFFFFFFFFFFFF
cpdef bytes with_word(bytes head, Py_ssize_t offset, uint64_t word, bytes tail)
cpdef tuple running_code()
cpdef running_context()
