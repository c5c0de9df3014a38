/* What the files of pgas_transports._native share. _native.pyi documents the Python side. */
#ifndef PGAS_NATIVE_H
#define PGAS_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "offer.h"
#include "ring.h"

#define MAX_HEAD (32 * 1024)

enum kind {
    PLAIN,    /* A head without a body. */
    OPENING,  /* A body's size as a uint64_t, then its head. */
    FRAGMENT, /* The next piece of the sender's open body. */
    OFFER,    /* The same, as an Offer. Its sender sends no more until it is answered. */
};

/* One rank's ring and bell, as this process sees them. */
typedef struct {
    PyObject_HEAD
    Ring *ring;
    uint64_t seen_head;
    uint64_t seal;  /* Of its offers; 0 if it makes none. */
    size_t offered; /* The size of the one whose answer it has yet to see. */
    int bell;
    int sender;
    char queued;
    char gone;
} Outbox;

/* Turns a callback's result into 0, or -1 if it raised. */
static inline int discard(PyObject *result)
{
    Py_XDECREF(result);
    return result ? 0 : -1;
}

void outbox_wake(Outbox *outbox);

extern PyTypeObject OutboxType, InboxType;

#endif
