cimport cython

cdef object _Function, _Cell

@cython.final
cdef class _Closure:
    cdef object _code, _namespace
    cdef Py_ssize_t _cells, _bound

@cython.final
cdef class _Template:
    cdef object number, code, namespace
    cdef Py_ssize_t defaults

@cython.final
cdef class Functions:
    cdef readonly list definitions
    cdef readonly dict named
    cdef list _kept
    cdef dict _templates

    cpdef tuple identify(self, fn, tuple args)
    @cython.locals(template=_Template, defaults=tuple, closure=tuple)
    cdef tuple _by_code(self, fn, tuple args)
