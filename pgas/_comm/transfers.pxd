cimport cython

from pgas_transports cimport raw
from pgas_transports.copy_engine.layout cimport Layout

from .._async.future cimport Completion
from .._memory.region cimport Region
from .endpoint cimport Operation
from .engine cimport Engine

cdef Py_ssize_t _FRAGMENTS_IN_FLIGHT, _MOST_STAGED, _OPERATION_COST, _INLINE

cdef class Transfer(Operation):
    cdef public Region region
    cdef public Layout layout
    cdef public object dtype
    cdef public tuple remote
    cdef public Py_ssize_t offset, count, nbytes
    cdef public Engine engine
    cdef public Completion completion
    cdef public str protocol
    cdef public bint bundled, owns_source
    cdef bint _copied
    cdef Py_ssize_t _unanswered

    cpdef aim(self, Region region, dtype, Py_ssize_t offset, Py_ssize_t count)
    cpdef aim_at(self, Region region, dtype, Layout layout)
    cdef apply(self, memory)
    cdef plan(self, bint buffered)
    cdef _use(self, str protocol)
    cdef _choose(self, operation, array, bint buffered)
    cdef bint _matches(self, array) except -1
    cdef Layout _whole(self)
    cdef _advance(self)
    cdef _finish(self, value)
    cpdef start(self)
    cpdef acknowledged(self)

cdef class Put(Transfer):
    cdef public object source
    cdef object _unsent, _error
    cdef Py_ssize_t _sent, _awaited

    cdef apply(self, memory)
    cdef _converted(self)
    cdef plan(self, bint buffered)
    cdef _advance(self)
    cdef _begin(self)
    cpdef start(self)

cdef class Get(Transfer):
    cdef public object out, value, then
    cdef object _unasked
    cdef Py_ssize_t _asked

    cpdef Get into(self, out, value)
    cdef apply(self, memory)
    cdef _value(self)
    cdef plan(self, bint buffered)
    cdef _advance(self)
    cdef _ask(self, Layout layout, Py_ssize_t offset, Py_ssize_t count)
    cdef Py_ssize_t _arriving(self, Py_ssize_t position, Py_ssize_t nbytes) except -1
    cpdef land(self, Py_ssize_t position, data, Py_ssize_t start)

cdef class Atomic(Transfer):
    cdef public int op, type_code
    cdef public object operands, expected, old
    cdef public bint scalar, in_order

    @cython.locals(op=int, code=int)
    cdef apply(self, memory)
    cdef _value(self)
    cdef plan(self, bint buffered)
    cdef _advance(self)
    cdef bytes _head(self)
    cdef bytes _payload(self)
    cpdef acknowledged(self)
    cpdef land(self, Py_ssize_t position, data, Py_ssize_t start)
