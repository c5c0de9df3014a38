cimport cython

from .lanes cimport Lanes

cdef class Endpoint

@cython.final
cdef class Ordering:
    cdef public long long fences
    cdef bint always_strong
    cdef dict counters
    cdef readonly set unfinished

@cython.final
cdef class Flush:
    cdef Py_ssize_t unfinished
    cdef object callback

cdef class Operation:
    cdef public Endpoint endpoint
    cdef public object id
    cdef public Py_ssize_t load
    cdef public bint ordered
    cdef Flush _flush

    cpdef start(self)
    cpdef acknowledged(self)
    cpdef land(self, Py_ssize_t position, data, Py_ssize_t start)

@cython.final
cdef class Endpoint(Lanes):
    cdef readonly object selector
    cdef readonly Py_ssize_t short_below, load
    cdef readonly bint shares_memory
    cdef public long long bytes_stored, bytes_loaded
    cdef public object calls
    cdef readonly dict pending
    cdef long long _last_id, _fences_seen, _clear_at
    cdef Py_ssize_t _running, _unordered
    cdef object _flushes, _held
    cdef Flush _next_flush
    cdef Ordering _ordering

    cpdef submit(self, Operation operation, bint bundled=*)
    cpdef _start(self, Operation operation)
    @cython.locals(oldest=Flush)
    cpdef complete(self, Operation operation)
    cpdef when_flushed(self, callback)
    cpdef bint is_fenced(self) except -1
    @cython.locals(fenced=bint)
    cpdef admit(self, start)
    cpdef bint is_clear(self) except -1
    cdef bint _must_wait(self) except -1
