"""The compiled form of `threads.py`."""

import threading

from cpython.contextvars cimport PyContext_Copy, PyContext_Enter, PyContext_Exit
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyTypeObject
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
)
from posix.time cimport CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, clock_gettime, timespec

cdef extern from "Python.h":
    ctypedef struct PyThreadState:
        uint64_t id
    PyThreadState *PyThreadState_Get()

cdef extern from *:
    """
    /* Cython's own iterators end by raising, with a traceback, which costs more than a put. */
    typedef struct { PyObject_HEAD PyObject *value; } Returning;

    static PySendResult returning_send(PyObject *self, PyObject *sent, PyObject **result) {
        *result = Py_NewRef(((Returning *)self)->value);
        return PYGEN_RETURN;
    }

    static PyObject *returning_next(PyObject *self) {
        PyObject *value = ((Returning *)self)->value;
        /* Made here, because a value that is a tuple would be taken for its arguments. */
        PyObject *stop = value == Py_None ? NULL : PyObject_CallOneArg(PyExc_StopIteration, value);
        if (stop)
            PyErr_SetObject(PyExc_StopIteration, stop);
        Py_XDECREF(stop);
        return NULL;
    }

    static void returning_dealloc(PyObject *self) {
        Py_DECREF(((Returning *)self)->value);
        PyObject_Free(self);
    }

    static PyTypeObject ReturningType = {
        PyVarObject_HEAD_INIT(NULL, 0)
        .tp_name = "pgas._raw.threads.Returning",
        .tp_basicsize = sizeof(Returning),
        .tp_dealloc = returning_dealloc,
        .tp_iter = PyObject_SelfIter,
        .tp_iternext = returning_next,
        .tp_as_async = &(PyAsyncMethods){.am_send = returning_send},
    };

    static PyObject *returning_new(PyObject *value) {
        Returning *made = PyObject_New(Returning, &ReturningType);
        if (made)
            made->value = Py_NewRef(value);
        return (PyObject *)made;
    }
    """
    PyTypeObject ReturningType
    int PyType_Ready(PyTypeObject *kind) except -1
    object returning_new(object value)

PyType_Ready(&ReturningType)


cdef inline double _read(int clock) noexcept:
    cdef timespec time
    clock_gettime(clock, &time)
    return time.tv_sec + time.tv_nsec * 1e-9


cpdef double now() noexcept:
    return _read(CLOCK_MONOTONIC)


cpdef double coarse_now() noexcept:
    return _read(CLOCK_MONOTONIC_COARSE)


cpdef run_signal_handlers():
    PyErr_CheckSignals()


cpdef run_in_copy(context, fn, args):
    if context is None:
        return fn(*args)
    copy = PyContext_Copy(context)
    PyContext_Enter(copy)
    try:
        return fn(*args)
    finally:
        PyContext_Exit(copy)


cpdef returning(value):
    return returning_new(value)


cdef class Lock:
    """The GIL guards its state, so taking a free one is two stores."""

    def __cinit__(self):
        self._handover = PyThread_allocate_lock()
        if not self._handover:
            raise MemoryError
        PyThread_acquire_lock(self._handover, WAIT_LOCK)

    def __dealloc__(self):
        if self._handover:
            PyThread_free_lock(self._handover)

    cpdef void acquire(self) noexcept:
        cdef void *me = PyThreadState_Get()
        if not self._depth or self._owner == me:
            self._depth += 1
        else:
            self._waiters += 1
            with nogil:
                PyThread_acquire_lock(self._handover, WAIT_LOCK)
        self._owner = me

    cpdef void release(self) noexcept:
        if self._depth > 1 or not self._waiters:
            self._depth -= 1
            return
        # A thread that polls may give up the GIL only while it holds this lock, so a waiter would
        # never find the lock free. It is handed over instead.
        self._waiters -= 1
        self._owner = NULL
        PyThread_release_lock(self._handover)

    cpdef bint held(self) noexcept:
        return self._depth and self._owner == PyThreadState_Get()

    def __enter__(self):
        self.acquire()

    def __exit__(self, kind, error, traceback):
        self.release()


cdef class PerThread:
    """It remembers the latest thread's value, by an id that is never reused."""

    def __cinit__(self, factory):
        self._factory = factory
        self._values = threading.local()

    cpdef get(self):
        cdef uint64_t thread = PyThreadState_Get().id
        if thread != self._latest_thread:
            if not hasattr(self._values, "value"):
                self._values.value = self._factory()
            # Both change before the last thread's value can be finalised, which may run anything.
            replaced, value = self._latest, self._values.value
            self._latest, self._latest_thread = value, thread
            return value
        return self._latest
