cimport cython
from libc.stdint cimport uint64_t

from pgas_transports.raw cimport Block

@cython.final
cdef class Fold:
    cdef object _ufunc, _fallback
    cdef void *_loop
    cdef void *_data
    cdef Py_ssize_t _itemsize, _alignment
    cpdef into(self, out, parts)

@cython.final
cdef class Pinned:
    cdef object _owner
    cdef Block _block
    cdef uint64_t *_word(self, Py_ssize_t offset) except NULL
    cpdef uint64_t load_acquire(self, Py_ssize_t offset) except? 0xFFFFFFFFFFFFFFFF
    cpdef int store_release(self, Py_ssize_t offset, uint64_t value) except -1
    cpdef bytes read(self, Py_ssize_t offset, Py_ssize_t nbytes)
    cpdef int write(self, Py_ssize_t offset, bytes data) except -1

cpdef uint64_t word_at(bytes data, Py_ssize_t offset) except? 0xFFFFFFFFFFFFFFFF
cpdef bytes with_word(bytes head, Py_ssize_t offset, uint64_t word, bytes tail)
cpdef tuple running_code()
cpdef running_context()
