cimport cython

from pgas_transports cimport raw

from .._async cimport notifier
from .._comm cimport engine, initiator
from .._comm.engine cimport Engine
from .._comm.transfers cimport Get, Put, Transfer
from .._memory cimport operands
from .._memory.pointer cimport GlobalPtr, GlobalView, _Global

cdef int _NO_RESULT, _RESULT

@cython.locals(pointer=GlobalPtr, view=GlobalView)
cpdef tuple aim(call, Transfer transfer, _Global target, Py_ssize_t count)

@cython.locals(put=Put, target=_Global)
cpdef Put checked_put(call, src, dest)

@cython.locals(get=Get, target=_Global)
cpdef Get checked_get(call, src, out)

cpdef start(Engine here, call, Transfer transfer, cx, int yields)

@cython.locals(get=Get, put=Put, alike=bint, in_place=bint)
cdef _copy(Engine here, src, dest, count, cx)
