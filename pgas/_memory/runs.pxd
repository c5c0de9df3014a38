cimport cython

from pgas_transports cimport raw
from pgas_transports.copy_engine cimport scattered
from pgas_transports.copy_engine.layout cimport Indexed, Layout, Runs, Span, Strided

from .._async cimport job
from . cimport operands, pointer
from .pointer cimport GlobalPtr, GlobalView, _Global

cdef object _INT64

@cython.locals(start=GlobalPtr)
cpdef tuple regular(call, starts, run_length, moves=*)
@cython.locals(start=GlobalPtr, count=Py_ssize_t)
cpdef tuple irregular(call, starts, lengths, moves=*)
cpdef bint is_list_of_arrays(data) except -1
cpdef check_totals(call, Py_ssize_t local, Py_ssize_t runs)

@cython.locals(start=GlobalPtr)
cdef tuple _from_pointer(call, base, moves)
cdef _plain_numbers(given)
@cython.locals(layout=Layout, last=GlobalPtr, itemsize=Py_ssize_t)
cdef Layout _regular_from_view(call, GlobalView starts, run)
@cython.locals(layout=Layout, itemsize=Py_ssize_t, end=Py_ssize_t)
cdef Layout _runs_at(call, _Global starts, offsets, lengths)
@cython.locals(first=GlobalView)
cdef tuple _joined(call, runs)
@cython.locals(member=_Global)
cdef list _members(call, runs, kind)
cdef _lengths(call, lengths, Py_ssize_t runs)
cdef _numbers(list values)
cdef GlobalPtr _at(_Global view, Py_ssize_t offset)
