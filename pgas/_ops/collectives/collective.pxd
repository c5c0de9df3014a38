cimport cython
from libc.stdint cimport uint64_t

from ..._async.future cimport Completion
from ..._comm.endpoint cimport Endpoint
from ..._comm.engine cimport Engine
from ..._comm.poller cimport Watch
from ..._raw cimport collectives as primitives
from .slots cimport SharedSlots

cdef int _REMEMBERED, _FLUSH, _MEET, _RUN, _SIGNAL, _AWAIT_SIGNAL
cdef Py_ssize_t _NUMBER_AT, _INLINE

@cython.final
@cython.freelist(16)
cdef class Message:
    cdef readonly int kind, peer
    cdef readonly uint64_t signature
    cdef readonly object data
    cdef public Message next

@cython.locals(made=Message)
cpdef Message message(int kind, uint64_t signature, int peer, data)
@cython.locals(last=Message)
cpdef Message chained(Message first, Message added)

@cython.final
cdef class Call:
    cdef readonly object terms, name, root, dtype
    cdef readonly uint64_t signature
    cdef readonly bytes header
    cdef readonly tuple steps, shape
    cdef public bint meets, runs_ahead, is_leaving, is_large
    cdef public object op, fold

@cython.final
cdef class Finished:
    cdef readonly long long number
    cdef readonly object call, site

@cython.final
cdef class Group:
    cdef readonly object engine, id, name, plan, tasks
    cdef public object context
    cdef readonly Engine here
    cdef readonly int size, me
    cdef public long long started, posts
    cdef readonly dict active, early, latest
    cdef readonly list ranks, finished
    cdef public bint ended
    cdef public object broken
    cdef public SharedSlots slots
    cdef dict _calls, _followers

    @cython.locals(found=Call)
    cpdef Call call(self, name, root)
    cpdef Call known(self, key)
    cpdef Endpoint endpoint(self, Py_ssize_t peer)
    cpdef bint fails(self, long long number) except -1

cdef class Collective(Watch):
    cdef readonly Group group
    cdef readonly Call call
    cdef public long long number
    cdef public object site, probed
    cdef public Completion completion
    cdef public tuple steps
    cdef public list parts
    cdef public bint has_result, borrows
    cdef readonly int awaited
    cdef Py_ssize_t _next
    cdef readonly bint ended
    cdef Message _inbox
    cdef object _streams, _routine
    cdef bint _running, _suspended, _posted, _watching, _listed

    cpdef set_up(self, Group group, Call call)
    cdef bint step(self, int action, int peer, argument) except -1
    cpdef result(self)
    cdef bint is_plain(self) except -1
    @cython.final
    cdef enlist(self)
    @cython.locals(action=int, peer=int)
    cpdef resume(self)
    @cython.final
    @cython.locals(slots=SharedSlots, own=bytes, posted=list)
    cdef bint _try(self, int action, int peer, argument) except -1
    @cython.final
    @cython.locals(record=Finished)
    cdef _end(self)
    cpdef bytes header(self, kind)
    @cython.final
    @cython.locals(fits=bint)
    cdef post(self, int peer, bytes payload)
    @cython.final
    cdef accept(self, Message posted)
    @cython.final
    @cython.locals(previous=Message, found=Message)
    cdef bytes take(self, int peer)
    cpdef streams(self)
    cpdef bint meet(self, bytes payload) except -1
    cpdef bint is_due(self) except -1
    cpdef run(self)
    cpdef leave_slots(self)

cpdef _conclude(Collective c)
