cimport cython

from pgas_transports cimport raw
from pgas_transports.copy_engine cimport scattered
from pgas_transports.copy_engine.layout cimport Indexed, Layout, Span

cdef object _INT64

@cython.locals(
    terms=tuple, lengths=tuple, steps=tuple, picks=tuple, apart=bint,
    spare=Py_ssize_t, ellipses=Py_ssize_t, axis=Py_ssize_t, first=Py_ssize_t, place=Py_ssize_t,
    last=Py_ssize_t, position=Py_ssize_t, start=Py_ssize_t, count=Py_ssize_t, step=Py_ssize_t,
    stride=Py_ssize_t,
)
cpdef tuple select(Py_ssize_t offset, tuple shape, tuple strides, Py_ssize_t itemsize, key)
@cython.locals(place=Py_ssize_t)
cpdef Py_ssize_t index(term, Py_ssize_t axis, Py_ssize_t length) except -1

cpdef as_term(term)
cpdef bint is_indices(term) except -1
cpdef Layout rows(
    Py_ssize_t first, key, Py_ssize_t axis, Py_ssize_t length, Py_ssize_t stride, Py_ssize_t run,
    Py_ssize_t itemsize,
)

cdef bint _is_mask(term) except -1
@cython.locals(layout=Layout, run=Py_ssize_t, end=Py_ssize_t, stride=Py_ssize_t, picked=tuple)
cdef tuple _pick(
    Py_ssize_t offset, Py_ssize_t first, tuple lengths, tuple steps, Py_ssize_t position,
    tuple picks, Py_ssize_t itemsize,
)
cdef Py_ssize_t _resolve(key, Py_ssize_t axis, Py_ssize_t length, out) except -1
