cimport cython

from . cimport future, persona
from .completions cimport Completions, Request
from .future cimport Completion, Future
from .promise cimport Promise

cdef int _NO_RESULT, _RESULT, _RESULT_UNLESS_NONE, _SOURCE, _OPERATION
cdef Completions _DEFAULT

@cython.locals(asked=Completions, request=Request)
cpdef Completions checked(call, cx, int lacks=*)

@cython.locals(notifier=Notifier)
cpdef Completion completion_for(call, Completions cx, int yields)

cpdef wait_for_source(Completions cx, Completion completion)

cdef class Notifier(Completion):
    cdef tuple _listeners
    cdef list _targets
    cdef int _yields
    cdef bint _eager, _source_free

    @cython.locals(request=Request, promise=Promise, claimed=tuple)
    cdef _check_promises(self)
    @cython.locals(request=Request, promise=Promise, futures=tuple)
    cpdef _begin(self)
    cpdef _source_done(self, bint in_call=*)
    cpdef _done(self, value=*, bint in_call=*)
    @cython.locals(request=Request, promise=Promise, waiter=Future)
    cdef bint _defer_without_queue(self, value) except -1
    cpdef _failed(self, error)
    cpdef _succeed(self, value)
    cpdef _fail(self, error)
    @cython.locals(index=Py_ssize_t, request=Request)
    cdef bint _is_owed(self, int events) except -1
    @cython.locals(index=Py_ssize_t, request=Request, waiter=Future)
    cdef _notify(self, int event, value, bint eager_only)
    cdef _fulfil(self, Promise promise, value)
