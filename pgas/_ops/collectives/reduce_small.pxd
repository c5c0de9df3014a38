cimport cython

from pgas_transports cimport raw

from ..._async.completions cimport Completions
from ..._raw.folds cimport Fold
from . cimport values
from .collective cimport Call, Collective, Group

cdef int _SEND, _APPEND, _PREPEND
cdef dict _UFUNCS

cdef class Reduction(Collective):
    cdef object _op, _out, _dtype, _shape
    cdef bint _in_place

    cpdef contribute(self, value, op, out)
    cdef bint step(self, int action, int peer, argument) except -1
    @cython.locals(fold=Fold)
    cdef _fold_numbers(self, out)
    @cython.locals(index=Py_ssize_t)
    cdef _fold_objects(self)
    cpdef result(self)

@cython.locals(c=Reduction, call=Call)
cpdef Collective reduction(Group group, name, root, value, op, out, Completions cx)
@cython.locals(call=Call)
cdef Call _call(Group group, name, root, ufunc, dtype, tuple shape)
cpdef _fold_on_master(Reduction c)
