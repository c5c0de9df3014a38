/* The usual completions of an operation that finishes in its call. See _async/notifier.py. */
#include "fastpath.h"

/* Whether `cx`, which may be NULL, asks for at most a future, a promise and a remote call. */
bool read_completions(PyObject *cx, bool yields_value, Completions *asked)
{
    *asked = (Completions){.future = cx == NULL || cx == Py_None};
    if (asked->future)
        return true;
    if (!IS(cx, Completions))
        return false;
    PyObject *requests = SLOT(cx, Completions, _requests);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(requests); i++) {
        PyObject **request = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(requests, i));
        PyObject *means = request[1], *target = request[3];
        bool deferred_operation = request[0] == names.operation && request[2] == Py_False;
        if (means == names.rpc && !asked->remote)
            asked->remote = target;
        else if (deferred_operation && means == names.future && !asked->future)
            asked->future = true;
        else if (deferred_operation && means == names.promise && !asked->promise && !yields_value
                 && PyObject_IsTrue(SLOT(target, Promise, _dependencies)))
            asked->promise = target;
        else
            return false;
    }
    return true;
}

/* Copies the remote call's arguments, which may raise, and may run any code. */
bool prepare_completions(const Call *call, Completions *asked)
{
    PyObject *args[] = {call->job->caller, names.as_rpc, PyTuple_GET_ITEM(asked->remote, 0),
                        PyTuple_GET_ITEM(asked->remote, 1)};
    asked->prepared = PyObject_VectorcallMethod(names.prepare, args, 4, NULL);
    return asked->prepared != NULL;
}

static bool call_remote(const Call *call, PyObject *endpoint, PyObject *prepared)
{
    PyObject *number = PyTuple_GET_ITEM(prepared, 0), *args = PyTuple_GET_ITEM(prepared, 1);
    PyObject *result = DECLINE;
    if (PyTuple_CheckExact(args)) {
        Invocation rpc = {endpoint, number, PySequence_Fast_ITEMS(args), Py_SIZE(args), ALONE};
        result = invoke(call, &rpc);
    }
    if (result == DECLINE && !PyErr_Occurred())
        result = PyObject_CallMethodObjArgs(
            call->job->caller, names.call, endpoint, prepared, Py_None, NULL);
    return succeeded(result);
}

/* Returns what the operation's call returns. Takes over `value`. */
PyObject *notify(const Call *call, const Completions *asked, PyObject *endpoint, PyObject *value)
{
    PyObject *promise = asked->promise;
    bool notified = !asked->remote || call_remote(call, endpoint, asked->prepared);
    if (notified && promise)
        notified = succeeded(PyObject_CallMethodNoArgs(promise, names._require_until_progress));
    if (notified && asked->future)
        return deferred_future(call->thread, library.Future, value);
    Py_DECREF(value);
    return notified ? Py_NewRef(Py_None) : NULL;
}
