/* A barrier's messages between nodes. See `signal` in _ops/collectives/folding.py.
 *
 * The barrier has not started as far as Python knows, so what arrives for it is kept among the
 * early messages. They stay there, and `posted` counts what was sent, until the barrier is over.
 * So Python can take over at any step.
 */
#include "fastpath.h"

#include <sched.h>

static bool post(PyObject *group, PyObject *signature, PyObject *world_rank)
{
    PyObject *endpoint = PyDict_GetItem(ENGINE(endpoints), world_rank);
    char header[33] = {(char)as_number(job.POST)}; /* `HEADER`, whose last word has four bytes. */
    put_word(header + 1, PyLong_AsUnsignedLongLong(SLOT(group, Group, id)));
    put_word(header + 9, NUMBER(group, Group, started));
    put_word(header + 17, PyLong_AsUnsignedLongLong(signature));
    put_word(header + 25, NUMBER(group, Group, me));
    return endpoint && add(&SLOT(job.exchange, Exchange, surplus), 1)
        && add(&SLOT(group, Group, posted), 1)
        && send_head(endpoint, header, &(Cursor){.at = header + 29}) && job.engine;
}

static bool equal(PyObject *a, PyObject *b)
{
    return PyObject_RichCompareBool(a, b, Py_EQ) > 0;
}

/* Whether the post of `peer` is among the early messages under `key`, or soon comes. */
static bool take(PyObject *key, PyObject *signature, PyObject *peer)
{
    bool crowded = SLOT(job.runtime, Runtime, crowded) == Py_True;
    double deadline = monotonic() + PyFloat_AS_DOUBLE(crowded ? job.PATIENCE : job.SPIN);
    for (;;) {
        PyObject *messages = PyDict_GetItem(job.early, key);
        for (Py_ssize_t i = 0; messages && i < PyList_GET_SIZE(messages); i++) {
            PyObject **message = PySequence_Fast_ITEMS(PyList_GET_ITEM(messages, i));
            if (!equal(message[0], job.POST) || !equal(message[1], signature))
                return false;
            if (equal(message[2], peer))
                return true;
        }
        if (monotonic() > deadline)
            return false;
        int moved = truth(PyObject_CallMethodNoArgs(job.runtime, names.poll));
        if (moved < 0 || !job.engine)
            return false;
        if (!moved && crowded)
            sched_yield();
    }
}

/* Returns whether the barrier is over, and nothing else has come for it. Needs the lock. */
bool follow_script(PyObject *group, PyObject *signature)
{
    PyObject *script = SLOT(group, Group, script);
    if (PyTuple_GET_SIZE(script) == 0)
        return PyDict_GET_SIZE(job.early) == 0;
    PyObject *key = PyTuple_Pack(2, SLOT(group, Group, id), SLOT(group, Group, started));
    bool going = key && job.engine;
    for (Py_ssize_t i = 0; going && i < PyTuple_GET_SIZE(script); i++) {
        PyObject **step = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(script, i));
        going = step[0] == Py_True ? post(group, signature, step[2]) : take(key, signature, step[1]);
    }
    Py_ssize_t posted = NUMBER(group, Group, posted);
    PyObject *taken = going ? PyDict_GetItem(job.early, key) : NULL;
    bool over = taken && PyList_GET_SIZE(taken) == PyTuple_GET_SIZE(script) - posted
        && SLOT(group, Group, broken) == Py_None && PyDict_DelItem(job.early, key) == 0
        && add(&SLOT(group, Group, posted), -posted);
    Py_XDECREF(key);
    return over;
}
