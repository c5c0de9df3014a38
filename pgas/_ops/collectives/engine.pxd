cimport cython

from ..._comm.engine cimport Engine
from .collective cimport Collective, Group

cdef int _POST
cdef Py_ssize_t _HEADER_SIZE
cdef object _unpack_header

@cython.final
cdef class CollectiveEngine:
    cdef readonly Engine here
    cdef readonly Group world
    cdef readonly dict groups, early, followers
    cdef readonly object window, detector
    cdef public object founding
    cdef object _retired, _farewells, _unreleased
    cdef long long _surplus
    cdef bint _timed

    cpdef start(self, Collective c)
    @cython.locals(group=Group, c=Collective)
    cpdef _route(self, id, number, int kind, signature, peer, data)
    cdef _deliver(self, Collective c, int kind, signature, peer, data)
