cimport cython

from pgas_transports cimport framing

cdef Py_ssize_t _BATCH, _LARGEST_INLINE, _BODY_PIECE, _BATCHES_PER_POLL


@cython.final
cdef class Sender:
    cdef Channels _channels
    cdef object _isend, _peer, _lane, _queue, _request, _done
    cdef bint _owes_receipt

    cdef _send_frame(self, frame)
    cdef _start_next(self)


@cython.final
cdef class Reader:
    cdef Channels _channels
    cdef framing.Parser _parser
    cdef object _peer, _lane, _held, _request

    cdef take(self, batch, Py_ssize_t nbytes)
    cdef _receive_body(self, gap)


@cython.final
cdef class Channels:
    cdef readonly object receiver, batches, bodies
    cdef object _all_left, _status, _scratch, _inbox
    cdef set sending, receiving, lost
    cdef list _peers, _senders, _notices
    cdef dict _readers
    cdef bint leaving, _has_left, _closed, _posted, _flowing

    @cython.locals(moved=bint)
    cpdef bint poll(self) except -1

    @cython.locals(reader=Reader)
    cdef bint _take_batch(self) except -1
