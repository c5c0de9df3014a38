cimport cython

from pgas_transports cimport raw

from ..._async cimport future, persona
from ..._async.future cimport Completion, Future
from ..._comm.endpoint cimport Endpoint
from ..._comm.engine cimport Engine
from ..._comm.locks cimport Lock

cdef int _NOCHECK, _NO_BARRIER_BEFORE, _NO_BARRIER_AFTER

cdef object _NO_STEPS, _FINISHED

cdef class _Finished:
    pass

cdef class Epoch(Completion):
    cdef Engine _here
    cdef object _window, validated, error
    cdef dict _epochs
    cdef list _ranks, _locks
    cdef Py_ssize_t _first, _stop, _unasked
    cdef bint _exclusive, _may_release, _drained
    cdef readonly int assume
    cdef readonly bint open
    cdef public tuple attached

    cdef _set_up(self, call, Py_ssize_t first, Py_ssize_t stop, bint exclusive, assume)
    @cython.locals(member=Py_ssize_t)
    cdef _claim(self)
    @cython.locals(member=Py_ssize_t)
    cdef _unclaim(self)
    @cython.locals(lock=Lock, granted=Future)
    cdef Future _ask(self)
    cdef bint _takes_locks(self) except -1
    cdef bint _open_if_held(self) except -1
    @cython.locals(lock=Lock)
    cdef _release(self)
    @cython.locals(lock=Lock, member=Py_ssize_t)
    cdef _look_for_rivals(self)
    cdef Future _drain(self)
    cdef _close(self, error)
    cdef _barrier_unless(self, int promises)
    cdef list _unfinished(self)
    cpdef forbid(self, call, int promises)
    cpdef _begin(self)
    cpdef _done(self, value=*, bint in_call=*)
    cpdef _failed(self, error)

@cython.locals(epoch=Epoch, end=Endpoint, failed=bint, endpoints=list)
cpdef Future flush(call, Engine here, list epochs, Py_ssize_t rank, bint remotely)
cdef Future _when_flushed(call, Engine here, list endpoints, list epochs)
@cython.locals(epoch=Epoch)
cpdef _report(Future flushed, list epochs)
cdef bint _uses_arrays(Endpoint endpoint) except -1
