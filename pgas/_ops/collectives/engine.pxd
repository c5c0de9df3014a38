cimport cython
from libc.stdint cimport uint64_t

from ..._comm.engine cimport Engine
from ..._raw cimport collectives as primitives
from . cimport collective
from .collective cimport Collective, Group, Message

cdef int _POST, _READY, _BODY
cdef Py_ssize_t _ID_AT, _NUMBER_AT, _SIGNATURE_AT, _SENDER_AT, _HEADER_SIZE
cdef uint64_t _LEAVING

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

    @cython.locals(early=Message, message=Message)
    cpdef start(self, Collective c)
    @cython.locals(kind=int, number=uint64_t, signature=uint64_t, peer=uint64_t)
    cpdef _on_message(self, _, bytes head, body=*)
    @cython.locals(group=Group, c=Collective, early=dict)
    cpdef _route(self, id, long long number, Message message)
    cdef _deliver(self, Collective c, Message message)
