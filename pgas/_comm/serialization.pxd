cimport cython

from pgas_transports cimport raw

cdef int _WITH_ARRAYS, _WITH_PARTS, _PICKLE, _DEEPEST
cdef Py_ssize_t _INLINE
cdef object _HIGHEST, _LOWEST, _SHARING, _dumps, _loads, _GlobalPtr, _GlobalView
cdef dict _DTYPES, _CHARS
cdef set _named_types

@cython.locals(size=Py_ssize_t, more=Py_ssize_t)
cpdef Py_ssize_t plain_size(tuple values) except -1
cpdef Py_ssize_t scalar_size(value) except -1
@cython.locals(size=Py_ssize_t)
cdef Py_ssize_t _room_after(value, Py_ssize_t room, int depth) except? -2

cpdef pack(obj, what)
@cython.locals(values=tuple, index=Py_ssize_t, earlier=Py_ssize_t)
cdef _pack_parts(obj)
cdef tuple _parts_of(value)
cdef _from_parts(tuple parts)

@cython.locals(form=int, forms=list, items=list)
cpdef unpack(message)
