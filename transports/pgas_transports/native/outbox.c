/* The sending end of a ring. What does not fit is left to a subclass, in shm/channel.py. */
#include "native.h"

#include <structmember.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define FRAGMENT_BYTES 8192 /* The receiver copies one out while the next is copied in. */
#define BYTES_PER_CALL (1 << 20)
#define BYTES_PER_OFFER (8 << 20) /* It is copied within one poll. */

void outbox_wake(Outbox *self)
{
    /* A failure means that the rank is gone, or that its bell is ringing already. */
    if (!self->gone && ring_claim_wake_up(self->ring))
        (void)send(self->bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static bool push(Outbox *self, int kind, const char *data, size_t size)
{
    if (self->gone)
        return true;
    if (!ring_push(self->ring, &self->seen_head, self->sender, kind, data, size))
        return false;
    outbox_wake(self);
    return true;
}

static bool check_head(PyObject *head)
{
    if (!PyBytes_Check(head))
        PyErr_Format(PyExc_TypeError, "a head must be bytes, not %s", Py_TYPE(head)->tp_name);
    else if (PyBytes_GET_SIZE(head) < 1 || PyBytes_GET_SIZE(head) > MAX_HEAD)
        PyErr_Format(PyExc_ValueError, "a head has 1 to %d bytes, not %zd; send the rest as a body",
                     MAX_HEAD, PyBytes_GET_SIZE(head));
    else
        return true;
    return false;
}

static PyObject *Outbox_send(Outbox *self, PyObject *head)
{
    if (!check_head(head))
        return NULL;
    if (!self->queued && push(self, PLAIN, PyBytes_AS_STRING(head), PyBytes_GET_SIZE(head)))
        Py_RETURN_NONE;
    return PyObject_CallMethod((PyObject *)self, "defer", "O", head);
}

static PyObject *Outbox_push(Outbox *self, PyObject *head)
{
    if (!check_head(head))
        return NULL;
    return PyBool_FromLong(push(self, PLAIN, PyBytes_AS_STRING(head), PyBytes_GET_SIZE(head)));
}

static bool push_opening(Outbox *self, PyObject *head, uint64_t nbytes)
{
    char payload[sizeof nbytes + MAX_HEAD];
    _Static_assert(sizeof payload <= RING_MAX_PAYLOAD, "an opening is one message");

    memcpy(payload, &nbytes, sizeof nbytes);
    memcpy(payload + sizeof nbytes, PyBytes_AS_STRING(head), PyBytes_GET_SIZE(head));
    return push(self, OPENING, payload, sizeof nbytes + PyBytes_GET_SIZE(head));
}

/* This and `push_fragments` return how much of `data` the sender is done with. */
static size_t push_offer(Outbox *self, char *data, size_t size)
{
    _Atomic uint8_t *answer = &self->ring->answers[self->sender];
    if (!self->offered) {
        Offer offer = {getpid(), {data, Py_MIN(size, BYTES_PER_OFFER)}, &self->seal, self->seal};
        atomic_store(answer, UNANSWERED);
        if (push(self, OFFER, (char *)&offer, sizeof offer))
            self->offered = offer.data.iov_len;
        return 0;
    }
    size_t offered = self->offered;
    switch (atomic_load(answer)) {
    case TAKEN:
        self->offered = 0;
        return offered;
    case DECLINED:
        self->offered = self->seal = 0;
    }
    return 0;
}

static size_t push_fragments(Outbox *self, const char *data, size_t size)
{
    size_t sent = 0, stop = Py_MIN(size, BYTES_PER_CALL);
    while (sent < stop) {
        size_t piece = Py_MIN(stop - sent, FRAGMENT_BYTES);
        if (!push(self, FRAGMENT, data + sent, piece))
            break;
        sent += piece;
    }
    return sent;
}

static PyObject *Outbox_push_body(Outbox *self, PyObject *args)
{
    PyObject *head;
    Py_buffer body;
    Py_ssize_t sent;
    if (!PyArg_ParseTuple(args, "Oy*n", &head, &body, &sent))
        return NULL;
    if (sent < 0 && check_head(head) && push_opening(self, head, body.len))
        sent = 0;
    if (self->gone)
        sent = body.len;
    if (0 <= sent && sent < body.len) {
        /* A body that fits the ring is not offered, so that it can go while its receiver is busy. */
        bool offer = self->seal && (size_t)body.len > sizeof self->ring->spill;
        char *rest = (char *)body.buf + sent;
        size_t size = body.len - sent;
        sent += offer ? push_offer(self, rest, size) : push_fragments(self, rest, size);
    }
    PyBuffer_Release(&body);
    return PyErr_Occurred() ? NULL : PyLong_FromSsize_t(sent);
}

static PyObject *Outbox_ask_for_room(Outbox *self, PyObject *Py_UNUSED(ignored))
{
    if (self->gone)
        Py_RETURN_TRUE;
    if (self->offered) /* An answer always wakes the sender. */
        return PyBool_FromLong(atomic_load(&self->ring->answers[self->sender]) != UNANSWERED);
    return PyBool_FromLong(
        ring_ask_for_room(self->ring, &self->seen_head, self->sender, RING_MAX_PAYLOAD));
}

static PyObject *Outbox_wake(Outbox *self, PyObject *Py_UNUSED(ignored))
{
    pgas_fence();
    outbox_wake(self);
    Py_RETURN_NONE;
}

static PyObject *Outbox_get_left(Outbox *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(atomic_load(&self->ring->left));
}

static PyObject *Outbox_announce_leaving(Outbox *self, PyObject *Py_UNUSED(ignored))
{
    atomic_store(&self->ring->left, 1);
    Py_RETURN_NONE;
}

/* Mapping here rather than in __init__ means that no method ever meets a missing ring. */
static PyObject *Outbox_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    int file, bell, sender;
    if (!PyArg_ParseTuple(args, "iii", &file, &bell, &sender))
        return NULL;
    if (sender < 0 || sender >= RING_MAX_SENDERS)
        return PyErr_Format(PyExc_ValueError, "a ring has no sender %d", sender);
    Ring *ring = mmap(NULL, sizeof(Ring), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (ring == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    (void)madvise(ring, sizeof(Ring), MADV_DONTDUMP);
    Outbox *self = (Outbox *)type->tp_alloc(type, 0);
    if (self == NULL) {
        munmap(ring, sizeof(Ring));
        return NULL;
    }
    self->ring = ring;
    self->bell = bell;
    self->sender = sender;
    return (PyObject *)self;
}

static void Outbox_dealloc(Outbox *self)
{
    munmap(self->ring, sizeof(Ring));
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject OutboxType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pgas_transports._native.Outbox",
    .tp_doc = "The sending end of one rank's ring.",
    .tp_basicsize = sizeof(Outbox),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = Outbox_new,
    .tp_dealloc = (destructor)Outbox_dealloc,
    .tp_methods = (PyMethodDef[]){
        {"send", (PyCFunction)Outbox_send, METH_O, NULL},
        {"push", (PyCFunction)Outbox_push, METH_O, NULL},
        {"push_body", (PyCFunction)Outbox_push_body, METH_VARARGS, NULL},
        {"ask_for_room", (PyCFunction)Outbox_ask_for_room, METH_NOARGS, NULL},
        {"wake", (PyCFunction)Outbox_wake, METH_NOARGS, NULL},
        {"announce_leaving", (PyCFunction)Outbox_announce_leaving, METH_NOARGS, NULL},
        {NULL},
    },
    .tp_members = (PyMemberDef[]){
        {"queued", T_BOOL, offsetof(Outbox, queued), 0, NULL},
        {"seal", T_ULONGLONG, offsetof(Outbox, seal), 0, NULL},
        {"gone", T_BOOL, offsetof(Outbox, gone), 0, NULL},
        {NULL},
    },
    .tp_getset = (PyGetSetDef[]){
        {"left", (getter)Outbox_get_left, NULL, NULL, NULL},
        {NULL},
    },
};
