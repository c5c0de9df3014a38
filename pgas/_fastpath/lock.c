/* A re-entrant lock whose state the GIL guards, so that taking a free one is two stores. */
#include "fastpath.h"

#include <semaphore.h>

typedef struct {
    PyObject_HEAD
    PyThreadState *owner; /* NULL while it is being handed over. */
    Py_ssize_t depth, waiters;
    sem_t handed_over;
} Lock;

bool lock_try(PyObject *lock)
{
    Lock *self = (Lock *)lock;
    PyThreadState *me = PyThreadState_Get();
    if (self->depth > 0 && self->owner != me)
        return false;
    self->owner = me;
    self->depth++;
    return true;
}

/* A thread that polls gives up the GIL only while it holds this lock, so a waiter would never
 * find the lock free. It is handed over instead. */
void lock_release(PyObject *lock)
{
    Lock *self = (Lock *)lock;
    if (self->depth > 1 || self->waiters == 0) {
        self->depth--;
        return;
    }
    self->waiters--;
    self->owner = NULL;
    sem_post(&self->handed_over);
}

static PyObject *Lock_enter(Lock *self, PyObject *Py_UNUSED(ignored))
{
    if (!lock_try((PyObject *)self)) {
        self->waiters++;
        Py_BEGIN_ALLOW_THREADS
        while (sem_wait(&self->handed_over) < 0) {} /* A signal's handler runs afterwards. */
        Py_END_ALLOW_THREADS
        self->owner = PyThreadState_Get();
    }
    Py_RETURN_NONE;
}

static PyObject *Lock_exit(
    PyObject *self, PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count))
{
    lock_release(self);
    Py_RETURN_NONE;
}

static PyObject *Lock_new(PyTypeObject *type, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(kw))
{
    Lock *self = (Lock *)type->tp_alloc(type, 0);
    if (self)
        sem_init(&self->handed_over, 0, 0);
    return (PyObject *)self;
}

PyTypeObject LockType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pgas._fastpath._native.Lock",
    .tp_basicsize = sizeof(Lock),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Lock_new,
    .tp_methods = (PyMethodDef[]){
        {"__enter__", (PyCFunction)Lock_enter, METH_NOARGS, NULL},
        {"__exit__", (PyCFunction)(void (*)(void))Lock_exit, METH_FASTCALL, NULL},
        {NULL},
    },
};
