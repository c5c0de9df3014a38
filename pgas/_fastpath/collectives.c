/* A barrier, or a small reduction among the ranks of one node. See _ops/collectives/board.py.
 *
 * The call posts on the team's board and waits briefly for the other members. If they are late, or
 * anything is unusual, it declines: Python then posts the same bytes again, which nobody can tell.
 */
#include "fastpath.h"

#include <math.h>
#include <stdalign.h>

#include "copy.h"

#define CAPACITY (32 * 1024 + 96)
#define MULTIPLIER UINT64_C(0x9E3779B97F4A7C15) /* As in `sign`. */

typedef struct {
    _Atomic uint64_t turn;
    uint64_t number, signature, length;
    char payload[CAPACITY];
} Post;

typedef struct {
    PyObject *group, *board, *slots; /* Without a board, `slots` is NULL. */
} Meeting;

static Post *post_of(const Meeting *meeting, Py_ssize_t member)
{
    return PyMemoryView_GET_BUFFER(PyTuple_GET_ITEM(meeting->slots, member))->buf;
}

/* The group of `team`, if the caller may start a collective on it, and it has none in flight. */
static PyObject *find_group(const Call *call, PyObject *team)
{
    PyObject *group = call->job->world;
    if (team && team != Py_None)
        group = IS(team, Team) ? SLOT(team, Team, _group) : NULL;
    if (!group || SLOT(group, Group, ended) != Py_False || SLOT(group, Group, broken) != Py_None
        || PyDict_GET_SIZE(SLOT(group, Group, active)) > 0 || NUMBER(group, Group, posted) > 0
        || SLOT(call->thread, ThreadState, in_callback) != Py_False
        || SLOT(call->thread, ThreadState, current) != call->job->master)
        return NULL;
    return group;
}

/* Posts, and returns whether every member soon posted the same collective. */
static bool meet(const Meeting *meeting, uint64_t signature, const void *payload, size_t length)
{
    uint64_t turn = NUMBER(meeting->board, Board, turn) + 1;
    Post *own = post_of(meeting, NUMBER(meeting->board, Board, index));
    uint64_t number = own->number = NUMBER(meeting->group, Group, started);
    own->signature = signature;
    own->length = length;
    pgas_copy(own->payload, payload, length);
    atomic_store_explicit(&own->turn, turn, memory_order_release);
    pgas_fence();

    double deadline = 0; /* It stays so if this member is the last, which wakes the others. */
    for (Py_ssize_t member = 0; member < PyTuple_GET_SIZE(meeting->slots); member++) {
        Post *post = post_of(meeting, member);
        while (atomic_load_explicit(&post->turn, memory_order_acquire) != turn) {
            if (deadline == 0)
                deadline = meeting_deadline();
            else if (monotonic() > deadline)
                return false;
            yield_if_crowded();
        }
        if (post->number != number || post->signature != signature)
            return false;
    }
    PyObject *wakers = SLOT(meeting->board, Board, wakers);
    for (Py_ssize_t i = 0; deadline == 0 && i < PyTuple_GET_SIZE(wakers); i++)
        if (!succeeded(PyObject_CallNoArgs(PyTuple_GET_ITEM(wakers, i))))
            return false;
    return true;
}

/* Counts the collective, and gives its future, which knows its call site. Takes over `value`. */
static PyObject *conclude(const Call *call, const Meeting *meeting, PyObject *value)
{
    if ((meeting->slots && !add(&SLOT(meeting->board, Board, turn), 1))
        || !add(&SLOT(meeting->group, Group, started), 1))
        Py_CLEAR(value);
    PyObject *future = deferred_future(call->thread, library.WatchedFuture, value);
    PyFrameObject *frame = PyEval_GetFrame();
    if (future && frame) {
        PyObject *code = (PyObject *)PyFrame_GetCode(frame);
        PyObject *offset = PyLong_FromLong(PyFrame_GetLasti(frame));
        PyObject *site = offset ? PyTuple_Pack(2, code, offset) : NULL;
        PyObject *name = DETAIL(call, 0);
        if (!site || !(SLOT(future, WatchedFuture, _unused) = PyTuple_Pack(2, name, site)))
            Py_CLEAR(future);
        Py_DECREF(code);
        Py_XDECREF(offset);
        Py_XDECREF(site);
    }
    return future;
}

typedef PyObject *Collective(const Call *call, const Meeting *meeting, PyObject *out);

/* Runs `collective` under the engine's lock, if that and the team are free. */
static PyObject *convene(const Call *call, Collective *collective, PyObject *team, PyObject *out)
{
    PyObject *lock = ENGINE(call, lock), *group = find_group(call, team);
    if (group == NULL || !lock_try(lock))
        return DECLINE;
    Meeting meeting = {group, Py_NewRef(SLOT(group, Group, board))}; /* Closing drops the board. */
    if (meeting.board != Py_None)
        meeting.slots = PyTuple_GET_ITEM(SLOT(meeting.board, Board, slots),
                                         (NUMBER(meeting.board, Board, turn) + 1) % 2);
    PyObject *result = collective(call, &meeting, out);
    lock_release(lock);
    Py_DECREF(meeting.board);
    return result;
}

static PyObject *barrier(const Call *call, const Meeting *meeting, PyObject *Py_UNUSED(out))
{
    PyObject *signature = DETAIL(call, 1);
    if (PySet_GET_SIZE(ENGINE(call, unfinished)) > 0
        || (meeting->slots && !meet(meeting, PyLong_AsUnsignedLongLong(signature), "", 0))
        || !follow_script(call, meeting->group, signature))
        return DECLINE;
    return conclude(call, meeting, Py_NewRef(Py_None));
}

/* Its details are the name and the signature. */
PyObject *attempt_barrier(const Call *call)
{
    PyObject *team = NULL;
    if (call->count != 0 || !read_keywords(call, names.team, &team, NULL, NULL))
        return DECLINE;
    return convene(call, barrier, team, NULL);
}

/* Each op gets a loop of its own, which the compiler can vectorise. */
#define EACH(T, outcome)                                          \
    for (size_t i = 0; i < count; i++) {                          \
        T a = ((T *)total)[i], b = ((const T *)next)[i];          \
        ((T *)total)[i] = (outcome);                              \
    }                                                             \
    return

/* Signed integers wrap as `Bits` do. A NaN on either side of a comparison is the outcome. */
#define COMBINE(T, Bits)                                          \
    switch (op) {                                                 \
    case PGAS_ADD: EACH(Bits, a + b);                             \
    case PGAS_MUL: EACH(Bits, a * b);                             \
    case PGAS_MIN: EACH(T, (a < b) | (a != a) ? a : b);           \
    default: EACH(T, (a > b) | (a != a) ? a : b);                 \
    }

static void combine(int op, int type, void *restrict total, const void *restrict next, size_t count)
{
    if (op >= PGAS_BIT_AND)
        count *= pgas_type_size(type) / sizeof(uint32_t);
    switch (op) {
    case PGAS_BIT_AND: EACH(uint32_t, a & b);
    case PGAS_BIT_OR: EACH(uint32_t, a | b);
    case PGAS_BIT_XOR: EACH(uint32_t, a ^ b);
    }
    switch (type) {
    case PGAS_INT32: COMBINE(int32_t, uint32_t)
    case PGAS_UINT32: COMBINE(uint32_t, uint32_t)
    case PGAS_INT64: COMBINE(int64_t, uint64_t)
    case PGAS_UINT64: COMBINE(uint64_t, uint64_t)
    case PGAS_FLOAT32: COMBINE(float, float)
    case PGAS_FLOAT64: COMBINE(double, double)
    }
}

/* Folds the posts into `total`, and returns whether numpy would surely give the same bits: it
 * makes its own choice between two NaNs, and between 0.0 and -0.0. */
static bool fold(const Meeting *meeting, int op, int type, void *total, size_t length)
{
    size_t count = length / pgas_type_size(type);
    pgas_copy(total, post_of(meeting, 0)->payload, length);
    for (Py_ssize_t member = 1; member < PyTuple_GET_SIZE(meeting->slots); member++)
        combine(op, type, total, post_of(meeting, member)->payload, count);
    bool doubtful = false, chooses = op == PGAS_MIN || op == PGAS_MAX;
    for (size_t i = 0; type >= PGAS_FLOAT32 && i < count; i++) {
        double real = type == PGAS_FLOAT32 ? ((float *)total)[i] : ((double *)total)[i];
        doubtful |= isnan(real) || (chooses && real == 0);
    }
    return !doubtful;
}

static bool is_dense_array(PyObject *object)
{
    return PyArray_CheckExact(object) && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)object);
}

static PyObject *reduce_all(const Call *call, const Meeting *meeting, PyObject *out)
{
    PyArrayObject *value = (PyArrayObject *)call->args[0], *into = (PyArrayObject *)out;
    PyObject *function = call->count == 2 ? call->args[1] : DETAIL(call, 1);
    PyObject *recipe = find_by_id(DETAIL(call, 2), function);
    int op = recipe ? (int)PyLong_AsLong(PyTuple_GET_ITEM(recipe, 0)) : -1;
    int type = type_code(PyArray_DESCR(value));
    size_t length = PyArray_SIZE(value) * pgas_type_size(type);
    if (!pgas_atomic_supported(op, type) || length > CAPACITY || !meeting->slots
        || PyTuple_GET_SIZE(meeting->slots) != NUMBER(meeting->group, Group, size)
        || PyDict_GET_SIZE(call->job->early) > 0
        || (out && !(is_dense_array(out) && PyArray_DESCR(into) == PyArray_DESCR(value)
                     && PyArray_ISWRITEABLE(into) && PyArray_SAMESHAPE(into, value))))
        return DECLINE;

    uint64_t signature = PyLong_AsUnsignedLongLong(PyTuple_GET_ITEM(recipe, 1 + type));
    signature = signature * MULTIPLIER + PyArray_NDIM(value);
    for (int axis = 0; axis < PyArray_NDIM(value); axis++)
        signature = signature * MULTIPLIER + PyArray_DIM(value, axis);
    alignas(64) char total[CAPACITY];
    if (!meet(meeting, 2 * signature + 1, PyArray_DATA(value), length)
        || !fold(meeting, op, type, total, length))
        return DECLINE;
    out = out ? Py_NewRef(out) : PyArray_NewLikeArray(value, NPY_CORDER, NULL, 0);
    if (out == NULL)
        return NULL;
    pgas_copy(PyArray_DATA((PyArrayObject *)out), total, length);
    return conclude(call, meeting, out);
}

/* Its details are the name; the default op; and by an op's id, its code and, for each type, the
 * signature before the shape. */
PyObject *attempt_reduce_all(const Call *call)
{
    PyObject *team = NULL, *out = NULL;
    if (call->count < 1 || call->count > 2 || !is_dense_array(call->args[0])
        || !read_keywords(call, names.team, &team, names.out, &out))
        return DECLINE;
    return convene(call, reduce_all, team, out);
}

/* A collective's future is used once it is awaited, and then has nothing to say when dropped. */

static PyObject **unused_of(const Call *call)
{
    bool watched = call->count == 1 && IS(call->args[0], WatchedFuture);
    return watched ? &SLOT(call->args[0], WatchedFuture, _unused) : NULL;
}

PyObject *attempt_await_watched(const Call *call)
{
    PyObject **unused = unused_of(call);
    if (unused == NULL)
        return DECLINE;
    Py_XSETREF(*unused, Py_NewRef(Py_None));
    return attempt_await(call);
}

PyObject *attempt_drop_watched(const Call *call)
{
    PyObject **unused = unused_of(call);
    return unused && *unused == Py_None ? Py_NewRef(Py_None) : DECLINE;
}
