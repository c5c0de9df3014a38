cimport cython

from . cimport future, persona
from .future cimport Future

cdef _outcome(Future part)
cpdef require_futures(call, tuple futures)

@cython.final
cdef class _Join:
    cdef tuple _parts
    cdef bint _return_exceptions
    cdef Future _joined
    cdef object _arrivals, _failure

    @cython.locals(part=Future)
    cdef Future start(self)
    cpdef arrive(self, Future part)
