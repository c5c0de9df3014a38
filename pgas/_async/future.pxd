cimport cython

from .._raw cimport threads
from . cimport job, passes, persona
from .passes cimport Condition
from .persona cimport Persona, ThreadState

cdef long long _NEVER
cdef double _SPIN
cdef unsigned int _CANCEL_MASK
cdef threads.Lock _watching

cdef class Completion(Condition):
    cdef public Persona _persona
    cdef public object _call, _span

    cpdef _begin(self)
    cpdef _source_done(self, bint in_call=*)
    cpdef _done(self, value=*, bint in_call=*)
    cpdef _failed(self, error)
    cpdef _succeed(self, value)
    cpdef _fail(self, error)
    @cython.final
    cdef _show_start(self)
    @cython.final
    cdef _show_end(self)

cdef class Future(Completion):
    cdef public long long _due
    cdef public object _value, _failure
    cdef public bint _used
    cdef object _callbacks

    cpdef _set_up(self, Persona owner, call)
    cdef bint _holds(self) except -1
    cdef _outcome(self)
    cpdef bint _watch(self, callback) except -1
    cpdef bint _unwatch(self, callback) except -1
    cpdef _when_ready(self, callback)
    cpdef Future _set(self, value, failure=*)
    cpdef Future _copy(self, Future other)
    cpdef _begin(self)
    cpdef _done(self, value=*, bint in_call=*)
    cpdef _succeed(self, value)
    cpdef _fail(self, error)

cpdef bint wait_briefly(ThreadState thread, Condition awaited) except -1
@cython.locals(future=Future)
cpdef Future pending(Persona owner, call)
cpdef Future deferred(value)
@cython.locals(stack=list, following=Future)
cpdef announce(Future future)
@cython.locals(step=_Step)
cdef Future _chain(Future source, call, fn, bint catches)
@cython.locals(inner=Future)
cpdef Future call_into(Future future, fn, tuple args)

@cython.final
cdef class _Step:
    cdef bint catches
    cdef object fn
    cdef Future chained
    cdef Future _apply(self, Future source)
