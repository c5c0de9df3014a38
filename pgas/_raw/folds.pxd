cimport cython

@cython.final
cdef class Fold:
    cdef object _ufunc, _fallback
    cdef void *_loop
    cdef void *_data
    cdef Py_ssize_t _itemsize, _alignment
    cpdef into(self, out, parts)
