/* Passes of progress. See _async/passes.py, and `Engine.poll`.
 *
 * trio decides whether Ctrl-C may interrupt by looking at Python frames, which these functions
 * lack. So each is entered through a Python function, its one detail, that has the right mark.
 */
#include "fastpath.h"

/* Each function that returns an int gives 1 for yes, 0 for no, and -1 with an exception. */

static PyObject *through_frame(
    const Call *call, PyMethodDef *body, PyObject **made, PyObject *argument)
{
    if (*made == NULL && (*made = PyCFunction_New(body, NULL)) == NULL)
        return NULL;
    PyObject *args[] = {*made, argument};
    return PyObject_Vectorcall(DETAIL(call, 0), args, 2, NULL);
}

/* Whether a flag has been raised, or the alarm is due. */
static bool needs_attention(PyObject *engine)
{
    PyObject *flags = SLOT(engine, Engine, flags);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(flags); i++) {
        PyObject **flag = PySequence_Fast_ITEMS(PyList_GET_ITEM(flags, i));
        _Atomic uint64_t *word = PyMemoryView_GET_BUFFER(flag[0])->buf;
        if (atomic_load_explicit(word, memory_order_relaxed) >= (uint64_t)as_number(flag[1]))
            return true;
    }
    double alarm_at = PyFloat_AS_DOUBLE(SLOT(engine, Engine, _alarm_at));
    return alarm_at != INFINITY && monotonic() >= alarm_at;
}

static int do_chores(PyObject *engine)
{
    if (PyList_GET_SIZE(SLOT(engine, Engine, _chores)) == 0)
        return 0;
    PyObject *none = PyList_New(0); /* First, because it may set off the collector. */
    if (none == NULL)
        return -1;
    PyObject *chores = SLOT(engine, Engine, _chores);
    SLOT(engine, Engine, _chores) = none;
    bool done = true;
    for (Py_ssize_t i = 0; done && i < PyList_GET_SIZE(chores); i++)
        done = succeeded(PyObject_CallNoArgs(PyList_GET_ITEM(chores, i)));
    Py_DECREF(chores);
    return done ? 1 : -1;
}

/* What `Engine.poll` does under the lock. */
static PyObject *poll_engine(PyObject *Py_UNUSED(self), PyObject *engine)
{
    PyObject *polls = Py_NewRef(SLOT(engine, Engine, polls));
    int moved = 0;
    for (Py_ssize_t i = 0; moved >= 0 && i < PyTuple_GET_SIZE(polls); i++)
        moved |= truth(PyObject_CallNoArgs(PyTuple_GET_ITEM(polls, i)));
    Py_DECREF(polls);
    if (moved >= 0)
        moved |= needs_attention(engine) ? truth(PyObject_CallMethodNoArgs(engine, names.attend))
                                         : do_chores(engine);
    if (moved < 0) {
        PyObject *error = catch_exception();
        moved = error ? truth(PyObject_CallMethodOneArg(engine, names.broke, error)) : -1;
        Py_XDECREF(error);
    }
    if (moved > 0 && PyList_GET_SIZE(SLOT(engine, Engine, _unwoken)) > 0)
        moved |= truth(PyObject_CallMethodNoArgs(engine, names.wake_sleepers));
    return moved < 0 ? NULL : PyBool_FromLong(moved);
}

PyObject *attempt_poll(const Call *call)
{
    static PyMethodDef body = {"poll", poll_engine, METH_O, NULL};
    static PyObject *made;
    PyObject *runtime = library.runtime, *lock = ENGINE(call, lock);
    if (call->count != 1 || call->args[0] != call->job->engine || !lock_try(lock))
        return DECLINE;
    PyObject *moved = through_frame(call, &body, &made, call->args[0]);
    lock_release(lock);
    if (moved && SLOT(runtime, Runtime, failure) != Py_None)
        Py_SETREF(moved, PyObject_CallMethodNoArgs(runtime, names.poll));
    return moved;
}

static PyObject *run_items(PyObject *Py_UNUSED(self), PyObject *queue)
{
    for (Py_ssize_t left = PyObject_Size(queue); left > 0; left--) {
        PyObject *item = PyObject_CallMethodNoArgs(queue, names.popleft);
        if (item == NULL)
            return NULL;
        PyObject *function = PyTuple_GET_ITEM(item, 0), *argument = PyTuple_GET_ITEM(item, 1);
        bool ran = succeeded(PyObject_CallOneArg(function, argument));
        Py_DECREF(item);
        if (!ran)
            return NULL;
    }
    Py_RETURN_NONE;
}

/* `run_queue(thread, persona)`, for the current persona. */
PyObject *attempt_run_queue(const Call *call)
{
    static PyMethodDef body = {"run_items", run_items, METH_O, NULL};
    static PyObject *made;
    PyObject *thread = call->thread, *persona = SLOT(thread, ThreadState, current);
    if (call->count != 2 || call->args[0] != thread || call->args[1] != persona)
        return DECLINE;
    Py_SETREF(SLOT(thread, ThreadState, in_callback), Py_NewRef(Py_True));
    PyObject *result = through_frame(call, &body, &made, SLOT(persona, Persona, _queue));
    Py_SETREF(SLOT(thread, ThreadState, in_callback), Py_NewRef(Py_False));
    if (result == NULL) {
        PyObject *error = take_exception();
        if (succeeded(PyObject_CallMethodOneArg(library.runtime, names.fail, error)))
            PyErr_Restore(
                Py_NewRef(Py_TYPE(error)), Py_NewRef(error), PyException_GetTraceback(error));
        Py_DECREF(error);
    }
    return result;
}

/* Whether a poll of the network would certainly do nothing. */
static int is_idle(PyObject *engine)
{
    if (SLOT(library.runtime, Runtime, poller) != engine
        || SLOT(library.runtime, Runtime, failure) != Py_None || needs_attention(engine)
        || PyList_GET_SIZE(SLOT(engine, Engine, _chores)) > 0)
        return 0;
    PyObject *idlers = Py_NewRef(SLOT(engine, Engine, idlers));
    int idle = 1;
    for (Py_ssize_t i = 0; idle > 0 && i < PyTuple_GET_SIZE(idlers); i++)
        idle = truth(PyObject_CallNoArgs(PyTuple_GET_ITEM(idlers, i)));
    Py_DECREF(idlers);
    return idle;
}

int user_pass(const Call *call)
{
    int idle = is_idle(call->job->engine), moved = idle < 0 ? -1 : 0;
    if (idle == 0) {
        PyObject *poll = Py_NewRef(SLOT(library.runtime, Runtime, poll));
        moved = truth(PyObject_CallNoArgs(poll));
        Py_DECREF(poll);
    }
    PyObject *personas = Py_NewRef(SLOT(call->thread, ThreadState, personas));
    for (Py_ssize_t i = 0; moved >= 0 && i < PyTuple_GET_SIZE(personas); i++) {
        PyObject *persona = PyTuple_GET_ITEM(personas, i), *args[] = {call->thread, persona};
        if (!add(&SLOT(persona, Persona, _tick), 1))
            moved = -1;
        else if (PyObject_Size(SLOT(persona, Persona, _queue)) > 0)
            moved = succeeded(PyObject_Vectorcall(library.run_queue, args, 2, NULL)) ? 1 : -1;
    }
    Py_DECREF(personas);
    return moved;
}
