cimport cython

from pgas_transports cimport raw

from ..._async.completions cimport Completions
from . cimport values
from .collective cimport Collective, Group

cdef int _GIVE, _TAKE, _ARRANGE, _SEND_BODIES, _RELAY_BODIES, _RECEIVE_BODIES, _AWAIT_BODIES
cdef int _KEEP_BODIES
cdef object _BYTE
cdef dict _NO_BODIES

cdef class Movement(Collective):
    cdef public object then, make_room
    cdef object _out, _whole
    cdef list _places
    cdef dict _own, _bodies
    cdef Py_ssize_t _wanted
    cdef bint _has_labels

    @cython.final
    cdef expect(self, Py_ssize_t count, Py_ssize_t wanted)
    cpdef give(self, Py_ssize_t index, value, Completions cx)
    cpdef deliver_into(self, out, array)
    cpdef deliver_pieces(self, out)
    @cython.locals(indices=tuple, index=Py_ssize_t)
    cdef bint step(self, int action, int peer, argument) except -1
    @cython.final
    @cython.locals(found=bint)
    cdef bint _has_bodies(self) except -1
    cdef _move_body(self, int action, int peer, index)
    cdef _keep(self, index, body)
    cdef _place(self, index, size, early)
    @cython.final
    cdef item(self, Py_ssize_t index)
    cdef bint is_plain(self) except -1
    @cython.locals(index=Py_ssize_t, items=list)
    cpdef result(self)
    @cython.final
    @cython.locals(index=Py_ssize_t)
    cdef _fill_out(self)
    @cython.final
    cdef tuple _shape(self, Py_ssize_t index)

@cython.locals(c=Movement)
cpdef Movement movement(Group group, name, root, Py_ssize_t count, Py_ssize_t wanted)
