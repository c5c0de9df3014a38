cimport cython

from .._async cimport notifier
from .._async.future cimport Completion
from .._comm cimport engine
from .._comm.endpoint cimport Endpoint
from .._comm.engine cimport Engine
from .._comm.rpc_client cimport RpcClient

cdef int _OPERATION, _REMOTE
cdef int _RESULT, _NO_RESULT

@cython.locals(client=RpcClient, completion=Completion)
cdef _start(what, rank, fn, tuple args, team, cx, bint replies)
cdef Endpoint _endpoint(Engine here, call, rank, team)
