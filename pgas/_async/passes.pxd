cimport cython

from .._raw cimport threads
from . cimport job, persona
from .persona cimport Persona, ThreadState

cdef double LONGEST_SPIN
cdef object _popleft

cdef class Condition:
    cdef bint _holds(self) except -1

cdef class Predicate(Condition):
    cdef object _test, __weakref__
    cdef bint _holds(self) except -1

cdef class Once(Predicate):
    cdef readonly bint held
    cdef bint _holds(self) except -1

@cython.locals(held=Persona, moved=bint)
cpdef bint user_pass(ThreadState thread) except -1

@cython.locals(visiting=bint, _=Py_ssize_t)
cdef _run_queue(ThreadState thread, Persona held)

@cython.locals(moved=bint, found=bint, now=double, deadline=double, latest=double)
cpdef bint spin(ThreadState thread, Condition done, double seconds) except -1
