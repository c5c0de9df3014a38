cimport cython

from pgas_transports cimport raw
from pgas_transports.copy_engine.layout cimport Layout

from .endpoint cimport Endpoint
from .engine cimport Engine

cdef Py_ssize_t _MOST_ACK, _INLINE, _ID_END, _REQUEST_SIZE

@cython.final
cdef class Target:
    cdef Engine _engine
    cdef dict _acks

    cpdef _acknowledge(self, peer, bytes head)
    cdef _find(self, key)
    cdef _memory(self, peer, id, key)

cdef _check_span(peer, memory, offset, nbytes)
cdef Layout _layout(peer, memory, encoded)
cdef _answer(Endpoint endpoint, bytes head, data, int stream)
