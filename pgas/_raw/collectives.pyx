# cython: cdivision=True, binding=False
"""The compiled form of `collectives.py`. A fold calls the ufunc's own inner loop."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from libc.string cimport memcpy, memmove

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

cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    ctypedef struct PyThreadState:
        PyObject *context
    PyThreadState *PyThreadState_Get()
    PyFrameObject *PyEval_GetFrame()
    object code_of "(PyObject *)PyFrame_GetCode"(PyFrameObject *frame)
    int PyFrame_GetLasti(PyFrameObject *frame)

cdef extern from "endian.h":
    uint64_t le64toh(uint64_t)
    uint64_t htole64(uint64_t)

cdef extern from "copy.h":
    void pgas_copy(char *, const char *, size_t)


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


cpdef uint64_t word_at(bytes data, Py_ssize_t offset) except? 0xFFFFFFFFFFFFFFFF:
    cdef uint64_t word
    if not 0 <= offset <= len(data) - 8:
        raise EOFError("the data is cut short")
    memcpy(&word, PyBytes_AS_STRING(data) + offset, 8)
    return le64toh(word)


cpdef bytes with_word(bytes head, Py_ssize_t offset, uint64_t word, bytes tail):
    word_at(head, offset)
    whole = PyBytes_FromStringAndSize(NULL, len(head) + len(tail))
    word = htole64(word)
    memcpy(PyBytes_AS_STRING(whole), PyBytes_AS_STRING(head), len(head))
    memcpy(PyBytes_AS_STRING(whole) + offset, &word, 8)
    pgas_copy(PyBytes_AS_STRING(whole) + len(head), PyBytes_AS_STRING(tail), len(tail))
    return whole


cpdef tuple running_code():
    cdef PyFrameObject *frame = PyEval_GetFrame()
    return (code_of(frame), PyFrame_GetLasti(frame)) if frame else None


cpdef running_context():
    cdef PyObject *context = PyThreadState_Get().context
    return <object>context if context else None
