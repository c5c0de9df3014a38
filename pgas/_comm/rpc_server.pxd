cimport cython

from .._async.future cimport Future
from .._async.persona cimport Persona
from .._raw cimport threads
from . cimport serialization
from .endpoint cimport Endpoint
from .engine cimport Engine

cdef Py_ssize_t _INLINE
cdef object _MARSHAL, _PLAIN, _PACKED, _dumps, _loads
cdef bytes _REPLY

@cython.final
cdef class RpcServer:
    cdef Engine _engine
    cdef Persona _master
    cdef object _client, _registry, _start_task, _unstarted
    cdef dict tables, queued, _arrived, _probes
    cdef list gate
    cdef readonly long long finished, running

    cdef _unpack(self, peer, number, reply, packed)
    cdef follow(self, peer, reply, result)
    cdef conclude(self, peer, reply, value, error=*)
    @cython.locals(endpoint=Endpoint, lock=threads.Lock, is_short=bint)
    cdef _reply(self, peer, reply, value, error)
