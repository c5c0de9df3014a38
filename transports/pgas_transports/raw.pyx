# cython: cdivision=True, binding=False
"""The primitives of raw.py, which documents them, in C. Three parts share one extension."""

cimport numpy as cnp
from cpython.buffer cimport PyBuffer_IsContiguous
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.memoryview cimport PyMemoryView_FromObject, PyMemoryView_GET_BUFFER
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.float cimport FLT_MAX
from libc.math cimport fabs, isfinite
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy

import numpy as np

cnp.import_array()

COMPILED = True
TYPES = tuple(map(np.dtype, ("int32", "uint32", "int64", "uint64", "float32", "float64")))

include "native/arrays.pxi"
include "native/copy.pxi"
include "native/atomics.pxi"
