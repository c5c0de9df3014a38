/* Futures, spinning, and the start of an `await`. See _async/waiting.py. */
#include "fastpath.h"

#include <sched.h>
#include <time.h>

double monotonic(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static bool is_crowded(void)
{
    return SLOT(library.runtime, Runtime, crowded) == Py_True;
}

void yield_if_crowded(void)
{
    if (is_crowded())
        sched_yield();
}

/* Until when a collective's call waits for other members. Crowded ones take turns at a core. */
double meeting_deadline(void)
{
    return monotonic() + PyFloat_AS_DOUBLE(is_crowded() ? library.PATIENCE : library.SPIN);
}

/* Takes over the references to `due` and `value`, either of which may have failed to be made. */
static PyObject *new_future(PyObject *thread, PyObject *type, PyObject *due, PyObject *value)
{
    PyObject *future = due && value ? PyType_GenericAlloc((PyTypeObject *)type, 0) : NULL;
    if (future == NULL) {
        Py_XDECREF(due);
        Py_XDECREF(value);
        return NULL;
    }
    SLOT(future, Future, _persona) = Py_NewRef(SLOT(thread, ThreadState, current));
    SLOT(future, Future, _due) = due;
    SLOT(future, Future, _value) = value;
    SLOT(future, Future, _failure) = Py_NewRef(Py_None);
    SLOT(future, Future, _callbacks) = Py_NewRef(Py_None);
    return future;
}

PyObject *pending_future(PyObject *thread)
{
    return new_future(thread, library.Future, Py_NewRef(library.NEVER), Py_NewRef(Py_None));
}

PyObject *next_pass(PyObject *persona)
{
    return PyLong_FromSsize_t(NUMBER(persona, Persona, _tick) + 1);
}

/* Whether other tasks of the thread wait while its pump sleeps, and so would miss that pass. */
bool owes_wake_up(PyObject *thread)
{
    return PyList_GET_SIZE(SLOT(thread, ThreadState, sleepers)) > 0
        && NUMBER(thread, ThreadState, listeners) > 0;
}

/* A future of `value`, which it takes over, that the persona's next pass makes ready. */
PyObject *deferred_future(PyObject *thread, PyObject *type, PyObject *value)
{
    PyObject *due = value ? next_pass(SLOT(thread, ThreadState, current)) : NULL;
    PyObject *future = new_future(thread, type, due, value);
    if (future && owes_wake_up(thread) && !succeeded(PyObject_CallMethodNoArgs(thread, names.wake)))
        Py_CLEAR(future);
    return future;
}

static int is_ready(PyObject *future)
{
    return NUMBER(SLOT(future, Future, _persona), Persona, _tick) >= NUMBER(future, Future, _due);
}

static int is_true_when_called(PyObject *function)
{
    return truth(PyObject_CallNoArgs(function));
}

static int spin(const Call *call, int (*done)(PyObject *), PyObject *subject, double seconds)
{
    double now = monotonic(), deadline = now + seconds;
    double latest = now + PyFloat_AS_DOUBLE(library.LONGEST_SPIN);
    for (int moved = 0;;) {
        int found = user_pass(call);
        if (found == 0)
            yield_if_crowded();
        int over = found < 0 ? -1 : done(subject);
        moved |= found;
        if (over || PyFloat_AsDouble(SLOT(call->thread, ThreadState, next_turn)) == 0)
            return over < 0 ? -1 : moved;
        now = monotonic();
        if (found)
            deadline = Py_MAX(deadline, Py_MIN(now + seconds, latest));
        if (now >= deadline)
            return moved;
    }
}

PyObject *attempt_spin(const Call *call)
{
    if (call->count != 3 || call->args[0] != call->thread || !PyFloat_CheckExact(call->args[2]))
        return DECLINE;
    int moved = spin(call, is_true_when_called, call->args[1], PyFloat_AS_DOUBLE(call->args[2]));
    return moved < 0 ? NULL : PyBool_FromLong(moved);
}

/* The iterator of an `await` that is over before it begins. */
typedef struct {
    PyObject_HEAD
    PyObject *value;
} Ready;

/* It may decline after making passes, which an `await` is free to make any number of. */
PyObject *attempt_await(const Call *call)
{
    PyObject *thread = call->thread, *future = call->count == 1 ? call->args[0] : Py_None;
    if (!PyObject_TypeCheck(future, (PyTypeObject *)library.Future)
        || !IS(SLOT(future, Future, _persona), Persona) /* Not so in `Future(value)`. */
        || SLOT(thread, ThreadState, in_callback) != Py_False)
        return DECLINE;
    if (user_pass(call) < 0)
        return NULL;
    if (!is_ready(future)) {
        if (SLOT(thread, ThreadState, spun_in_vain) != Py_False)
            return DECLINE;
        if (spin(call, is_ready, future, PyFloat_AS_DOUBLE(library.SPIN)) < 0)
            return NULL;
        if (!is_ready(future)) {
            Py_SETREF(SLOT(thread, ThreadState, spun_in_vain), Py_NewRef(Py_True));
            return DECLINE;
        }
    }
    if (SLOT(future, Future, _failure) != Py_None
        || monotonic() >= PyFloat_AsDouble(SLOT(thread, ThreadState, next_turn)))
        return DECLINE;
    Ready *ready = PyObject_New(Ready, &ReadyType);
    if (ready)
        ready->value = Py_NewRef(SLOT(future, Future, _value));
    return (PyObject *)ready;
}

static PySendResult Ready_send(Ready *self, PyObject *Py_UNUSED(sent), PyObject **result)
{
    *result = Py_NewRef(self->value);
    return PYGEN_RETURN;
}

static PyObject *Ready_next(Ready *self)
{
    if (self->value == Py_None)
        return NULL;
    /* Made here, because a value that is a tuple would be taken for the exception's arguments. */
    PyObject *stop = PyObject_CallOneArg(PyExc_StopIteration, self->value);
    if (stop)
        PyErr_SetObject(PyExc_StopIteration, stop);
    Py_XDECREF(stop);
    return NULL;
}

static void Ready_dealloc(Ready *self)
{
    Py_DECREF(self->value);
    PyObject_Free(self);
}

PyTypeObject ReadyType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pgas._fastpath._native.Ready",
    .tp_basicsize = sizeof(Ready),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)Ready_dealloc,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)Ready_next,
    .tp_as_async = &(PyAsyncMethods){.am_send = (sendfunc)Ready_send},
};
