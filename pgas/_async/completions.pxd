cimport cython

from . cimport persona as personas
from .persona cimport Persona
from .promise cimport Promise

cdef int _FUTURE, _PROMISE, _LPC, _RPC, _BLOCKING, _BUFFERED

@cython.final
@cython.freelist(8)
cdef class Request:
    cdef readonly int event
    cdef int _means
    cdef readonly object target
    cdef readonly bint eager, is_future, is_promise

@cython.final
@cython.freelist(8)
cdef class Completions:
    cdef readonly tuple _requests, _listeners, _remote
    cdef readonly int _events
    cdef readonly bint _eager, _buffered, _blocking

@cython.locals(cx=Completions)
cdef Completions _joined(Completions first, Completions second)

@cython.locals(cx=Completions, request=Request)
cdef Completions _one(int event, int means, bint eager, target)

cdef class _LocalEvent:
    cdef int _event
    cdef Completions _future, _eager_future

cdef _promise(promise)
