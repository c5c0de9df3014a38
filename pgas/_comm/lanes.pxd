cimport cython

from .poller cimport Poller

cdef Py_ssize_t _INLINE

cdef class Lanes:
    cdef Poller _poller
    cdef readonly int rank, lanes
    cdef readonly long long messages_sent, bytes_sent
    cdef public bint bundling
    cdef object _open, _send
    cdef list _channels, _bundle
    cdef Py_ssize_t _bundle_bytes

    cpdef channel(self, int lane)
    cpdef int bulk_lane(self, unsigned long long serial) except -1
    cpdef send(self, bytes head)
    cpdef send_bundle(self)
    cpdef send_body(self, bytes head, body, int lane=*, done=*)
    cpdef post(self, bytes header, payload)
