/* Making RPCs with plain arguments, and receiving plain results. See _comm/caller.py. */
#include "fastpath.h"

/* As `Endpoint.send`, of the bytes from `start` to the cursor. Needs the lock. */
bool send_head(PyObject *endpoint, const char *start, const Cursor *written)
{
    PyObject *head = PyBytes_FromStringAndSize(start, written->at - start);
    PyObject *send = Py_NewRef(SLOT(endpoint, Endpoint, send0));
    bool sent = head && succeeded(PyObject_CallOneArg(send, head))
        && add(&SLOT(endpoint, Endpoint, messages_sent), 1)
        && add(&SLOT(endpoint, Endpoint, bytes_sent), written->at - start);
    Py_DECREF(send);
    Py_XDECREF(head);
    return sent;
}

/* The (function, reply id, arguments) that stands for a call on the wire. */
static bool write_call(Cursor *to, const Invocation *call, PyObject *reply)
{
    bool written = write_counted(to, '(', 3) && write_plain(to, call->number)
        && (reply ? write_plain(to, reply) : write_counted(to, 'i', 0))
        && write_counted(to, '(', (int32_t)call->count);
    for (Py_ssize_t i = 0; written && i < call->count; i++)
        written = write_plain(to, call->args[i]);
    return written;
}

static bool count_call(PyObject *thread, PyObject *caller, PyObject *endpoint, Py_ssize_t cost)
{
    Py_SETREF(SLOT(SLOT(thread, ThreadState, current), Persona, _sent), Py_NewRef(Py_True));
    return add(&SLOT(caller, Caller, begun), 1) && add(&SLOT(endpoint, Endpoint, window), -cost);
}

/* Joins a batch that Python has begun, and will send. */
static PyObject *join_batch(PyObject *thread, PyObject *caller, const Invocation *call)
{
    PyObject *endpoint = call->endpoint, *batch = SLOT(endpoint, Endpoint, batch);
    char buffer[MOST_PLAIN];
    Cursor to = {buffer, buffer + sizeof buffer};
    Py_ssize_t before = PyByteArray_GET_SIZE(batch);
    if (before == 0 || before > as_number(job.BATCH_BYTES) || !write_call(&to, call, NULL))
        return DECLINE;
    if (PyByteArray_Resize(batch, before + (to.at - buffer)) < 0)
        return NULL;
    memcpy(PyByteArray_AS_STRING(batch) + before, buffer, to.at - buffer);
    bool counted = add(&SLOT(endpoint, Endpoint, batched), 1)
        && count_call(thread, caller, endpoint, to.at - buffer);
    return counted ? Py_NewRef(Py_None) : NULL;
}

static PyObject *send_alone(PyObject *thread, PyObject *caller, const Invocation *call)
{
    PyObject *endpoint = call->endpoint, *reply = NULL, *result = DECLINE;
    if (PyByteArray_GET_SIZE(SLOT(endpoint, Endpoint, batch)) > 0
        || as_number(call->number) >= NUMBER(endpoint, Endpoint, defined)
        || (call->how == AWAITED && !(reply = PyObject_CallNoArgs(ENGINE(new_id)))))
        return DECLINE;
    char buffer[MOST_PLAIN];
    buffer[0] = (char)as_number(job.CALLS);
    Cursor to = {buffer + 1, buffer + sizeof buffer};
    Py_ssize_t cost = as_number(job.MESSAGE_COST);
    PyObject *future_type = job.Future, *never = job.NEVER; /* These outlive the job. */
    /* The books are kept while the message travels. The lock holds the reply back till then. */
    if (write_counted(&to, '[', 1) && write_call(&to, call, reply) && send_head(endpoint, buffer, &to)
        && count_call(thread, caller, endpoint, cost + (to.at - buffer)))
        result = reply ? new_future(thread, future_type, Py_NewRef(never), Py_NewRef(Py_None))
                       : Py_NewRef(Py_None);
    if (result && reply && PyDict_SetItem(SLOT(caller, Caller, awaited), reply, result) < 0)
        Py_CLEAR(result);
    Py_XDECREF(reply);
    return result;
}

/* As `Caller.call`, for a function that has its number. Returns the future, or None. */
PyObject *invoke(PyObject *thread, const Invocation *call)
{
    PyObject *lock = ENGINE(lock);
    if (!is_clear(call->endpoint) || NUMBER(call->endpoint, Endpoint, window) < 0 || !lock_try(lock))
        return DECLINE;
    PyObject *caller = Py_NewRef(job.caller); /* Through it, everything else stays alive. */
    PyObject *result = (call->how == BATCHED ? join_batch : send_alone)(thread, caller, call);
    lock_release(lock);
    Py_DECREF(caller);
    return result;
}

static PyObject *rpc(const Call *call, enum how how)
{
    if (call->count < 2 || call->keywords || !PyLong_CheckExact(call->args[0]))
        return DECLINE;
    Invocation invocation = {
        .endpoint = PyDict_GetItem(ENGINE(endpoints), call->args[0]),
        .number = find_by_id(SLOT(job.caller, Caller, numbers), call->args[1]),
        .args = call->args + 2,
        .count = call->count - 2,
        .how = how,
    };
    return invocation.endpoint && invocation.number ? invoke(call->thread, &invocation) : DECLINE;
}

PyObject *attempt_rpc(const Call *call)
{
    return rpc(call, AWAITED);
}

PyObject *attempt_rpc_ff(const Call *call)
{
    return rpc(call, BATCHED);
}

/* `Caller._on_reply(peer, head)`, for a future of this thread that nothing is chained to. */
PyObject *attempt_on_reply(const Call *call)
{
    if (call->count != 3 || call->args[0] != job.caller || !PyBytes_CheckExact(call->args[2]))
        return DECLINE;
    PyObject *awaited = SLOT(job.caller, Caller, awaited), *result = DECLINE;
    Cursor from = cursor_over(call->args[2]);
    int32_t count, outcome;
    from.at++;
    PyObject *reply = read_counted(&from, '(', &count) && count == 3 ? read_plain(&from) : NULL;
    PyObject *future = reply ? PyDict_GetItem(awaited, reply) : NULL;
    if (future && Py_IS_TYPE(future, (PyTypeObject *)job.Future)
        && SLOT(future, Future, _callbacks) == Py_None
        && SLOT(SLOT(future, Future, _persona), Persona, _thread) == call->thread
        && !owes_wake_up(call->thread) && read_counted(&from, 'i', &outcome) && outcome == PLAIN) {
        PyObject *value = read_plain(&from), *due = value ? next_pass(SLOT(future, Future, _persona)) : NULL;
        if (due) {
            Py_SETREF(SLOT(future, Future, _value), Py_NewRef(value));
            Py_SETREF(SLOT(future, Future, _due), due);
            if (add(&SLOT(job.caller, Caller, answered), 1) && PyDict_DelItem(awaited, reply) == 0)
                result = Py_NewRef(Py_None);
        }
        Py_XDECREF(value);
    }
    Py_XDECREF(reply);
    return result;
}
