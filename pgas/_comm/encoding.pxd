cimport cython

from pgas_transports cimport raw

from .._memory cimport pointer
from .._memory.pointer cimport GlobalPtr, GlobalView
from .._raw cimport buffers
from .._raw.buffers cimport Reader, Writer

cdef int _NONE, _FALSE, _TRUE, _INT, _LONG, _FLOAT, _COMPLEX, _STR, _BYTES
cdef int _TUPLE, _LIST, _DICT, _SCALAR, _ARRAY, _LARGE_ARRAY, _POINTER, _VIEW, _NAMED
cdef int _LARGE_BYTES, _ZERO
cdef Py_ssize_t _INLINE, _DEEPEST, _MOST_ITEMS, _MOST_MUTABLE
cdef tuple _DTYPES
cdef dict _CODES
cdef set _named_types
cdef object _BYTE, _token_of, _from_token, _load_pointer

@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Encoder:
    cdef readonly Writer out
    cdef readonly list large
    cdef readonly bint has_names
    cdef list _mutable

    @cython.locals(out=Writer, number=cython.longlong, view=GlobalView)
    cpdef bint encode(self, value, int depth) except -1
    cdef bint _is_new(self, value) except -1
    cdef bint _begin(self, int tag, Py_ssize_t count, int depth) except -1
    cdef bint _encode_items(self, int tag, tuple items, int depth) except -1
    cdef bint _encode_dict(self, dict items, int depth) except -1
    @cython.locals(code=Py_ssize_t)
    cdef bint _encode_dtype(self, dtype) except -1
    @cython.locals(is_large=bint)
    cdef bint _encode_array(self, array) except -1
    cdef _leave_out(self, array)
    cdef bint _encode_address(self, int tag, pointer._Global place) except -1

@cython.locals(made=Encoder)
cpdef Encoder encoder()

@cython.locals(tag=int)
cpdef decode(Reader source, list large, int depth)
cdef int _deeper(int depth) except -1
@cython.locals(count=Py_ssize_t, index=Py_ssize_t, _=Py_ssize_t, items=list, mapping=dict)
cdef _decode_items(Reader source, int tag, list large, int depth)
cdef _decode_address(Reader source, int tag, list large, int depth)
