cimport cython

from pgas_transports cimport raw

from .._raw cimport buffers
cimport pgas._comm.encoding as encoding  # Cython misses changes behind `from . cimport`.

cdef int _WITH_ARRAYS, _PLAIN, _WITH_NAMES, _PICKLE
cdef object _BYTE
cdef list _NO_ARRAYS

cpdef pack(obj, what)
@cython.locals(encoder=encoding.Encoder)
cpdef flatten(obj)
cpdef pack_by_pickle(obj, what)
cdef Py_ssize_t _padded(Py_ssize_t size) noexcept
@cython.locals(front=buffers.Writer, total=Py_ssize_t, offset=Py_ssize_t)
cdef _pack_arrays(bytes rest, list arrays)

cpdef bint is_plain(bytes message, Py_ssize_t start) except -1
cpdef unpack(message)
@cython.locals(source=buffers.Reader, form=int)
cpdef unpack_part(message, Py_ssize_t start, Py_ssize_t end)
@cython.locals(
    front=buffers.Reader, start=Py_ssize_t, end=Py_ssize_t, offset=Py_ssize_t, size=Py_ssize_t
)
cdef _unpack_arrays(message)
