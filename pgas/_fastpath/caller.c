/* Making RPCs with plain arguments, and receiving plain results. See _comm/caller.py. */
#include "fastpath.h"

/* The (function, reply id, arguments) that stands for a call on the wire. */
static bool write_call(Cursor *to, const Invocation *rpc, PyObject *reply)
{
    bool written = write_counted(to, '(', 3) && write_plain(to, rpc->number)
        && (reply ? write_plain(to, reply) : write_counted(to, 'i', 0))
        && write_counted(to, '(', (int32_t)rpc->count);
    for (Py_ssize_t i = 0; written && i < rpc->count; i++)
        written = write_plain(to, rpc->args[i]);
    return written;
}

static bool count_call(const Call *call, PyObject *endpoint, Py_ssize_t cost)
{
    Py_SETREF(SLOT(SLOT(call->thread, ThreadState, current), Persona, _sent), Py_NewRef(Py_True));
    return add(&SLOT(call->job->caller, Caller, begun), 1)
        && add(&SLOT(endpoint, Endpoint, window), -cost);
}

/* Joins a batch that Python has begun, and will send. */
static PyObject *join_batch(const Call *call, const Invocation *rpc)
{
    PyObject *endpoint = rpc->endpoint, *batch = SLOT(endpoint, Endpoint, batch);
    char buffer[MOST_PLAIN];
    Cursor to = {buffer, buffer + sizeof buffer};
    Py_ssize_t before = PyByteArray_GET_SIZE(batch);
    if (before == 0 || before > as_number(library.BATCH_BYTES) || !write_call(&to, rpc, NULL))
        return DECLINE;
    Py_ssize_t size = to.at - buffer;
    if (PyByteArray_Resize(batch, before + size) < 0)
        return NULL;
    memcpy(PyByteArray_AS_STRING(batch) + before, buffer, size);
    bool counted = add(&SLOT(endpoint, Endpoint, batched), 1) && count_call(call, endpoint, size);
    return counted ? Py_NewRef(Py_None) : NULL;
}

static PyObject *send_alone(const Call *call, const Invocation *rpc)
{
    PyObject *endpoint = rpc->endpoint, *reply = NULL, *result = DECLINE;
    if (PyByteArray_GET_SIZE(SLOT(endpoint, Endpoint, batch)) > 0
        || as_number(rpc->number) >= NUMBER(endpoint, Endpoint, defined))
        return DECLINE;
    if (rpc->how == AWAITED && !(reply = PyObject_CallNoArgs(ENGINE(call, new_id))))
        return NULL;
    char head[MOST_PLAIN];
    head[0] = (char)as_number(library.CALLS);
    Cursor to = {head + 1, head + sizeof head};
    /* The books are kept while the message travels. The lock holds the reply back till then. */
    if (write_counted(&to, '[', 1) && write_call(&to, rpc, reply)
        && send_head(endpoint, head, to.at - head)
        && count_call(call, endpoint, as_number(library.MESSAGE_COST) + (to.at - head)))
        result = reply ? pending_future(call->thread) : Py_NewRef(Py_None);
    PyObject *awaited = SLOT(call->job->caller, Caller, awaited);
    if (result && reply && PyDict_SetItem(awaited, reply, result) < 0)
        Py_CLEAR(result);
    Py_XDECREF(reply);
    return result;
}

/* As `Caller.call`, for a function that has its number. Returns the future, or None. */
PyObject *invoke(const Call *call, const Invocation *rpc)
{
    PyObject *lock = ENGINE(call, lock);
    if (!is_clear(call, rpc->endpoint) || NUMBER(rpc->endpoint, Endpoint, window) < 0
        || !lock_try(lock))
        return DECLINE;
    PyObject *result = rpc->how == BATCHED ? join_batch(call, rpc) : send_alone(call, rpc);
    lock_release(lock);
    return result;
}

static PyObject *invoke_named(const Call *call, enum how how)
{
    if (call->count < 2 || call->keywords || !PyLong_CheckExact(call->args[0]))
        return DECLINE;
    Invocation rpc = {
        .endpoint = PyDict_GetItem(ENGINE(call, endpoints), call->args[0]),
        .number = find_by_id(SLOT(call->job->caller, Caller, numbers), call->args[1]),
        .args = call->args + 2,
        .count = call->count - 2,
        .how = how,
    };
    return rpc.endpoint && rpc.number ? invoke(call, &rpc) : DECLINE;
}

PyObject *attempt_rpc(const Call *call)
{
    return invoke_named(call, AWAITED);
}

PyObject *attempt_rpc_ff(const Call *call)
{
    return invoke_named(call, BATCHED);
}

/* Whether `sink` is a future of this thread, and settling it involves nobody else. */
static bool is_unwatched(PyObject *sink, PyObject *thread)
{
    return IS(sink, Future) && SLOT(sink, Future, _callbacks) == Py_None
        && SLOT(SLOT(sink, Future, _persona), Persona, _thread) == thread && !owes_wake_up(thread);
}

/* `Caller._on_reply(peer, head)`. */
PyObject *attempt_on_reply(const Call *call)
{
    PyObject *caller = call->job->caller;
    if (call->count != 3 || call->args[0] != caller || !PyBytes_CheckExact(call->args[2]))
        return DECLINE;
    PyObject *awaited = SLOT(caller, Caller, awaited), *value = NULL, *due, *result = DECLINE;
    Cursor from = cursor_over(call->args[2]);
    int32_t count, outcome;
    from.at++;
    PyObject *reply = read_counted(&from, '(', &count) && count == 3 ? read_plain(&from) : NULL;
    PyObject *future = reply ? PyDict_GetItem(awaited, reply) : NULL;
    if (future && is_unwatched(future, call->thread)
        && read_counted(&from, 'i', &outcome) && outcome == PLAIN && (value = read_plain(&from))
        && (due = next_pass(SLOT(future, Future, _persona)))) {
        Py_SETREF(SLOT(future, Future, _value), Py_NewRef(value));
        Py_SETREF(SLOT(future, Future, _due), due);
        if (add(&SLOT(caller, Caller, answered), 1) && PyDict_DelItem(awaited, reply) == 0)
            result = Py_NewRef(Py_None);
    }
    Py_XDECREF(value);
    Py_XDECREF(reply);
    return result;
}
