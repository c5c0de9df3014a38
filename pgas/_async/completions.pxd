cimport cython

from .promise cimport Promise

@cython.final
cdef class Request:
    cdef readonly int event
    cdef readonly object means, target
    cdef readonly bint eager, is_future, is_promise

@cython.final
cdef class Completions:
    cdef readonly tuple _requests, _listeners, _remote
    cdef readonly int _events
    cdef readonly bint _eager, _buffered, _blocking

@cython.locals(cx=Completions)
cdef Completions _joined(Completions first, Completions second)

@cython.locals(cx=Completions, request=Request)
cdef Completions _one(int event, str means, bint eager, target)

cdef class _LocalEvent:
    cdef int _event
    cdef Completions _future, _eager_future

cdef _promise(promise)
