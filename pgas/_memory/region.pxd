cimport cython


@cython.final
cdef class Region:
    cdef readonly object job, memory, bytes
    cdef readonly Py_ssize_t rank
    cdef readonly unsigned long long key
    cdef readonly size_t address
    cdef readonly int skew
    cdef readonly bint live
    cdef object __weakref__
