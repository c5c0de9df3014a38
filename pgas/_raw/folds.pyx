# cython: cdivision=True, binding=False
"""The compiled form of `folds.py`. It calls the ufunc's own inner loop."""

cimport numpy as cnp
from libc.string cimport memmove

from pgas_transports.raw cimport Block, pin

import numpy as np

cnp.import_array()

ctypedef void (*Loop)(char **, cnp.npy_intp *, cnp.npy_intp *, void *) noexcept nogil

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct Loops "PyUFuncObject":
        int ntypes
        const char *types
        void **functions
        void **data


cdef class Fold:
    def __init__(self, ufunc, dtype):
        if not (isinstance(ufunc, np.ufunc) and (ufunc.nin, ufunc.nout) == (2, 1)):
            raise TypeError(f"a fold needs a binary ufunc, not {ufunc!r}")
        cdef Loops *loops = <Loops *><void *>ufunc
        cdef int i, number = dtype.num
        self._ufunc, self._itemsize, self._alignment = ufunc, dtype.itemsize, dtype.alignment

        @np.errstate(all="ignore")
        def fallback(first, second, out):
            result = np.frombuffer(out, dtype)
            ufunc(np.frombuffer(first, dtype), np.frombuffer(second, dtype), out=result)

        self._fallback = fallback
        for i in range(loops.ntypes if dtype.kind in "biufc" else 0):
            if loops.types[3 * i] == loops.types[3 * i + 1] == loops.types[3 * i + 2] == number:
                self._loop = <void *>loops.functions[i]
                self._data = <void *>loops.data[i] if loops.data else NULL
                break

    cpdef into(self, out, parts):
        cdef Block result, first, second
        cdef char *arguments[3]
        cdef cnp.npy_intp steps[3]
        cdef cnp.npy_intp count
        cdef Py_ssize_t i
        out, total = pin(out, &result, True), pin(parts[0], &first, False)
        if first.size != result.size:
            raise ValueError(f"cannot fold {first.size} bytes into {result.size}")
        if len(parts) == 1:
            memmove(result.data, first.data, result.size)
        steps[0] = steps[1] = steps[2] = self._itemsize
        for i in range(1, len(parts)):
            part = pin(parts[i], &second, False)
            if second.size != result.size:
                raise ValueError(f"cannot fold {second.size} bytes into {result.size}")
            count = result.size // self._itemsize
            arguments[0], arguments[1], arguments[2] = first.data, second.data, result.data
            if not self._loop or (
                <size_t>first.data | <size_t>second.data | <size_t>result.data
            ) & (self._alignment - 1):
                self._fallback(total, part, out)
            elif count:
                (<Loop>self._loop)(arguments, &count, steps, self._data)
            total, first = out, result
