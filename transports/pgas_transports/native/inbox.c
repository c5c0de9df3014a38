/* The receiving end of this rank's ring, and the transport's `poll`. */
#include "native.h"

#include <time.h>

#define MESSAGES_PER_POLL 64
#define WATCH_INTERVAL_MS 50

typedef struct {
    PyObject *rank;
    Outbox *outbox;
    bool refused;   /* It broke the protocol, and is heard no more. */
    PyObject *done; /* While its body arrives: what to call at the end, and where the rest goes. */
    Py_buffer target;
    size_t filled, nbytes;
} Sender;

typedef struct {
    PyObject_HEAD
    Ring *ring; /* NULL before `attach` and after `close`. */
    uint64_t head;
    Sender *senders;
    Py_ssize_t count;
    PyObject *handlers, *place, *flush, *watch, *backlog;
    int64_t watch_at;
    bool slept;
} Inbox;

/* The callback may close the inbox, which drops the reference that keeps it alive. */
static PyObject *call(PyObject *callback, PyObject *const *args, size_t count)
{
    Py_INCREF(callback);
    PyObject *result = PyObject_Vectorcall(callback, args, count, NULL);
    Py_DECREF(callback);
    return result;
}

static int finish_body(Sender *sender)
{
    PyObject *done = sender->done;
    sender->done = NULL;
    PyBuffer_Release(&sender->target);
    int status = discard(PyObject_CallNoArgs(done));
    Py_DECREF(done);
    return status;
}

static int accept_placement(Sender *sender, PyObject *placement, size_t nbytes)
{
    PyObject *target, *done;
    if (!PyArg_ParseTuple(placement, "OO:place", &target, &done))
        return -1;
    if (nbytes > 0) {
        if (PyObject_GetBuffer(target, &sender->target, PyBUF_WRITABLE) < 0)
            return -1;
        if ((size_t)sender->target.len < nbytes) {
            PyErr_Format(PyExc_BufferError, "place gave %zd bytes for a body of %zu",
                         sender->target.len, nbytes);
            PyBuffer_Release(&sender->target);
            return -1;
        }
    }
    sender->done = Py_NewRef(done);
    sender->filled = 0;
    sender->nbytes = nbytes;
    return nbytes == 0 ? finish_body(sender) : 0;
}

/* Each of these pops its message before it calls Python, which may raise. */

static int receive_plain(Inbox *self, Sender *sender, const char *data, size_t size)
{
    uint8_t code = (uint8_t)data[0];
    PyObject *head = PyBytes_FromStringAndSize(data, size);
    if (head == NULL)
        return -1;
    ring_pop(self->ring, &self->head, size);
    PyObject *handler = PyList_GetItem(self->handlers, code);
    int status = handler ? discard(call(handler, (PyObject *[]){sender->rank, head}, 2)) : -1;
    Py_DECREF(head);
    return status;
}

static int receive_opening(Inbox *self, Sender *sender, const char *data, size_t size)
{
    unsigned long long nbytes;
    memcpy(&nbytes, data, sizeof nbytes);
    PyObject *args = Py_BuildValue(
        "Oy#K", sender->rank, data + sizeof nbytes, (Py_ssize_t)(size - sizeof nbytes), nbytes);
    if (args == NULL)
        return -1;
    ring_pop(self->ring, &self->head, size);
    PyObject *placement = call(self->place, PySequence_Fast_ITEMS(args), 3);
    Py_DECREF(args);
    if (placement == NULL)
        return -1;
    int status = 0;
    if (placement == Py_None || self->ring == NULL)
        sender->refused = true;
    else
        status = accept_placement(sender, placement, nbytes);
    Py_DECREF(placement);
    return status;
}

static int receive_fragment(Inbox *self, Sender *sender, const char *data, size_t size)
{
    size_t wanted = Py_MIN(size, sender->nbytes - sender->filled);
    pgas_copy((char *)sender->target.buf + sender->filled, data, wanted);
    sender->filled += wanted;
    ring_pop(self->ring, &self->head, size);
    return sender->filled == sender->nbytes ? finish_body(sender) : 0;
}

static int receive_offer(Inbox *self, Sender *sender, const char *data, size_t size)
{
    Offer offer;
    memcpy(&offer, data, sizeof offer);
    ring_pop(self->ring, &self->head, size);
    bool has_place = sender->done != NULL && offer.data.iov_len <= sender->nbytes - sender->filled;
    enum answer answer =
        has_place ? offer_take(&offer, (char *)sender->target.buf + sender->filled) : DECLINED;
    atomic_store(&self->ring->answers[sender - self->senders], answer);
    outbox_wake(sender->outbox);
    if (answer != TAKEN)
        return 0;
    sender->filled += offer.data.iov_len;
    return sender->filled == sender->nbytes ? finish_body(sender) : 0;
}

static int receive_one(Inbox *self, const Cell *cell)
{
    size_t size = cell->size;
    int kind = cell->kind, index = cell->sender;
    size_t least = kind == OPENING ? sizeof(uint64_t) + 1 : 1;
    if (index >= self->count || size < least || size > RING_MAX_PAYLOAD) {
        PyErr_SetString(PyExc_RuntimeError, "this rank's shared-memory ring has been overwritten");
        return -1;
    }
    Sender *sender = &self->senders[index];
    const char *data = ring_payload(self->ring, self->head, size);
    if (kind == OFFER)
        return receive_offer(self, sender, data, size);
    if (!sender->refused) {
        if (kind == PLAIN)
            return receive_plain(self, sender, data, size);
        if (kind == OPENING && sender->done == NULL)
            return receive_opening(self, sender, data, size);
        if (kind == FRAGMENT && sender->done != NULL)
            return receive_fragment(self, sender, data, size);
    }
    ring_pop(self->ring, &self->head, size); /* Part of a message that was given no place. */
    return 0;
}

static void wake_senders_that_want_room(Inbox *self)
{
    Ring *ring = self->ring;
    pgas_fence(); /* Pairs with the request in ring_ask_for_room. */
    if (!atomic_load(&ring->crowded))
        return;
    atomic_store(&ring->crowded, 0);
    for (Py_ssize_t i = 0; i < self->count; i++)
        if (atomic_load(&ring->wants_room[i]) && atomic_exchange(&ring->wants_room[i], 0))
            outbox_wake(self->senders[i].outbox);
}

/* Returns how many messages there were, or -1 if a callback raised. */
static int receive(Inbox *self, int limit)
{
    int count = 0, status = 0;
    Cell *cell;
    while (status == 0 && count < limit && self->ring
           && (cell = ring_peek(self->ring, self->head))) {
        status = receive_one(self, cell);
        count++;
    }
    if (count > 0 && self->ring)
        wake_senders_that_want_room(self);
    return status < 0 ? -1 : count;
}

static int64_t milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now); /* A plain read of memory. */
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Looking for dead peers takes a system call, so it waits for an interval to pass, or for a
 * sleep that no message explains. */
static bool watch_is_due(Inbox *self, bool moved)
{
    int64_t ms = milliseconds();
    bool due = ms >= self->watch_at || (self->slept && !moved);
    self->slept = false;
    if (due)
        self->watch_at = ms + WATCH_INTERVAL_MS;
    return due;
}

/* Runs a callback that says whether anything moved. Returns false if it raised. */
static bool run_step(PyObject *step, bool *moved)
{
    PyObject *result = call(step, NULL, 0);
    *moved |= result == Py_True;
    return discard(result) == 0;
}

static PyObject *Inbox_poll(Inbox *self, PyObject *Py_UNUSED(ignored))
{
    int count = receive(self, MESSAGES_PER_POLL);
    if (count < 0)
        return NULL;
    bool moved = count > 0;
    if (self->ring && PySet_GET_SIZE(self->backlog) > 0 && !run_step(self->flush, &moved))
        return NULL;
    if (self->ring && watch_is_due(self, moved) && !run_step(self->watch, &moved))
        return NULL;
    return Py_NewRef(moved ? Py_True : Py_False);
}

static PyObject *Inbox_idle(Inbox *self, PyObject *Py_UNUSED(ignored))
{
    bool idle = self->ring && !ring_peek(self->ring, self->head) && !self->slept
        && PySet_GET_SIZE(self->backlog) == 0 && milliseconds() < self->watch_at;
    return Py_NewRef(idle ? Py_True : Py_False);
}

static PyObject *Inbox_drain(Inbox *self, PyObject *Py_UNUSED(ignored))
{
    return receive(self, RING_CELLS) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *Inbox_arm(Inbox *self, PyObject *Py_UNUSED(ignored))
{
    self->slept = true;
    return PyBool_FromLong(!self->ring || ring_announce_sleep(self->ring, self->head));
}

static PyObject *Inbox_disarm(Inbox *self, PyObject *Py_UNUSED(ignored))
{
    if (self->ring)
        atomic_store_explicit(&self->ring->asleep, 0, memory_order_relaxed);
    Py_RETURN_NONE;
}

static PyObject *Inbox_attach(Inbox *self, PyObject *args)
{
    PyObject *outboxes, *handlers, *backlog, *place, *flush, *watch, *rank, *outbox;
    Py_ssize_t own, position = 0;
    if (!PyArg_ParseTuple(args, "O!nO!O!OOO", &PyDict_Type, &outboxes, &own, &PyList_Type,
                          &handlers, &PySet_Type, &backlog, &place, &flush, &watch))
        return NULL;
    if (self->senders || own < 0 || own >= PyDict_GET_SIZE(outboxes))
        return PyErr_Format(PyExc_ValueError, "an inbox is attached once, to one of the rings");
    self->senders = PyMem_Calloc(PyDict_GET_SIZE(outboxes), sizeof(Sender));
    if (self->senders == NULL)
        return PyErr_NoMemory();
    while (PyDict_Next(outboxes, &position, &rank, &outbox)) {
        if (!PyObject_TypeCheck(outbox, &OutboxType))
            return PyErr_Format(PyExc_TypeError, "%R is not an Outbox", outbox);
        self->senders[self->count++] =
            (Sender){.rank = Py_NewRef(rank), .outbox = (Outbox *)Py_NewRef(outbox)};
    }
    self->handlers = Py_NewRef(handlers);
    self->backlog = Py_NewRef(backlog);
    self->place = Py_NewRef(place);
    self->flush = Py_NewRef(flush);
    self->watch = Py_NewRef(watch);
    self->ring = self->senders[own].outbox->ring;
    Py_RETURN_NONE;
}

static int Inbox_traverse(Inbox *self, visitproc visit, void *arg)
{
    for (Py_ssize_t i = 0; i < self->count; i++) {
        Py_VISIT(self->senders[i].outbox);
        Py_VISIT(self->senders[i].done);
    }
    Py_VISIT(self->handlers);
    Py_VISIT(self->backlog);
    Py_VISIT(self->place);
    Py_VISIT(self->flush);
    Py_VISIT(self->watch);
    return 0;
}

/* The array of senders and their ranks stay, for a callback that is running may have closed us. */
static int Inbox_clear(Inbox *self)
{
    self->ring = NULL;
    for (Py_ssize_t i = 0; i < self->count; i++) {
        PyBuffer_Release(&self->senders[i].target);
        Py_CLEAR(self->senders[i].done);
        Py_CLEAR(self->senders[i].outbox);
    }
    Py_CLEAR(self->handlers);
    Py_CLEAR(self->backlog);
    Py_CLEAR(self->place);
    Py_CLEAR(self->flush);
    Py_CLEAR(self->watch);
    return 0;
}

static PyObject *Inbox_close(Inbox *self, PyObject *Py_UNUSED(ignored))
{
    Inbox_clear(self);
    Py_RETURN_NONE;
}

static void Inbox_dealloc(Inbox *self)
{
    PyObject_GC_UnTrack(self);
    Inbox_clear(self);
    for (Py_ssize_t i = 0; i < self->count; i++)
        Py_DECREF(self->senders[i].rank);
    PyMem_Free(self->senders);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject InboxType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pgas_transports._native.Inbox",
    .tp_doc = "The receiving end of this rank's ring.",
    .tp_basicsize = sizeof(Inbox),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_traverse = (traverseproc)Inbox_traverse,
    .tp_clear = (inquiry)Inbox_clear,
    .tp_dealloc = (destructor)Inbox_dealloc,
    .tp_methods = (PyMethodDef[]){
        {"attach", (PyCFunction)Inbox_attach, METH_VARARGS, NULL},
        {"poll", (PyCFunction)Inbox_poll, METH_NOARGS, NULL},
        {"idle", (PyCFunction)Inbox_idle, METH_NOARGS, NULL},
        {"drain", (PyCFunction)Inbox_drain, METH_NOARGS, NULL},
        {"arm", (PyCFunction)Inbox_arm, METH_NOARGS, NULL},
        {"disarm", (PyCFunction)Inbox_disarm, METH_NOARGS, NULL},
        {"close", (PyCFunction)Inbox_close, METH_NOARGS, NULL},
        {NULL},
    },
};
