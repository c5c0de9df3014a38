# cython: binding=False
"""The compiled form of `buffers.py`."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport Py_TYPE
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memcpy

from pgas_transports cimport raw

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object)
    void *PyUnicode_DATA(object)

cdef extern from "copy.h":
    void pgas_copy(char *, const char *, size_t)

cdef extern from *:
    uint64_t atomic_load "__atomic_load_n"(uint64_t *, int)
    void atomic_store "__atomic_store_n"(uint64_t *, uint64_t, int)
    int ACQUIRE "__ATOMIC_ACQUIRE", RELEASE "__ATOMIC_RELEASE"

cnp.import_array()


@cython.final
@cython.freelist(4)
cdef class Writer:
    def __cinit__(self):
        self._data = self._small
        self._capacity = sizeof(self._small)

    def __dealloc__(self):
        if self._data != self._small:
            PyMem_Free(self._data)

    cdef inline char *_append(self, Py_ssize_t count) except NULL:
        if count > self._capacity - self._size:
            self._grow(count)
        self._size += count
        return self._data + self._size - count

    cdef int _grow(self, Py_ssize_t count) except -1:
        cdef Py_ssize_t capacity = 2 * self._capacity + count
        cdef char *data = <char *>PyMem_Malloc(capacity)
        if data == NULL:
            raise MemoryError
        memcpy(data, self._data, self._size)
        if self._data != self._small:
            PyMem_Free(self._data)
        self._data, self._capacity = data, capacity
        return 0

    cpdef Py_ssize_t size(self) noexcept:
        return self._size

    cpdef bytes take(self):
        data = PyBytes_FromStringAndSize(self._data, self._size)
        self._size = 0
        return data

    cpdef int byte(self, unsigned char value) except -1:
        self._append(1)[0] = value
        return 0

    cpdef int replace(self, Py_ssize_t position, unsigned char value) except -1:
        if not 0 <= position < self._size:
            raise IndexError(f"byte {position} has not been written")
        self._data[position] = value
        return 0

    cpdef int integer(self, long long value) except -1:
        cdef unsigned long long bits = <unsigned long long>value << 1
        if value < 0:
            bits = ~bits
        while bits > 127:
            self._append(1)[0] = bits & 127 | 128
            bits >>= 7
        self._append(1)[0] = bits
        return 0

    cpdef int real(self, double value) except -1:
        memcpy(self._append(8), &value, 8)
        return 0

    cpdef int extend(self, data) except -1:
        cdef raw.Block block
        owner = raw.pin(data, &block, False)
        memcpy(self._append(block.size), block.data, block.size)
        return 0

    cpdef int blob(self, data) except -1:
        self.integer(len(data))
        return self.extend(data)

    cpdef int text(self, str value) except -1:
        cdef Py_ssize_t length = len(value)
        if not PyUnicode_IS_ASCII(value):
            return self.blob(value.encode("utf-8", "surrogatepass"))
        self.integer(length)
        memcpy(self._append(length), PyUnicode_DATA(value), length)
        return 0

    cpdef int scalar(self, value, dtype) except -1:
        cdef long double[2] number
        cdef Py_ssize_t size = raw.itemsize(dtype)
        if not (raw.is_number(dtype) and Py_TYPE(value) == (<cnp.dtype>dtype).typeobj):
            raise TypeError(f"{value!r} is not a number of type {dtype}")
        cnp.PyArray_ScalarAsCtype(value, number)
        memcpy(self._append(size), number, size)
        return 0

    cpdef int items(self, array) except -1:
        return self.extend(array if raw.is_dense(array) else raw.joined(b"", array))


@cython.final
@cython.freelist(4)
@cython.no_gc
cdef class Reader:
    cpdef Py_ssize_t skip(self, Py_ssize_t count) except -1:
        if not 0 <= count <= self._end - self.position:
            raise EOFError("the data is cut short")
        self.position += count
        return self.position - count

    cpdef int byte(self) except -1:
        return <unsigned char>self._data[self.skip(1)]

    cpdef long long integer(self) except? -1:
        cdef unsigned long long bits = 0, byte
        cdef int shift
        for shift in range(0, 64, 7):
            byte = self.byte()
            bits |= (byte & 127) << shift
            if byte < 128:
                return <long long>(~(bits >> 1) if bits & 1 else bits >> 1)
        raise EOFError("an integer has no end")

    cpdef Py_ssize_t count(self) except -1:
        cdef long long count = self.integer()
        if not 0 <= count <= self._end - self.position:
            raise EOFError("the data is cut short")
        return count

    cpdef double real(self) except? -1:
        cdef double value
        memcpy(&value, self._data + self.skip(8), 8)
        return value

    cpdef bytes blob(self):
        cdef Py_ssize_t count = self.count()
        return PyBytes_FromStringAndSize(self._data + self.skip(count), count)

    cpdef str text(self):
        cdef Py_ssize_t count = self.count()
        return PyUnicode_DecodeUTF8(self._data + self.skip(count), count, "surrogatepass")

    cpdef scalar(self, dtype):
        return raw.scalar_from(self._owner, self.skip(raw.itemsize(dtype)), dtype)

    cpdef array(self, tuple shape, dtype):
        array = raw.empty(shape, dtype)
        raw.fill(array, self._owner, self.skip(raw.nbytes(array)))
        return array


cdef class Pinned:
    def __cinit__(self, memory):
        self._owner = raw.pin(memory, &self._block, True)

    cdef inline uint64_t *_word(self, Py_ssize_t offset) except NULL:
        if not 0 <= offset <= self._block.size - 8 or <size_t>(self._block.data + offset) % 8:
            raise ValueError(f"there is no aligned word at offset {offset}")
        return <uint64_t *>(self._block.data + offset)

    cpdef uint64_t load_acquire(self, Py_ssize_t offset) except? 0xFFFFFFFFFFFFFFFF:
        return atomic_load(self._word(offset), ACQUIRE)

    cpdef int store_release(self, Py_ssize_t offset, uint64_t value) except -1:
        atomic_store(self._word(offset), value, RELEASE)
        return 0

    cpdef bytes read(self, Py_ssize_t offset, Py_ssize_t nbytes):
        cdef char *source = raw.locate(&self._block, offset, nbytes)
        data = PyBytes_FromStringAndSize(NULL, nbytes)
        pgas_copy(PyBytes_AS_STRING(data), source, nbytes)
        return data

    cpdef int write(self, Py_ssize_t offset, bytes data) except -1:
        pgas_copy(raw.locate(&self._block, offset, len(data)), PyBytes_AS_STRING(data), len(data))
        return 0


cpdef Writer writer():
    return Writer.__new__(Writer)


cpdef Reader reader(data, Py_ssize_t start, Py_ssize_t end):
    cdef raw.Block block
    cdef Reader made = Reader.__new__(Reader)
    made._owner = raw.pin(data, &block, False)
    if not 0 <= start <= end <= block.size:
        raise EOFError("the data is cut short")
    made._data, made.position, made._end = block.data, start, end
    return made


cpdef bint fits(value) except -1:
    cdef int overflow
    PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow
