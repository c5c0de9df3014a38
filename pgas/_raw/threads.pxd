cimport cython
from cpython.pythread cimport PyThread_type_lock
from libc.stdint cimport uint64_t

cpdef double now() noexcept
cpdef double coarse_now() noexcept
cpdef run_signal_handlers()
cpdef run_in_copy(context, fn, args)
cpdef returning(value)

@cython.final
cdef class Lock:
    cdef void *_owner
    cdef Py_ssize_t _depth, _waiters
    cdef PyThread_type_lock _handover
    cpdef void acquire(self) noexcept
    cpdef void release(self) noexcept
    cpdef bint held(self) noexcept

@cython.final
cdef class PerThread:
    cdef object _factory, _values, _latest
    cdef uint64_t _latest_thread
    cpdef get(self)
