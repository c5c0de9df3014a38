cimport cython

from pgas_transports cimport raw

from ..._comm.endpoint cimport Endpoint

@cython.final
cdef class EagerWindow:
    cdef list _unasked

@cython.final
cdef class _Link:
    cdef list unsent
    cdef Py_ssize_t sent, asked, credit
    cdef dict places, buffered

@cython.final
cdef class Streams:
    cdef object _collective
    cdef dict _links
    cdef readonly Py_ssize_t unfinished, unsent

    cdef _Link _link(self, peer)
    cpdef send(self, peer, body)
    @cython.locals(endpoint=Endpoint)
    cdef _send_what_may_go(self, peer, _Link link)
    cpdef place(self, peer, serial, Py_ssize_t nbytes)
