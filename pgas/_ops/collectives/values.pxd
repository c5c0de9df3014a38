cimport cython

from pgas_transports cimport raw

from ..._async.future cimport Future
from ..._comm cimport serialization
from ..._memory cimport operands
from ..._raw cimport buffers
from ..._raw.buffers cimport Reader, Writer

cdef int _RAISED, _ARRAY, _APART, _SPELLED, _PICKLED, _NO_ARRAY
cdef Py_ssize_t _LARGE
cdef tuple _DTYPES
cdef object _BOOL, _NDARRAY, _DTYPE, _NUMBER

@cython.final
cdef class _Header:
    cdef bytes data
    cdef object dtype
    cdef tuple shape

cdef _Header _latest

cpdef bint is_small(value) except -1
cdef bint _is_bytes(value) except -1
@cython.locals(header=Writer)
cpdef bytes encode(call, value, dict bodies=*, Py_ssize_t index=*, bint borrow=*)
@cython.locals(code=int)
cdef int _code(dtype) except -1
@cython.locals(header=Writer, code=int, latest=_Header)
cdef bytes _header(int form, array)
@cython.locals(ndim=int)
cdef tuple _read_shape(Reader header)
cpdef bint is_plain(bytes label) except -1
cpdef tuple shape_in(bytes label)
cpdef Py_ssize_t body_size(bytes label) except -1
cpdef bint is_body_of(bytes label, array) except -1
@cython.locals(header=bytes)
cpdef bint land(bytes label, array) except -1
@cython.locals(latest=_Header, shape=tuple, row=tuple, label=bytes, index=Py_ssize_t, share=Py_ssize_t)
cpdef bint land_each(list labels, whole) except -1
@cython.locals(form=int, code=int, source=Reader, latest=_Header)
cpdef decode(bytes label, body=*)
cpdef bint is_like(out, array) except -1
cdef bint _have_one_shape(first, second) except -1
cpdef bint is_masked(value) except -1
cpdef checked_out(call, out, value=*)
cpdef store(call, value, out)
@cython.locals(whole=tuple, row=tuple, shape=tuple, places=list, start=Py_ssize_t)
cpdef list cut(call, out, list shapes)
