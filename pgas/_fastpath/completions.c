/* The usual completions of an operation that finishes in its call. See _async/notifier.py. */
#include "fastpath.h"

/* Whether `cx`, which may be NULL, asks for at most a future, a promise and a remote call. */
bool read_completions(PyObject *cx, bool yields_value, Completions *asked)
{
    *asked = (Completions){.future = cx == NULL || cx == Py_None};
    if (asked->future)
        return true;
    if (!Py_IS_TYPE(cx, (PyTypeObject *)job.Completions))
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
                 && NUMBER(target, Promise, _dependencies) > 0)
            asked->promise = target;
        else
            return false;
    }
    return true;
}

/* Copies the remote call's arguments, which may raise, and may run any code. */
bool prepare_completions(Completions *asked)
{
    PyObject *args[] = {Py_NewRef(job.caller), names.as_rpc, PyTuple_GET_ITEM(asked->remote, 0),
                        PyTuple_GET_ITEM(asked->remote, 1)};
    asked->prepared = PyObject_VectorcallMethod(names.prepare, args, 4, NULL);
    Py_DECREF(args[0]);
    return asked->prepared != NULL;
}

static bool call_remote(PyObject *thread, PyObject *endpoint, PyObject *prepared)
{
    PyObject *caller = Py_NewRef(job.caller), *args = PyTuple_GET_ITEM(prepared, 1), *result = DECLINE;
    if (PyTuple_CheckExact(args))
        result = invoke(thread, &(Invocation){endpoint, PyTuple_GET_ITEM(prepared, 0),
                                              PySequence_Fast_ITEMS(args), PyTuple_GET_SIZE(args), ALONE});
    if (result == DECLINE && !PyErr_Occurred())
        result = PyObject_CallMethodObjArgs(caller, names.call, endpoint, prepared, Py_None, NULL);
    Py_DECREF(caller);
    return succeeded(result);
}

/* Returns what the operation's call returns. Takes over `value`. */
PyObject *notify(PyObject *thread, const Completions *asked, PyObject *endpoint, PyObject *value)
{
    PyObject *future_type = job.Future; /* It outlives the job. */
    bool notified = (!asked->remote || call_remote(thread, endpoint, asked->prepared))
        && (!asked->promise
            || succeeded(PyObject_CallMethodNoArgs(asked->promise, names._require_until_progress)));
    if (notified && asked->future)
        return deferred_future(thread, future_type, value);
    Py_DECREF(value);
    return notified ? Py_NewRef(Py_None) : NULL;
}
