/* RPCs of a function that has its number already, with plain arguments. See _comm/caller.py. */
#include "fastpath.h"

#include <marshal.h>

#define MOST_BYTES 8192 /* Of a batch; less than Python's limits, so that reaching them is its job. */

/* As `plain_size` in serialization.py. */
static Py_ssize_t plain_size(PyObject *const *values, Py_ssize_t count)
{
    Py_ssize_t size = 32;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *value = values[i];
        int huge = 0;
        if (PyLong_CheckExact(value))
            PyLong_AsLongLongAndOverflow(value, &huge);
        if (PyUnicode_CheckExact(value) || PyBytes_CheckExact(value)) {
            if (PyObject_Size(value) > 1024)
                return 0;
            size += 5 + PyObject_Size(value);
        } else if ((PyLong_CheckExact(value) && !huge) || PyFloat_CheckExact(value)
                   || value == Py_None || PyBool_Check(value)) {
            size += 9;
        } else {
            return 0;
        }
    }
    return size;
}

/* The (function, reply id, arguments) that stands for a call on the wire. */
static PyObject *new_entry(const Call *call, PyObject *number, PyObject *reply)
{
    PyObject *args = PyTuple_New(call->count - 2);
    if (args == NULL)
        return NULL;
    for (Py_ssize_t i = 2; i < call->count; i++)
        PyTuple_SET_ITEM(args, i - 2, Py_NewRef(call->args[i]));
    PyObject *entry = PyTuple_Pack(3, number, reply, args);
    Py_DECREF(args);
    return entry;
}

static bool count_call(const Call *call, PyObject *caller, PyObject *endpoint, Py_ssize_t cost)
{
    Py_SETREF(SLOT(SLOT(call->thread, ThreadState, current), Persona, _sent), Py_NewRef(Py_True));
    return add(&SLOT(caller, Caller, begun), 1) && add(&SLOT(endpoint, Endpoint, window), -cost);
}

/* Joins a batch that Python has begun, and will send. */
static PyObject *join_batch(
    const Call *call, PyObject *caller, PyObject *endpoint, PyObject *number, Py_ssize_t size)
{
    PyObject *batch = SLOT(endpoint, Endpoint, batch);
    if (PyList_GET_SIZE(batch) == 0 || NUMBER(endpoint, Endpoint, batch_bytes) + size > MOST_BYTES)
        return DECLINE;
    PyObject *no_reply = PyLong_FromLong(0), *entry = new_entry(call, number, no_reply);
    bool joined = entry && PyList_Append(batch, entry) == 0
        && add(&SLOT(endpoint, Endpoint, batch_bytes), size)
        && count_call(call, caller, endpoint, size);
    Py_DECREF(no_reply);
    Py_XDECREF(entry);
    return joined ? Py_NewRef(Py_None) : NULL;
}

/* A message of one call. Its details are the kind of message, and what one costs its receiver. */
static PyObject *new_message(const Call *call, PyObject *number, PyObject *reply)
{
    PyObject *entry = new_entry(call, number, reply);
    PyObject *calls = entry ? PyTuple_Pack(1, entry) : NULL;
    PyObject *payload = calls ? PyMarshal_WriteObjectToString(calls, 2) : NULL;
    PyObject *head = Py_NewRef(PyTuple_GET_ITEM(call->details, 0));
    PyBytes_ConcatAndDel(&head, payload);
    Py_XDECREF(entry);
    Py_XDECREF(calls);
    return head;
}

static PyObject *send_alone(
    const Call *call, PyObject *caller, PyObject *endpoint, PyObject *number, Py_ssize_t size)
{
    /* Strings may take four times their length, and the message has to fit in a head. */
    if (PyList_GET_SIZE(SLOT(endpoint, Endpoint, batch)) > 0 || size > MOST_BYTES / 4
        || PyLong_AsSsize_t(number) >= NUMBER(endpoint, Endpoint, defined))
        return DECLINE;
    size += PyLong_AsSsize_t(PyTuple_GET_ITEM(call->details, 1));
    PyObject *reply = PyObject_CallNoArgs(ENGINE(new_id));
    PyObject *future = reply ? pending_future(call->thread) : NULL;
    PyObject *head = future ? new_message(call, number, reply) : NULL;
    PyObject *send = Py_NewRef(SLOT(endpoint, Endpoint, send0));
    bool sent = head && succeeded(PyObject_CallOneArg(send, head))
        && PyDict_SetItem(SLOT(caller, Caller, awaited), reply, future) == 0
        && add(&SLOT(endpoint, Endpoint, messages_sent), 1)
        && add(&SLOT(endpoint, Endpoint, bytes_sent), PyBytes_GET_SIZE(head))
        && count_call(call, caller, endpoint, size);
    if (!sent)
        Py_CLEAR(future);
    Py_DECREF(send);
    Py_XDECREF(reply);
    Py_XDECREF(head);
    return future;
}

/* `rpc` has details, and `rpc_ff` has none. */
PyObject *attempt_rpc(const Call *call)
{
    if (call->count < 2 || call->keywords || !PyLong_CheckExact(call->args[0]))
        return DECLINE;
    PyObject *number = find_by_id(SLOT(job.caller, Caller, numbers), call->args[1]);
    PyObject *endpoint = PyDict_GetItem(ENGINE(endpoints), call->args[0]), *lock = ENGINE(lock);
    Py_ssize_t size = plain_size(call->args + 2, call->count - 2);
    if (!number || !endpoint || !size || !is_clear(endpoint)
        || NUMBER(endpoint, Endpoint, window) < 0 || !lock_try(lock))
        return DECLINE;
    PyObject *caller = Py_NewRef(job.caller); /* Through it, everything else stays alive. */
    PyObject *result = (PyTuple_GET_SIZE(call->details) ? send_alone : join_batch)(
        call, caller, endpoint, number, size);
    lock_release(lock);
    Py_DECREF(caller);
    return result;
}
