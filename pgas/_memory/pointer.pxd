cimport cython

from pgas_transports cimport raw
from pgas_transports.copy_engine cimport scattered
from pgas_transports.copy_engine.layout cimport Layout, Span, Strided

from . cimport selection
from .region cimport Region

cdef object _NOTHING


cdef class _Global:
    cdef readonly Region _region
    cdef readonly object _dtype
    cdef readonly tuple _allocation
    cdef readonly Py_ssize_t _offset


cdef class GlobalPtr(_Global):
    cdef readonly Py_ssize_t _count
    cdef bint _from_index

    @cython.locals(moved=GlobalPtr)
    cdef GlobalPtr _moved(self, Py_ssize_t k)


cdef class GlobalView(_Global):
    cdef readonly tuple _shape, _strides
    cdef readonly Py_ssize_t _size
    cdef readonly bint _contiguous
    cdef readonly Layout _known_layout

    cpdef Layout _get_layout(self)
    cdef tuple _sliced(self, use)


@cython.locals(pointer=GlobalPtr, end=Py_ssize_t)
cpdef GlobalPtr make_pointer(Region region, Py_ssize_t offset, dtype, tuple allocation)

@cython.locals(view=GlobalView, axis=Py_ssize_t, length=Py_ssize_t, stride=Py_ssize_t, itemsize=Py_ssize_t)
cpdef GlobalView make_view(_Global base, Py_ssize_t offset, tuple shape, tuple strides, Layout layout)

@cython.locals(
    element=GlobalPtr, layout=Layout, itemsize=Py_ssize_t, start=Py_ssize_t, count=Py_ssize_t, step=Py_ssize_t
)
cdef _select_elements(GlobalPtr p, key)
cdef bint _names_fields(_Global base, key) except -1
cdef bint _holds(tuple shape, size) except -1
@cython.locals(element=GlobalPtr)
cdef _select(_Global base, tuple shape, tuple strides, key)
@cython.locals(shape=tuple)
cdef GlobalView _reshape(_Global base, Py_ssize_t size, tuple request)
@cython.locals(strides=tuple, axis=Py_ssize_t, length=Py_ssize_t)
cdef tuple _c_strides(tuple shape, Py_ssize_t stride)
cdef tuple _address(GlobalPtr pointer)
cdef _memory(Region region)
cdef GlobalView _field(_Global base, tuple shape, tuple strides, name)
