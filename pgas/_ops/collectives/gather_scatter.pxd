cimport cython

from pgas_transports cimport raw

from ..._async.completions cimport Completions
from . cimport values
from .collective cimport Collective, Group

cdef int _GIVE, _TAKE, _ARRANGE, _SEND_BODIES, _RELAY_BODIES, _RECEIVE_BODIES, _AWAIT_BODIES

cdef class Movement(Collective):
    cdef public object then
    cdef object _out, _into
    cdef dict _own, _bodies
    cdef Py_ssize_t _wanted
    cdef bint _landed

    cpdef give(self, Py_ssize_t index, value, Completions cx)
    cpdef deliver_into(self, out, array, bint is_there)
    @cython.locals(indices=tuple, labels=list, position=Py_ssize_t)
    cdef bint step(self, int action, int peer, argument) except -1
    @cython.locals(held=dict)
    cdef _move_body(self, int action, int peer, index)
    cdef _item(self, index)
    cpdef result(self)

@cython.locals(c=Movement)
cpdef Movement movement(Group group, name, root, Py_ssize_t count, Py_ssize_t wanted)
