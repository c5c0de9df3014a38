/* Sending a head, and both ends of a short put to another node. See `SentPut`. */
#include "fastpath.h"

/* `wire.REQUEST`: a kind, an id, a region's key and an offset, packed and little-endian. */
enum { ID = 1, KEY = 9, OFFSET = 13, DATA = 21 };

void put_word(char *at, uint64_t word)
{
    for (int i = 0; i < 8; i++)
        at[i] = (char)(word >> 8 * i);
}

static uint64_t get_word(const char *at)
{
    uint64_t word = 0;
    for (int i = 0; i < 8; i++)
        word |= (uint64_t)(uint8_t)at[i] << 8 * i;
    return word;
}

/* As `Endpoint.send`. Needs the lock. */
bool send_head(PyObject *endpoint, const char *head, Py_ssize_t size)
{
    PyObject *bytes = PyBytes_FromStringAndSize(head, size);
    PyObject *send = Py_NewRef(SLOT(endpoint, Endpoint, send0)); /* The first replaces itself. */
    bool sent = bytes && succeeded(PyObject_CallOneArg(send, bytes))
        && add(&SLOT(endpoint, Endpoint, messages_sent), 1)
        && add(&SLOT(endpoint, Endpoint, bytes_sent), size);
    Py_DECREF(send);
    Py_XDECREF(bytes);
    return sent;
}

/* Sends first, and has Python keep the books while the message travels. */
PyObject *put_by_message(
    const Call *call, PyObject *endpoint, Py_ssize_t offset, const void *data, Py_ssize_t nbytes)
{
    char request[DATA + 16 * 1024];
    PyObject *lock = ENGINE(call, lock), *future = NULL;
    if (nbytes >= NUMBER(SLOT(endpoint, Endpoint, selector), Selector, short_below)
        || nbytes > (Py_ssize_t)sizeof request - DATA
        || NUMBER(endpoint, Endpoint, load) > as_number(library.MOST_LOAD)
        || PyList_GET_SIZE(SLOT(endpoint, Endpoint, _bundle)) > 0 || !lock_try(lock))
        return DECLINE;
    PyObject *id = PyObject_CallNoArgs(ENGINE(call, new_id));
    PyObject *size = id ? PyLong_FromSsize_t(nbytes) : NULL;
    if (size) {
        request[0] = (char)as_number(library.PUT);
        put_word(request + ID, as_number(id));
        memset(request + KEY, 0, OFFSET - KEY);
        put_word(request + OFFSET, offset);
        memcpy(request + DATA, data, nbytes);
        PyObject *args[] = {call->job->initiator, endpoint, id, size};
        if (send_head(endpoint, request, DATA + nbytes))
            future = PyObject_VectorcallMethod(names.track_put, args, 4, NULL);
    }
    lock_release(lock);
    Py_XDECREF(id);
    Py_XDECREF(size);
    return future;
}

/* `Target._on_put(peer, head)`, for data within the heap. */
PyObject *attempt_on_put(const Call *call)
{
    if (call->count != 3 || call->args[0] != call->job->target
        || !PyBytes_CheckExact(call->args[2]))
        return DECLINE;
    const char *head = PyBytes_AS_STRING(call->args[2]);
    Py_ssize_t nbytes = PyBytes_GET_SIZE(call->args[2]) - DATA;
    PyObject *heap = SLOT(call->job->heap, Region, memory);
    if (nbytes < 0 || (uint32_t)get_word(head + KEY) != 0 || heap == Py_None)
        return DECLINE;
    uint64_t offset = get_word(head + OFFSET), size = PyArray_DIM((PyArrayObject *)heap, 0);
    if (offset > size || (uint64_t)nbytes > size - offset)
        return DECLINE;
    move(PyArray_BYTES((PyArrayObject *)heap) + offset, head + DATA, nbytes);
    PyObject *id = PyBytes_FromStringAndSize(head + ID, 8);
    PyObject *args[] = {call->args[0], call->args[1], id};
    PyObject *result = id ? PyObject_VectorcallMethod(names._acknowledge, args, 3, NULL) : NULL;
    Py_XDECREF(id);
    return result;
}
