cimport cython

from ..._async.future cimport Completion
from ..._comm.endpoint cimport Endpoint
from ..._comm.engine cimport Engine
from ..._comm.poller cimport Watch
from .slots cimport SharedSlots

cdef int _REMEMBERED, _FLUSH, _MEET, _RUN, _SIGNAL, _AWAIT_SIGNAL
cdef object _POST, _pack_header

@cython.final
cdef class Call:
    cdef readonly object terms, name, signature
    cdef readonly tuple steps
    cdef public bint meets, runs_ahead, is_leaving, is_large
    cdef public object fold

@cython.final
cdef class Group:
    cdef readonly object engine, id, name, ranks, plan
    cdef readonly Engine here
    cdef readonly int size, me
    cdef public long long started, posts
    cdef readonly dict active
    cdef readonly list finished
    cdef public bint ended
    cdef public object broken
    cdef public SharedSlots slots
    cdef dict _calls, _followers

    cpdef Call call(self, name, root)
    cpdef Call known(self, key)
    cpdef Endpoint endpoint(self, peer)
    cpdef bint fails(self, number) except -1

cdef class Collective(Watch):
    cdef readonly Group group
    cdef readonly Call call
    cdef public object number, site, probed
    cdef public Completion completion
    cdef public tuple steps
    cdef public list parts
    cdef public bint has_result, borrows
    cdef readonly int awaited
    cdef Py_ssize_t _next
    cdef list _inbox
    cdef object _streams, _routine
    cdef bint _running, _suspended, _posted, _watching

    cpdef set_up(self, Group group, Call call)
    cdef bint step(self, int action, int peer, argument) except -1
    cpdef result(self)
    @cython.locals(action=int, peer=int)
    cpdef resume(self)
    @cython.final
    cdef bint _try(self, int action, int peer, argument) except -1
    @cython.final
    cdef _end(self)
    cpdef bytes header(self, kind)
    @cython.final
    cdef post(self, int peer, bytes payload)
    @cython.final
    cdef accept(self, peer, bytes payload)
    @cython.final
    @cython.locals(index=Py_ssize_t, sender=int)
    cdef bytes take(self, int peer)
    cpdef streams(self)
    cpdef list meet(self, bytes payload)
    cpdef bint is_due(self) except -1
    cpdef run(self)
    cpdef leave_slots(self)

cpdef _conclude(Collective c)
