/* What the shortcuts share. They keep no state of their own: they read and write the `__slots__`
 * of the library's Python objects, under the GIL, so both paths always see the same thing. */
#ifndef PGAS_FASTPATH_H
#define PGAS_FASTPATH_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL pgas_numpy_api
#ifndef PGAS_MODULE
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "atomics.h"

/* `enable` is given everything in the next three lists, by name. Each list goes up the layers:
 * _async, _memory, _comm, _ops. */

/* The parts of one job. */
#define JOB(X)                                                                                     \
    X(master)                                                                                      \
    X(heap)                                                                                        \
    X(engine) X(initiator) X(target) X(caller) X(server) X(run_calls)                              \
    X(exchange) X(world) X(early)

/* What is the same for every job, and outlives it. */
#define LIBRARY(X)                                                                                 \
    X(runtime) X(local) X(run_queue) X(Future) X(Persona) X(Completions)                           \
    X(NEVER) X(SPIN) X(LONGEST_SPIN) X(PATIENCE)                                                   \
    X(GlobalPtr) X(GlobalView) X(TYPES)                                                            \
    X(PUT) X(CALLS) X(REPLY) X(MOST_LOAD) X(BATCH_BYTES) X(MESSAGE_COST)                           \
    X(Team) X(WatchedFuture) X(POST)

/* The slots that shortcuts use. Their offsets are found from their classes. */
#define SLOTS(X)                                                                                   \
    X(Runtime, poller) X(Runtime, poll) X(Runtime, failure) X(Runtime, crowded)                    \
    X(ThreadState, current) X(ThreadState, personas) X(ThreadState, in_callback)                   \
    X(ThreadState, listeners) X(ThreadState, sleepers) X(ThreadState, next_turn)                   \
    X(ThreadState, spun_in_vain)                                                                   \
    X(Persona, _tick) X(Persona, _queue) X(Persona, _sent) X(Persona, _thread)                     \
    X(Future, _persona) X(Future, _due) X(Future, _value) X(Future, _failure)                      \
    X(Future, _callbacks)                                                                          \
    X(Promise, _dependencies)                                                                      \
    X(Completions, _requests)                                                                      \
                                                                                                   \
    X(Region, rank) X(Region, key) X(Region, live) X(Region, memory)                               \
    X(GlobalPtr, _region) X(GlobalPtr, _allocation) X(GlobalPtr, _offset) X(GlobalPtr, _dtype)     \
    X(GlobalPtr, _count)                                                                           \
    X(GlobalView, _shape) X(GlobalView, _strides) X(GlobalView, _known_layout)                     \
                                                                                                   \
    X(Engine, lock) X(Engine, endpoints) X(Engine, unfinished) X(Engine, fences)                   \
    X(Engine, direct) X(Engine, new_id) X(Engine, polls) X(Engine, idlers) X(Engine, flags)        \
    X(Engine, _chores) X(Engine, _alarm_at) X(Engine, _unwoken)                                    \
    X(Endpoint, send0) X(Endpoint, messages_sent) X(Endpoint, bytes_sent) X(Endpoint, clear_at)    \
    X(Endpoint, selector) X(Endpoint, load) X(Endpoint, _bundle)                                   \
    X(Endpoint, window) X(Endpoint, batch) X(Endpoint, batched) X(Endpoint, defined)               \
    X(Selector, short_below)                                                                       \
    X(Caller, numbers) X(Caller, awaited) X(Caller, begun) X(Caller, answered)                     \
    X(Server, tables) X(Server, queued) X(Server, gate) X(Server, finished)                        \
                                                                                                   \
    X(Team, _group)                                                                                \
    X(Exchange, surplus)                                                                           \
    X(Group, id) X(Group, me) X(Group, size) X(Group, started) X(Group, active)                    \
    X(Group, ended) X(Group, broken) X(Group, board) X(Group, script) X(Group, posted)             \
    X(Board, index) X(Board, turn) X(Board, slots) X(Board, wakers)                                \
    X(WatchedFuture, _unused)

/* Interned strings: attributes and methods; keywords; and the words of a completion. */
#define NAMES(X)                                                                                   \
    X(append) X(popleft)                                                                           \
    X(thread) X(wake) X(poll) X(fail) X(_require_until_progress)                                   \
    X(attend) X(broke) X(wake_sleepers) X(is_clear) X(track_put) X(_acknowledge)                   \
    X(prepare) X(call) X(follow) X(conclude)                                                       \
    X(cx) X(out) X(team)                                                                           \
    X(operation) X(future) X(promise) X(rpc) X(as_rpc)

/* The shortcuts. */
#define ATTEMPTS(X)                                                                                \
    X(poll) X(run_queue) X(spin) X(await)                                                          \
    X(add) X(index)                                                                                \
    X(on_put) X(on_calls) X(run_calls) X(on_reply)                                                 \
    X(rput) X(rget) X(atomic) X(rpc) X(rpc_ff)                                                     \
    X(barrier) X(reduce_all) X(await_watched) X(drop_watched)

#define DECLARE_OBJECT(name) PyObject *name;
#define DECLARE_SLOT(class, name) Py_ssize_t class##_##name;
extern struct library { LIBRARY(DECLARE_OBJECT) } library;
extern struct offsets { SLOTS(DECLARE_SLOT) } offsets;
extern struct names { NAMES(DECLARE_OBJECT) } names;

/* Any Python code may close the job, or let another thread do so. A call therefore holds its job
 * to the end, as the general function holds its `Rank`, and may borrow from it freely. */
typedef struct {
    Py_ssize_t holders;
    JOB(DECLARE_OBJECT)
} Job;

typedef struct {
    PyObject *const *args; /* Those given by position, then those named in `keywords`. */
    Py_ssize_t count;
    PyObject *keywords;
    PyObject *general, *details;
    PyObject *thread; /* The caller's ThreadState. */
    const Job *job;
} Call;

/* A shortcut returns the call's result; or NULL, with an exception; or DECLINE, without one. */
#define DECLINE NULL
typedef PyObject *Attempt(const Call *call);
#define DECLARE_ATTEMPT(name) Attempt attempt_##name;
ATTEMPTS(DECLARE_ATTEMPT)

#define SLOT(object, class, name) (*(PyObject **)((char *)(object) + offsets.class##_##name))
#define NUMBER(object, class, name) as_number(SLOT(object, class, name))
#define ENGINE(call, name) SLOT((call)->job->engine, Engine, name)
#define DETAIL(call, index) PyTuple_GET_ITEM((call)->details, index)
#define IS(object, class) Py_IS_TYPE(object, (PyTypeObject *)library.class)

/* The value of an `int`. Most have one digit, and need no call. */
static inline Py_ssize_t as_number(PyObject *number)
{
#if PY_VERSION_HEX >= 0x030C0000
    if (PyUnstable_Long_IsCompact((PyLongObject *)number))
        return PyUnstable_Long_CompactValue((PyLongObject *)number);
#else
    if (Py_SIZE(number) == 0 || Py_SIZE(number) == 1)
        return Py_SIZE(number) ? ((PyLongObject *)number)->ob_digit[0] : 0;
#endif
    return PyLong_AsSsize_t(number);
}

/* Adds to the integer in a slot. Returns false, with an exception, if memory ran out. */
static inline bool add(PyObject **slot, Py_ssize_t amount)
{
    PyObject *sum = PyLong_FromSsize_t(as_number(*slot) + amount);
    if (sum)
        Py_SETREF(*slot, sum);
    return sum != NULL;
}

/* Whether a call, whose result is of no use, returned rather than raised. */
static inline bool succeeded(PyObject *result)
{
    Py_XDECREF(result);
    return result != NULL;
}

/* A call's result, which it takes over, as 1 or 0; or -1 if the call raised. */
static inline int truth(PyObject *result)
{
    int answer = result == Py_False ? 0 : result ? PyObject_IsTrue(result) : -1;
    Py_XDECREF(result);
    return answer;
}

/* Whether no fence is in the way of the next operation. */
static inline bool is_clear(const Call *call, PyObject *endpoint)
{
    return NUMBER(endpoint, Endpoint, clear_at) == as_number(ENGINE(call, fences));
}

/* module.c */
bool read_keywords(const Call *call, PyObject *a, PyObject **as_a, PyObject *b, PyObject **as_b);
PyObject *find_by_id(PyObject *dict, PyObject *object);
PyObject *take_exception(void);
PyObject *catch_exception(void);

/* lock.c */
extern PyTypeObject LockType;
bool lock_try(PyObject *lock);
void lock_release(PyObject *lock);

/* passes.c */
int user_pass(const Call *call);

/* waiting.c */
extern PyTypeObject ReadyType;
double monotonic(void);
void yield_if_crowded(void);
double meeting_deadline(void);
PyObject *next_pass(PyObject *persona);
bool owes_wake_up(PyObject *thread);
PyObject *pending_future(PyObject *thread);
PyObject *deferred_future(PyObject *thread, PyObject *type, PyObject *value);

/* completions.c */
typedef struct {
    bool future;
    PyObject *promise, *remote;
    PyObject *prepared; /* The remote call, once copied. The only reference here that is owned. */
} Completions;
bool read_completions(PyObject *cx, bool yields_value, Completions *asked);
bool prepare_completions(const Call *call, Completions *asked);
PyObject *notify(const Call *call, const Completions *asked, PyObject *endpoint, PyObject *value);

/* pointers.c */
#define MOST_AXES 4
typedef struct {
    int count;
    npy_intp shape[MOST_AXES], strides[MOST_AXES];
} Axes;
bool read_axes(PyObject *target, Axes *axes);

/* elements.c */
typedef union {
    uint32_t half;
    uint64_t whole;
    float single;
    double real;
} Word;
int type_code(PyArray_Descr *dtype);
bool to_word(PyObject *value, PyArray_Descr *dtype, int type, Word *word);
void move(char *to, const char *from, size_t nbytes);
bool overlap(PyArrayObject *first, PyArrayObject *second);

/* messages.c */
void put_word(char *at, uint64_t word);
bool send_head(PyObject *endpoint, const char *head, Py_ssize_t size);
PyObject *put_by_message(
    const Call *call, PyObject *endpoint, Py_ssize_t offset, const void *data, Py_ssize_t nbytes);

/* plain.c */
#define MOST_PLAIN 1024 /* The bytes of one call or reply. */
#define PLAIN 0         /* The outcome, as in outcomes.py. */
typedef struct {
    char *at, *end;
} Cursor;
Cursor cursor_over(PyObject *bytes);
bool write_counted(Cursor *to, char code, int32_t number);
bool read_counted(Cursor *from, char code, int32_t *number);
bool write_plain(Cursor *to, PyObject *value);
PyObject *read_plain(Cursor *from);

/* caller.c */
typedef struct {
    PyObject *endpoint, *number, *const *args;
    Py_ssize_t count;
    enum how { AWAITED, ALONE, BATCHED } how;
} Invocation;
PyObject *invoke(const Call *call, const Invocation *rpc);

/* signals.c */
bool follow_script(const Call *call, PyObject *group, PyObject *signature);

#endif
