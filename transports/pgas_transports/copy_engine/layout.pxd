cimport cython

from .. cimport raw
from . cimport scattered


cdef class Layout:
    cdef readonly Py_ssize_t offset, size, itemsize, nbytes, low, high
    cdef readonly bint contiguous

    cpdef write(self, memory, src)
    cpdef read(self, memory, out)
    cpdef offsets(self)
    cpdef bint is_spaced_by(self, Py_ssize_t size) except -1
    cpdef bytes encode(self)
    cdef bint _steps_are(self, Py_ssize_t size) except -1
    cdef _store(self, memory, src)
    cdef _load(self, memory, out)
    cdef _offsets(self)
    cdef bytes _encode(self)


cdef class Span(Layout):
    pass


cdef class Strided(Layout):
    cdef readonly tuple shape, strides

    @cython.locals(axis=Py_ssize_t, length=Py_ssize_t, stride=Py_ssize_t)
    cdef _measure(self)
    cdef bint _steps_are(self, Py_ssize_t size) except -1
    cdef _store(self, memory, src)
    cdef _load(self, memory, out)
    cdef _offsets(self)
    cdef bytes _encode(self)


cdef class Indexed(Layout):
    cdef readonly object indices
    cdef readonly Py_ssize_t base, step, run, top

    cdef bint _steps_are(self, Py_ssize_t size) except -1
    cdef _store(self, memory, src)
    cdef _load(self, memory, out)
    cdef _offsets(self)
    cdef bytes _encode(self)


cdef class Runs(Layout):
    cdef readonly object starts, lengths

    cdef _store(self, memory, src)
    cdef _load(self, memory, out)
    cdef _offsets(self)
    cdef bytes _encode(self)


@cython.locals(layout=Layout)
cpdef Layout decode(buffer, Py_ssize_t limit)
