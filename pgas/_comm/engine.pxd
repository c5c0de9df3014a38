cimport cython

from .._async cimport job
from .._raw cimport buffers
from .endpoint cimport Endpoint, Ordering
from .poller cimport Poller

@cython.final
cdef class Engine(Poller):
    cdef readonly int size
    cdef readonly object settings
    cdef public object nodes, registry, rpc_client, rpc_server, locks, collectives, membership
    cdef readonly list abort_hooks
    cdef public long long direct, epoch_barriers
    cdef readonly dict counters
    cdef readonly Ordering ordering
    cdef readonly set unfinished
    cdef list _endpoints
    cdef object _selectors, _loopback

    @cython.locals(found=Endpoint)
    cpdef Endpoint endpoint(self, Py_ssize_t rank)

@cython.locals(engine=Engine)
cpdef Engine opened(call)

@cython.locals(index=cython.longlong)
cpdef int checked_rank(call, rank, long size, group=*, role=*) except -1
