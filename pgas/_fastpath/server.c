/* Queueing and running calls that have plain arguments. See _comm/server.py. */
#include "fastpath.h"

#define MOST_ARGUMENTS 16

/* `Server._on_calls(peer, head)`, when nothing is ahead of it and nobody needs waking. */
PyObject *attempt_on_calls(const Call *call)
{
    const Job *job = call->job;
    if (call->count != 3 || call->args[0] != job->server || !PyBytes_CheckExact(call->args[2])
        || PyDict_GET_SIZE(SLOT(job->server, Server, queued)) > 0
        || SLOT(job->master, Persona, _thread) != call->thread
        || PyList_GET_SIZE(SLOT(call->thread, ThreadState, sleepers)) > 0)
        return DECLINE;
    PyObject *queue = SLOT(job->master, Persona, _queue);
    Cursor head = cursor_over(call->args[2]);
    PyObject *calls = PyBytes_FromStringAndSize(head.at + 1, head.end - head.at - 1);
    PyObject *work = calls ? PyTuple_Pack(2, call->args[1], calls) : NULL;
    PyObject *item = work ? PyTuple_Pack(2, job->run_calls, work) : NULL;
    PyObject *result = item ? PyObject_CallMethodOneArg(queue, names.append, item) : NULL;
    Py_XDECREF(calls);
    Py_XDECREF(work);
    Py_XDECREF(item);
    return result;
}

/* Returns 1 if it sent `result`, 0 if that is for Python to do, and -1 with an exception. */
static int answer(const Call *call, PyObject *peer, PyObject *reply, PyObject *result)
{
    char head[MOST_PLAIN];
    head[0] = (char)as_number(library.REPLY);
    Cursor to = {head + 1, head + sizeof head};
    PyObject *endpoint = PyDict_GetItem(ENGINE(call, endpoints), peer), *lock = ENGINE(call, lock);
    if (!endpoint || !write_counted(&to, '(', 3) || !write_plain(&to, reply)
        || !write_counted(&to, 'i', PLAIN) || !write_plain(&to, result) || !lock_try(lock))
        return 0;
    bool sent = send_head(endpoint, head, to.at - head);
    lock_release(lock);
    return sent ? 1 : -1;
}

/* Deals with what a handler returned or, if that is NULL, raised. */
static bool conclude(const Call *call, PyObject *peer, PyObject *reply, PyObject *result)
{
    PyObject *server = call->job->server;
    if (result == NULL) {
        PyObject *error = catch_exception();
        bool concluded = error && succeeded(PyObject_CallMethodObjArgs(
            server, names.conclude, peer, reply, Py_None, error, NULL));
        Py_XDECREF(error);
        return concluded;
    }
    if (as_number(reply) == 0 && result == Py_None)
        return add(&SLOT(server, Server, finished), 1);
    int answered = as_number(reply) ? answer(call, peer, reply, result) : 0;
    if (answered)
        return answered > 0;
    return succeeded(PyObject_CallMethodObjArgs(server, names.follow, peer, reply, result, NULL));
}

/* Returns 1 if it ran the next call, 0 if it could not read it, and -1 with an exception. */
static int run_one(const Call *call, PyObject *peer, PyObject *table, Cursor *from)
{
    PyObject *args[MOST_ARGUMENTS], *reply = NULL;
    int32_t parts, number, count, known = 0;
    int status = 0;
    if (read_counted(from, '(', &parts) && parts == 3 && read_counted(from, 'i', &number)
        && 0 <= number && number < PyList_GET_SIZE(table) && (reply = read_plain(from))
        && PyLong_CheckExact(reply) && read_counted(from, '(', &count) && count <= MOST_ARGUMENTS) {
        while (known < count && (args[known] = read_plain(from)))
            known++;
        if (known == count) {
            PyObject *function = Py_NewRef(PyList_GET_ITEM(table, number));
            PyObject *result = PyObject_Vectorcall(function, args, count, NULL);
            status = conclude(call, peer, reply, result) ? 1 : -1;
            Py_DECREF(function);
            Py_XDECREF(result);
        }
    }
    while (known > 0)
        Py_DECREF(args[--known]);
    Py_XDECREF(reply);
    return PyErr_Occurred() ? -1 : status;
}

/* Gives the `count` calls from `rest` on to the general function. */
static PyObject *hand_over(const Call *call, PyObject *peer, Cursor rest, int32_t count)
{
    PyObject *calls = PyBytes_FromStringAndSize(NULL, 5 + (rest.end - rest.at));
    if (calls == NULL)
        return NULL;
    Cursor to = cursor_over(calls);
    write_counted(&to, '[', count);
    memcpy(to.at, rest.at, rest.end - rest.at);
    return PyObject_CallFunction(call->general, "O(ON)", call->args[0], peer, calls);
}

/* `Server._run((peer, calls))`. */
PyObject *attempt_run_calls(const Call *call)
{
    PyObject *server = call->job->server;
    if (call->count != 2 || call->args[0] != server || SLOT(server, Server, gate) != Py_None)
        return DECLINE;
    PyObject *peer = PyTuple_GET_ITEM(call->args[1], 0);
    PyObject *calls = PyTuple_GET_ITEM(call->args[1], 1);
    PyObject *table = PyDict_GetItem(SLOT(server, Server, tables), peer);
    if (!table || !PyBytes_CheckExact(calls))
        return DECLINE;
    Cursor from = cursor_over(calls);
    int32_t count;
    if (!read_counted(&from, '[', &count) || count < 1)
        return DECLINE;
    for (int32_t done = 0; done < count; done++) {
        Cursor rest = from;
        int status = run_one(call, peer, table, &from);
        if (status < 0)
            return NULL;
        if (status == 0)
            return done ? hand_over(call, peer, rest, count - done) : DECLINE;
    }
    Py_RETURN_NONE;
}
