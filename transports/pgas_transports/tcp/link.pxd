cimport cython

from pgas_transports cimport framing
from pgas_transports.tcp cimport syscalls

cdef Py_ssize_t _NOT_NOW, _DIRECT_TRIES


@cython.final
cdef class Links:
    cdef readonly object receiver, watcher, scratch
    cdef readonly set backlogged, unfinished, left, lost
    cdef public object after_events
    cdef object _epoll
    cdef dict _callbacks
    cdef Link _recent
    cdef int _tries_left
    cdef bint _skipped_epoll

    @cython.locals(recent=Link, moved=bint, skip=bint)
    cpdef bint poll(self) except -1


@cython.final
cdef class Link:
    cdef readonly object peer, lane, sock
    cdef readonly bint attached, finished
    cdef Links _links
    cdef framing.Parser _parser
    cdef object _outbox
    cdef bint _clear, _leaving, _drained
    cdef Py_ssize_t _send_errno

    cdef Py_ssize_t _accepted(self, Py_ssize_t sent) except -1
    cdef _queue(self, piece, done)
    cdef _watch(self)

    @cython.locals(sent=Py_ssize_t)
    cdef _write(self)

    @cython.locals(budget=Py_ssize_t, nbytes=Py_ssize_t)
    cpdef bint _read(self, events) except -1

    cdef _ended(self, Py_ssize_t code)
