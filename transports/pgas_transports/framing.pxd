cimport cython

cdef Py_ssize_t _MAX_HEAD, _WITH_BODY, _SIZES_BYTES

cpdef bytes frame(bytes head)
cpdef bytes announce(head, nbytes)

@cython.locals(offset=Py_ssize_t)
cdef Py_ssize_t _body_offset(Py_ssize_t size, nbytes) except -1


cdef class Parser:
    cdef object _handlers, _landed, _peer, _place
    cdef bytes _rest
    cdef readonly object gap
    cdef readonly bint ended

    @cython.locals(at=Py_ssize_t, start=Py_ssize_t, stop=Py_ssize_t, size=Py_ssize_t)
    cpdef feed(self, data, Py_ssize_t end)

    cpdef filled(self, Py_ssize_t nbytes)

    @cython.locals(start=Py_ssize_t, size=Py_ssize_t, body=Py_ssize_t, here=Py_ssize_t)
    cdef Py_ssize_t _other_frame(self, Py_ssize_t kind, data, Py_ssize_t at, Py_ssize_t end) except -1
