# buffers.py says what each of these does.
cimport cython
from libc.stdint cimport uint64_t

from pgas_transports.raw cimport Block

@cython.final
cdef class Writer:
    cdef char *_data
    cdef Py_ssize_t _size, _capacity
    cdef char _small[256]

    cdef char *_append(self, Py_ssize_t count) except NULL
    cdef int _grow(self, Py_ssize_t count) except -1
    cpdef Py_ssize_t size(self) noexcept
    cpdef bytes take(self)
    cpdef int byte(self, unsigned char value) except -1
    cpdef int replace(self, Py_ssize_t position, unsigned char value) except -1
    cpdef int integer(self, long long value) except -1
    cpdef int real(self, double value) except -1
    cpdef int extend(self, data) except -1
    cpdef int blob(self, data) except -1
    cpdef int text(self, str value) except -1
    cpdef int scalar(self, value, dtype) except -1
    cpdef int items(self, array) except -1

@cython.final
cdef class Reader:
    cdef object _owner
    cdef const char *_data
    cdef readonly Py_ssize_t position
    cdef Py_ssize_t _end

    cpdef Py_ssize_t skip(self, Py_ssize_t count) except -1
    cpdef int byte(self) except -1
    cpdef long long integer(self) except? -1
    cpdef Py_ssize_t count(self) except -1
    cpdef double real(self) except? -1
    cpdef bytes blob(self)
    cpdef str text(self)
    cpdef scalar(self, dtype)
    cpdef array(self, tuple shape, dtype)

@cython.final
cdef class Pinned:
    cdef object _owner
    cdef Block _block
    cdef uint64_t *_word(self, Py_ssize_t offset) except NULL
    cpdef uint64_t load_acquire(self, Py_ssize_t offset) except? 0xFFFFFFFFFFFFFFFF
    cpdef int store_release(self, Py_ssize_t offset, uint64_t value) except -1
    cpdef bytes read(self, Py_ssize_t offset, Py_ssize_t nbytes)
    cpdef int write(self, Py_ssize_t offset, bytes data) except -1

cpdef Writer writer()
cpdef Reader reader(data, Py_ssize_t start, Py_ssize_t end)
cpdef bint fits(value) except -1
