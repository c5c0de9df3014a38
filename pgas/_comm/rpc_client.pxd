cimport cython

from .._async cimport persona
from .._async.future cimport Completion
from .._raw cimport buffers, threads
from . cimport serialization
from .endpoint cimport Endpoint
from .engine cimport Engine
from .functions cimport Functions

cdef Py_ssize_t _BATCH_BYTES, _BATCH_CALLS, _MESSAGE_COST, _CALL_COST, _INLINE
cdef int _CALLS, _RETURNED
cdef object _APPLY

@cython.final
cdef class Outbox:
    cdef buffers.Writer batch
    cdef Py_ssize_t batched, defined, window
    cdef public bint probing

@cython.final
cdef class RpcClient:
    cdef Engine _engine
    cdef Functions _functions
    cdef object _registry, _postponed, _decode_reply
    cdef Py_ssize_t _window
    cdef long long _last_id
    cdef readonly dict awaited, undelivered
    cdef readonly long long begun, answered, stalled
    cdef public object on_stall

    @cython.locals(by_code=bint)
    cpdef tuple prepare(self, what, fn, tuple args)
    @cython.locals(outbox=Outbox)
    cpdef charge(self, Endpoint endpoint, tuple call)
    cpdef _open_window(self, Endpoint endpoint, Outbox outbox)
    cpdef call(self, Endpoint endpoint, tuple call, Completion sink)
    @cython.locals(lock=threads.Lock)
    cpdef commit(self, Endpoint endpoint, tuple call, Completion sink, bint batch)
    @cython.locals(reply=object)
    cdef _start(self, Endpoint endpoint, tuple call, Completion sink, bint batch)
    @cython.locals(outbox=Outbox, out=buffers.Writer, size=Py_ssize_t)
    cpdef send(self, Endpoint endpoint, tuple call, reply=*, bint batch=*)
    @cython.locals(outbox=Outbox)
    cpdef flush(self, Endpoint endpoint)
    cdef _define(self, Endpoint endpoint, Outbox outbox)
    cdef _send_large(self, Endpoint endpoint, number, reply, args)
    @cython.locals(source=buffers.Reader, reply=object, outcome=int, sink=Completion)
    cdef _accept(self, peer, bytes head, body)
