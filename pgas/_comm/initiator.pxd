cimport cython

from .._async cimport notifier, persona
from .._async.completions cimport Completions
from .._async.future cimport Completion
from .endpoint cimport Endpoint, Operation
from .engine cimport Engine
from .rpc_client cimport RpcClient
from .transfers cimport Get, Put, Transfer

cdef Py_ssize_t _MOST_LOAD, _ANSWER_SIZE

cpdef start(Engine engine, Transfer transfer, Completions cx, Completion completion)
cpdef start_copy(Engine engine, Get get, Put put, Completions cx, Completion completion)
@cython.locals(client=RpcClient)
cdef _prepare(Engine engine, Transfer transfer, Completions cx, Completion completion)
cdef _apply_now(Engine engine, Transfer transfer, memory)
cdef _wait_for_room(Endpoint endpoint)

cdef class _Relay(Completion):
    cdef Put _put
    cpdef _done(self, value=*, bint in_call=*)
    cpdef _failed(self, error)

@cython.final
cdef class Answers:
    cdef Engine _engine
    cdef Operation _find(self, Py_ssize_t peer, id)
    cpdef _acknowledge(self, Py_ssize_t peer, id)
