cimport cython

from pgas_transports cimport raw
from pgas_transports.copy_engine.layout cimport Span

from .._async cimport job
from .pointer cimport GlobalPtr, _Global

@cython.locals(named=_Global)
cpdef check_target(call, target)
cpdef Span span(call, GlobalPtr ptr, count)
cpdef source(call, data, dtype)
cpdef destination(call, out, dtype)
cpdef broadcast(call, array, tuple shape)
cpdef overrun(call, GlobalPtr start, count)
cdef _viewed(call, data)
