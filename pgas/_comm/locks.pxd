cimport cython
from libc.stdint cimport uint64_t

from pgas_transports cimport raw

from .._async.future cimport Future
from .._raw.buffers cimport Pinned
from .endpoint cimport Endpoint, Operation
from .engine cimport Engine

cdef uint64_t _EXCLUSIVE, _CHOOSING, _WAITING, _HELD, _STATE
cdef Py_ssize_t _ADD, _UINT64
cdef object _ONE, _pack, _unpack

cdef class Locks

cpdef Py_ssize_t words(Py_ssize_t members) except -1

@cython.final
cdef class Lock:
    cdef Engine _engine
    cdef Locks _locks
    cdef Future _granted
    cdef Pinned _words
    cdef object _memory, _key, _id
    cdef readonly Py_ssize_t owner
    cdef Py_ssize_t _offset, _members, _slot, _asker
    cdef bint _exclusive, _joining

    cpdef acquire(self, bint exclusive, Future granted)
    cpdef release(self)
    @cython.locals(slot=Py_ssize_t, word=uint64_t)
    cpdef Py_ssize_t rival(self, bint exclusive) except -2
    cdef bytes _head(self, kind, id, Py_ssize_t slot)
    cdef uint64_t _load(self, Py_ssize_t index) except? 0xFFFFFFFFFFFFFFFF
    cdef _store(self, Py_ssize_t index, uint64_t word)
    cdef _set(self, uint64_t word)
    @cython.locals(
        first=uint64_t, first_exclusive=uint64_t, unseen=uint64_t, word=uint64_t, slot=Py_ssize_t,
        due=bint, waiter=Lock, agent=Endpoint,
    )
    cdef _pass_on(self, bint tell_agents)
    cdef _grant(self)

@cython.final
cdef class Locks:
    cdef Engine _engine
    cdef long long last_id
    cdef object ticket
    cdef readonly dict waiting

    @cython.locals(lock=Lock)
    cdef Lock _read(self, peer, head)
    cdef Lock _find(self, key)

cdef class _Release(Operation):
    cdef Lock _lock
    cpdef start(self)
