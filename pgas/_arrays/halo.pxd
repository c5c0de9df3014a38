cimport cython
from libc.stdint cimport uint64_t

from pgas_transports cimport raw

from .._async cimport job, notifier
from .._async.future cimport Completion
from .._comm.engine cimport Engine
from .._comm.poller cimport Watch
from .._ops.collectives cimport starting

cdef int _REMOTE, _NO_RESULT, _LOOKS
cdef Py_ssize_t _HEAD

cdef class Link:
    cdef object rank, inbox, _deliver

    cdef send(self, bytes name, list cells)
    cdef bint has_come(self) except -1
    cdef bytes name(self)
    cdef take(self, list rooms)

cdef class SharedLink(Link):
    cdef object _own, _theirs, _wake
    cdef Py_ssize_t _size, _slot
    cdef uint64_t _number

    @cython.locals(at=Py_ssize_t)
    cdef send(self, bytes name, list cells)
    cdef bint has_come(self) except -1
    cdef bytes name(self)
    @cython.locals(at=Py_ssize_t)
    cdef take(self, list rooms)

@cython.final
cdef class Inboxes:
    cdef dict _links

@cython.final
cdef class Plan:
    cdef bytes name
    cdef object fold
    cdef list links, sent, received
    cdef bint makes_calls

    @cython.locals(link=Link)
    cdef bint has_come(self) except -1

cdef class Exchanger(Watch):
    cdef readonly object blocks, _inboxes
    cdef readonly list rounds
    cdef object _team, _call
    cdef Engine _here
    cdef dict _plans, _links
    cdef Plan _watched

    cpdef Link link(self, rank)
    @cython.locals(plan=Plan, completion=Completion, _=int)
    cpdef start(self, call, corners, fold, cx)
    @cython.locals(plan=Plan)
    cpdef bint is_due(self) except -1
    cpdef run(self)
    cdef _watch(self, Plan plan)
    @cython.locals(index=Py_ssize_t, link=Link)
    cdef _open(self, Plan plan)
    @cython.locals(plan=Plan, completion=Completion)
    cpdef _advance(self, bint in_call)
    @cython.locals(index=Py_ssize_t, link=Link)
    cdef _land(self, Plan plan)

cdef _fold(fold, Link link, list rooms)
