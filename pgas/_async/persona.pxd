cimport cython

from .._raw.threads cimport PerThread
from . cimport job

cdef class ThreadState

cdef class Persona:
    cdef public object _name, _queue, _job_error, _context
    cdef public ThreadState _thread
    cdef public long long _tick
    cdef public bint _sent
    cdef object __weakref__

    @cython.locals(thread=ThreadState)
    cpdef _post(self, fn, argument)

    @cython.locals(thread=ThreadState)
    cpdef _ask_for_pass(self)

@cython.final
cdef class ThreadState:
    cdef public object name
    cdef public Persona home, current
    cdef public list stack, sleepers
    cdef public tuple personas
    cdef public bint in_callback, spin_timed_out
    cdef public Py_ssize_t listeners
    cdef public unsigned int awaits
    cdef public double last_turn, next_turn

cdef PerThread _threads
cdef object _append, _Method, _Function, _OwnFunction, _COROUTINE

cpdef ThreadState this_thread()
cpdef require_callable(call, fn)
cpdef require_plain_function(call, fn)
cpdef bint is_async(fn) except -1
