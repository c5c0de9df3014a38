/* Whole small frames on a socket, without the interpreter. All else is left to tcp/link.py. */
#include "native.h"

#include <structmember.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define MOST_EVENTS 32

typedef struct {
    PyObject_HEAD
    int fd, peer;
    char clear, between_frames;
} Stream;

static PyObject *Stream_send(Stream *self, PyObject *head)
{
    if (!check_head(head))
        return NULL;
    Py_ssize_t size = PyBytes_GET_SIZE(head), sent = 0;
    if (self->clear) {
        char frame[2 + MAX_HEAD];
        frame[0] = (char)size;
        frame[1] = (char)(size >> 8);
        memcpy(frame + 2, PyBytes_AS_STRING(head), size);
        if ((sent = send(self->fd, frame, 2 + size, MSG_NOSIGNAL)) == 2 + size)
            Py_RETURN_NONE;
    }
    return PyObject_CallMethod((PyObject *)self, "defer", "On", head, sent < 0 ? -errno : sent);
}

PyTypeObject StreamType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pgas_transports._native.Stream",
    .tp_basicsize = sizeof(Stream),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_methods = (PyMethodDef[]){{"send", (PyCFunction)Stream_send, METH_O, NULL}, {NULL}},
    .tp_members = (PyMemberDef[]){
        {"fd", T_INT, offsetof(Stream, fd), 0, NULL},
        {"peer", T_INT, offsetof(Stream, peer), 0, NULL},
        {"clear", T_BOOL, offsetof(Stream, clear), 0, NULL},
        {"between_frames", T_BOOL, offsetof(Stream, between_frames), 0, NULL},
        {NULL},
    },
};

static int call_handler(PyObject *handlers, int peer, const uint8_t *head, Py_ssize_t size)
{
    PyObject *args[] = {PyLong_FromLong(peer), PyBytes_FromStringAndSize((char *)head, size)};
    PyObject *handler = args[0] && args[1] ? Py_XNewRef(PyList_GetItem(handlers, head[0])) : NULL;
    int status = handler ? discard(PyObject_Vectorcall(handler, args, 2, NULL)) : -1;
    Py_XDECREF(handler);
    Py_XDECREF(args[0]);
    Py_XDECREF(args[1]);
    return status;
}

/* Delivers the whole frames without a body at the start of `data`, and has the rest parsed. */
static int deliver(Stream *stream, PyObject *handlers, const uint8_t *data, Py_ssize_t left)
{
    Py_ssize_t size;
    while (left > 2 && (size = data[0] | data[1] << 8) > 0 && size <= Py_MIN(left - 2, MAX_HEAD)) {
        if (call_handler(handlers, stream->peer, data + 2, size) < 0)
            return -1;
        data += 2 + size;
        left -= 2 + size;
    }
    if (left == 0)
        return 0;
    return discard(PyObject_CallMethod((PyObject *)stream, "parse", "y#n", data, left, left));
}

/* The arguments are the epoll descriptor, streams by descriptor, handlers, and `serve`. */
PyObject *poll_streams(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (count != 4 || !PyLong_Check(args[0]) || !PyDict_Check(args[1]) || !PyList_Check(args[2]))
        return PyErr_Format(PyExc_TypeError, "expected an int, a dict, a list and a function");
    struct epoll_event events[MOST_EVENTS];
    int ready = epoll_wait((int)PyLong_AsLong(args[0]), events, MOST_EVENTS, 0);
    if (ready < 0 && errno != EINTR)
        return PyErr_SetFromErrno(PyExc_OSError);
    for (int i = 0; i < ready; i++) {
        PyObject *fd = PyLong_FromLong(events[i].data.fd);
        if (fd == NULL)
            return NULL;
        Stream *stream = (Stream *)Py_XNewRef(PyDict_GetItem(args[1], fd));
        uint8_t data[16 * 1024];
        Py_ssize_t size = 0;
        if (stream && PyObject_TypeCheck(stream, &StreamType) && stream->between_frames
            && events[i].events == EPOLLIN)
            size = recv(stream->fd, data, sizeof data, 0);
        int status = size > 0 ? deliver(stream, args[2], data, size)
                              : discard(PyObject_CallFunction(args[3], "OI", fd, events[i].events));
        Py_XDECREF(stream);
        Py_DECREF(fd);
        if (status < 0)
            return NULL;
    }
    return Py_NewRef(ready > 0 ? Py_True : Py_False);
}
