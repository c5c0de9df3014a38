cimport cython

from pgas_transports cimport raw

from ..._async.future cimport Future

cdef int _PICKLED, _RAISED, _SCALAR, _ARRAY, _APART
cdef Py_ssize_t _LARGE
cdef list _SCALAR_TYPES
cdef dict _SCALAR_HEADERS, _headers, _layouts

@cython.locals(header=bytes)
cpdef bytes encode(call, value, list bodies=*, bint borrow=*)
cdef bytes _array_header(int form, array)
cdef tuple _layout(bytes header)
cpdef Py_ssize_t body_size(bytes label) except -1
@cython.locals(form=int, start=Py_ssize_t)
cpdef decode(bytes label, body=*)
cpdef bint is_like(out, array) except -1
cpdef checked_out(call, out, value=*)
cpdef store(call, value, out)
