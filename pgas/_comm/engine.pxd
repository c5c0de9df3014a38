cimport cython

from .._async cimport job
from .endpoint cimport Endpoint, Ordering
from .poller cimport Poller

@cython.final
cdef class Engine(Poller):
    cdef readonly int size
    cdef readonly object settings
    cdef public object nodes, registry, rpc_client, rpc_server, locks, collectives, membership
    cdef readonly list abort_hooks
    cdef public long long direct
    cdef readonly dict counters
    cdef readonly Ordering ordering
    cdef readonly set unfinished
    cdef list _endpoints
    cdef object _selectors, _loopback

    @cython.locals(found=Endpoint)
    cpdef Endpoint endpoint(self, Py_ssize_t rank)

@cython.locals(engine=Engine)
cpdef Engine opened(call)

cpdef int checked_rank(call, rank, size, group=*, role=*) except -1
