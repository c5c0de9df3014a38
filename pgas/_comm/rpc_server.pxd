cimport cython

from .._async.future cimport Future
from .._async.persona cimport Persona
from .._raw cimport buffers, threads
from . cimport serialization
from .endpoint cimport Endpoint
from .engine cimport Engine

cdef Py_ssize_t _INLINE
cdef int _REPLY, _RETURNED
cdef object _name_result

@cython.final
cdef class RpcServer:
    cdef Engine _engine
    cdef Persona _master
    cdef object _client, _registry, _start_task, _unstarted, _resumed, _batch_runner
    cdef dict tables, queued, _arrived, _probes, _promised
    cdef list gate
    cdef readonly long long finished, running

    @cython.locals(source=buffers.Reader, table=list, number=Py_ssize_t, start=Py_ssize_t)
    cdef _run_each(self, peer, bytes calls)
    cdef _run(
        self, peer, list table, Py_ssize_t number, reply, message, Py_ssize_t start, Py_ssize_t end
    )
    cdef follow(self, peer, reply, result)
    cdef conclude(self, peer, reply, value, error=*)
    @cython.locals(endpoint=Endpoint, lock=threads.Lock, out=buffers.Writer, is_short=bint)
    cdef _reply(self, peer, reply, value, error)
