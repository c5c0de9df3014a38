cimport cython

from .._async.job cimport Job
from .._raw cimport threads

cdef class Watch:
    cpdef bint is_due(self) except -1
    cpdef run(self)

cdef class Poller(Job):
    cdef readonly int rank
    cdef readonly threads.Lock lock
    cdef readonly list handlers, watches
    cdef readonly object routes, transports
    cdef list _placers, _deferred, _timers, _unwoken
    cdef tuple _polls, _idlers
    cdef object _timer_serials, _armed
    cdef double _next_timer

    cpdef commit(self, step)
    cpdef soon(self, step)
    cpdef wake_sleepers(self)
    @cython.locals(moved=bint)
    cdef bint _poll(self) except -1
    @cython.locals(watch=Watch)
    cdef bint _is_idle(self) except -1
    @cython.locals(watch=Watch, moved=bint, steps=list)
    cdef bint _run_due(self) except -1
