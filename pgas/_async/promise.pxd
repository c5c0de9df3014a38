cimport cython

from .._raw cimport threads
from . cimport future, persona
from .future cimport Future
from .persona cimport Persona

cdef threads.Lock _counting

cdef class _Debt

cdef class _Countdown:
    cdef object _dependencies, _value, _failure
    cdef Future _future
    cdef bint _has_result
    cdef _Debt _debt

cdef class Promise(_Countdown):
    cdef _add(self, call, n)
    @cython.locals(debt=_Debt)
    cdef _remove_later(self, Persona owner)
    cdef _remove(self, call, n=*)
    cdef _check_open(self, call)
    cdef _check_no_result(self, call)

@cython.final
@cython.freelist(8)
cdef class _Debt:
    cdef Promise promise
    cdef Persona owner
    cdef long long tick, count

cpdef _settle(_Debt debt)
cdef _count(call, n)
