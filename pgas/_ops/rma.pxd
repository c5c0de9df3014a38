cimport cython

from pgas_transports cimport raw

from .._async cimport notifier
from .._comm cimport engine, initiator
from .._comm.engine cimport Engine
from .._comm.transfers cimport Get, Put, Transfer

cdef object _NO_RESULT, _RESULT

cpdef aim(call, Transfer transfer, target, count)

@cython.locals(put=Put)
cpdef Put checked_put(call, src, dest)

@cython.locals(get=Get)
cpdef Get checked_get(call, src, out)

cpdef start(Engine here, call, Transfer transfer, cx, yields)
