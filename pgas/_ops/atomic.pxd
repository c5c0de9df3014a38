cimport cython

from pgas_transports cimport raw

from .._comm cimport engine
from .._comm.transfers cimport Atomic
from .._memory cimport operands
from .._memory.pointer cimport _Global
from . cimport rma

cdef tuple _TYPES
cdef int _LOAD, _COMPARE_EXCHANGE, _BIT_AND
cdef int _NO_RESULT, _RESULT

@cython.locals(update=Atomic, target=_Global, code=int, shape=tuple)
cpdef Atomic checked_update(call, int op, bint fetch, p, x, expected)

@cython.locals(code=int)
cdef int _type_code(dtype) except -2

@cython.locals(size=Py_ssize_t)
cdef bint _is_aligned(Atomic update) except -1
cdef _operand(call, x, dtype, tuple shape)
cdef _start(call, int op, bint fetch, p, x, expected, cx)
