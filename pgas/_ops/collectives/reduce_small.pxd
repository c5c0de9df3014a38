cimport cython

from pgas_transports cimport raw

from ..._async.completions cimport Completions
from ..._raw.collectives cimport Fold
from . cimport values
from .collective cimport Call, Collective, Group
from .gather_scatter cimport Movement

cdef int _SEND, _APPEND, _PREPEND
cdef dict _UFUNCS
cdef object _MIN, _MAX, _NDARRAY, _GENERIC

cdef class Reduction(Collective):
    cdef object _op, _out, _into, _dtype, _shape
    cdef bint _in_place

    cpdef contribute(self, value, op, out, into)
    cdef bint step(self, int action, int peer, argument) except -1
    @cython.locals(fold=Fold)
    cdef _fold_numbers(self, out)
    @cython.locals(index=Py_ssize_t)
    cdef _fold_objects(self)
    cdef _fold_to_label(self)
    cdef bint is_plain(self) except -1
    cpdef result(self)

cdef class ScatteredReduction(Movement):
    cdef object _op, _into
    cdef tuple _like
    cdef Fold _fold

    cdef fold_like(self, own, op, out)
    cdef _keep(self, index, body)
    cdef bint is_plain(self) except -1
    @cython.locals(index=Py_ssize_t, items=list)
    cpdef result(self)
    @cython.locals(index=Py_ssize_t)
    cdef _require_alike(self, list items)

@cython.locals(c=Reduction, call=Call)
cpdef Collective reduction(Group group, name, root, value, op, out, Completions cx)
cdef bint _is_for(Call call, root, value, op) except -1
cdef bint _is_any_array(value) except -1
cdef _as_reduced(value, op)
cdef _checked_out(name, out, value, op, bint keeps_type)
@cython.locals(call=Call)
cdef Call _call(Group group, name, root, value, op)
cdef _combine(op, first, second)
@cython.locals(number=double)
cdef bint _is_nan(value) except -1
cpdef _fold_on_master(Reduction c)
@cython.locals(c=ScatteredReduction, call=Call, index=Py_ssize_t)
cpdef Collective scattered(Group group, list items, op, out, Completions cx)
