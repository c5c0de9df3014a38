/* A barrier's messages between nodes. See `signal` in _ops/collectives/folding.py.
 *
 * The barrier has not started as far as Python knows, so what arrives for it is kept among the
 * early messages. They stay there, and `posted` counts what was sent, until the barrier is over.
 * So Python can take over at any step.
 */
#include "fastpath.h"

/* `HEADER`: a kind, then words that are packed and little-endian. The last has four bytes. */
enum { TEAM = 1, SERIAL = 9, SIGNATURE = 17, SENDER = 25, END = 29 };

static bool post(const Call *call, PyObject *group, PyObject *signature, PyObject *world_rank)
{
    PyObject *endpoint = PyDict_GetItem(ENGINE(call, endpoints), world_rank);
    char header[SENDER + 8] = {(char)as_number(library.POST)};
    put_word(header + TEAM, PyLong_AsUnsignedLongLong(SLOT(group, Group, id)));
    put_word(header + SERIAL, NUMBER(group, Group, started));
    put_word(header + SIGNATURE, PyLong_AsUnsignedLongLong(signature));
    put_word(header + SENDER, NUMBER(group, Group, me));
    return endpoint && add(&SLOT(call->job->exchange, Exchange, surplus), 1)
        && add(&SLOT(group, Group, posted), 1) && send_head(endpoint, header, END);
}

static bool equal(PyObject *a, PyObject *b)
{
    return PyObject_RichCompareBool(a, b, Py_EQ) > 0;
}

/* Whether the post of `peer` is among the early messages under `key`, or soon comes. */
static bool take(PyObject *early, PyObject *key, PyObject *signature, PyObject *peer)
{
    double deadline = meeting_deadline();
    for (;;) {
        PyObject *messages = PyDict_GetItem(early, key);
        for (Py_ssize_t i = 0; messages && i < PyList_GET_SIZE(messages); i++) {
            PyObject **message = PySequence_Fast_ITEMS(PyList_GET_ITEM(messages, i));
            if (!equal(message[0], library.POST) || !equal(message[1], signature))
                return false;
            if (equal(message[2], peer))
                return true;
        }
        if (monotonic() > deadline)
            return false;
        int moved = truth(PyObject_CallMethodNoArgs(library.runtime, names.poll));
        if (moved < 0)
            return false;
        if (!moved)
            yield_if_crowded();
    }
}

/* Returns whether the barrier is over, and nothing else has come for it. Needs the lock. */
bool follow_script(const Call *call, PyObject *group, PyObject *signature)
{
    PyObject *script = SLOT(group, Group, script), *early = call->job->early;
    if (PyTuple_GET_SIZE(script) == 0)
        return PyDict_GET_SIZE(early) == 0;
    PyObject *key = PyTuple_Pack(2, SLOT(group, Group, id), SLOT(group, Group, started));
    bool going = key != NULL;
    for (Py_ssize_t i = 0; going && i < PyTuple_GET_SIZE(script); i++) {
        PyObject **step = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(script, i));
        going = step[0] == Py_True ? post(call, group, signature, step[2])
                                   : take(early, key, signature, step[1]);
    }
    Py_ssize_t posted = NUMBER(group, Group, posted);
    PyObject *taken = going ? PyDict_GetItem(early, key) : NULL;
    bool over = taken && PyList_GET_SIZE(taken) == PyTuple_GET_SIZE(script) - posted
        && SLOT(group, Group, broken) == Py_None && PyDict_DelItem(early, key) == 0
        && add(&SLOT(group, Group, posted), -posted);
    Py_XDECREF(key);
    return over;
}
