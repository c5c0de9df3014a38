cimport cython
from libc.stdint cimport uint64_t

from pgas_transports cimport raw

from ..._raw.buffers cimport Pinned

cdef Py_ssize_t _SLOT, _PAYLOAD, _CAPACITY

@cython.final
cdef class SharedSlots:
    cdef readonly Py_ssize_t index
    cdef readonly uint64_t turn
    cdef readonly object holder
    cdef readonly list heaps, reserved
    cdef public list scratch
    cdef list _members, _wakers, _queue
    cdef int _looks

    cpdef enqueue(self, user)
    cpdef leave(self, user)
    @cython.locals(slot=Py_ssize_t, own=Pinned, _=int)
    cpdef bint post(self, uint64_t number, uint64_t signature, bytes payload) except -1
    @cython.locals(slot=Py_ssize_t, index=Py_ssize_t, theirs=Pinned)
    cpdef Py_ssize_t absent(self) except -2
    @cython.locals(slot=Py_ssize_t, index=Py_ssize_t, theirs=Pinned)
    cpdef Py_ssize_t differing(self, uint64_t number, uint64_t signature) except -2
    @cython.locals(slot=Py_ssize_t, index=Py_ssize_t, length=Py_ssize_t, theirs=Pinned)
    cpdef list read(self, bytes own)
