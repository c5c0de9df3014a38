/* Puts, gets and atomics with the default completion and nothing to convert. See _ops/rma.py. */
#include "fastpath.h"

#include <float.h>
#include <math.h>

#define BRIEF_COPY (64 * 1024) /* A longer one lets other threads run. */

/* What a pointer or a view of slices names. Their common slots are those of one base class. */
typedef struct {
    PyObject *region;
    PyArray_Descr *dtype;
    Py_ssize_t offset;
    Py_ssize_t room; /* For a pointer, how many elements there are. For a view, -1. */
    int axes;
    npy_intp shape[4], strides[4];
} Place;

static bool find_place(PyObject *target, Place *place)
{
    if (Py_IS_TYPE(target, (PyTypeObject *)job.GlobalPtr)) {
        place->room = NUMBER(target, GlobalPtr, _count);
    } else if (Py_IS_TYPE(target, (PyTypeObject *)job.GlobalView)) {
        PyObject *shape = SLOT(target, GlobalView, _shape);
        PyObject *strides = SLOT(target, GlobalView, _strides);
        if (strides == Py_None || PyTuple_GET_SIZE(shape) > (int)Py_ARRAY_LENGTH(place->shape))
            return false;
        place->room = -1;
        place->axes = (int)PyTuple_GET_SIZE(shape);
        for (int axis = 0; axis < place->axes; axis++) {
            place->shape[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, axis));
            place->strides[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(strides, axis));
        }
    } else {
        return false;
    }
    place->region = SLOT(target, GlobalPtr, _region);
    place->dtype = (PyArray_Descr *)SLOT(target, GlobalPtr, _dtype);
    place->offset = NUMBER(target, GlobalPtr, _offset);
    return !PyErr_Occurred() && SLOT(place->region, Region, live) == Py_True;
}

/* The address of `place`, if this rank can load and store it and no fence is in the way. */
static char *direct_address(const Place *place)
{
    if (SLOT(place->region, Region, memory) == Py_None)
        return NULL;
    PyObject *endpoint = PyDict_GetItem(ENGINE(endpoints), SLOT(place->region, Region, rank));
    if (endpoint == NULL || !is_clear(endpoint))
        return NULL;
    return PyArray_BYTES((PyArrayObject *)SLOT(place->region, Region, memory)) + place->offset;
}

/* Takes over `value`. */
static PyObject *finished(const Call *call, PyObject *value)
{
    if (value && job.engine == NULL) { /* Closed during a long copy. Python says what that means. */
        Py_DECREF(value);
        return DECLINE;
    }
    if (value && !add(&ENGINE(direct), 1))
        Py_CLEAR(value);
    return value ? deferred_future(call->thread, value) : NULL;
}

/* Scalars. */

typedef union {
    uint32_t half;
    uint64_t whole;
    float single;
    double real;
} Word;

static int type_code(PyArray_Descr *dtype)
{
    for (int code = 0; code < PGAS_TYPE_COUNT; code++)
        if (PyTuple_GET_ITEM(job.TYPES, code) == (PyObject *)dtype)
            return code;
    return -1;
}

/* `value` as an element of a type that atomics work on, if it plainly fits. */
static bool to_word(PyObject *value, PyArray_Descr *dtype, int type, Word *word)
{
    double real;
    if (Py_IS_TYPE(value, dtype->typeobj)) {
        PyArray_ScalarAsCtype(value, word);
        return true;
    }
    if (PyLong_CheckExact(value)) {
        int overflow;
        long long n = PyLong_AsLongLongAndOverflow(value, &overflow);
        bool small = !overflow && -(1 << 24) <= n && n <= 1 << 24;
        switch (overflow ? -1 : type) {
        case PGAS_INT32: word->half = (uint32_t)n; return INT32_MIN <= n && n <= INT32_MAX;
        case PGAS_UINT32: word->half = (uint32_t)n; return 0 <= n && n <= UINT32_MAX;
        case PGAS_INT64: word->whole = (uint64_t)n; return true;
        case PGAS_UINT64: word->whole = (uint64_t)n; return 0 <= n;
        }
        if (!small)
            return false;
        real = (double)n;
    } else if (PyFloat_CheckExact(value) && type >= PGAS_FLOAT32) {
        real = PyFloat_AS_DOUBLE(value);
    } else {
        return false;
    }
    if (type == PGAS_FLOAT64)
        word->real = real;
    else if (fabs(real) <= FLT_MAX)
        word->single = (float)real;
    else
        return false;
    return true;
}

/* Copies. */

/* An aligned word moves in one instruction, so that it can be a flag; memmove might take two. */
static void move(char *to, const char *from, size_t nbytes)
{
#define MOVE_AS(type)                                                                \
    if (nbytes == sizeof(type)) {                                                    \
        type word;                                                                   \
        if ((uintptr_t)from % sizeof word)                                           \
            memcpy(&word, from, sizeof word);                                        \
        else                                                                         \
            word = atomic_load_explicit((_Atomic type *)from, memory_order_acquire); \
        if ((uintptr_t)to % sizeof word)                                             \
            memcpy(to, &word, sizeof word);                                          \
        else                                                                         \
            atomic_store_explicit((_Atomic type *)to, word, memory_order_release);   \
        return;                                                                      \
    }
    MOVE_AS(uint64_t) MOVE_AS(uint32_t) MOVE_AS(uint16_t) MOVE_AS(uint8_t)
    if (nbytes <= BRIEF_COPY) {
        memmove(to, from, nbytes);
        return;
    }
    Py_BEGIN_ALLOW_THREADS
    memmove(to, from, nbytes);
    Py_END_ALLOW_THREADS
}

static bool overlap(PyArrayObject *first, PyArrayObject *second)
{
    char *low[2], *high[2];
    for (int i = 0; i < 2; i++) {
        PyArrayObject *array = i ? second : first;
        low[i] = PyArray_BYTES(array);
        high[i] = low[i] + PyArray_ITEMSIZE(array);
        for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
            npy_intp reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
            *(reach < 0 ? &low[i] : &high[i]) += reach;
        }
    }
    return low[0] < high[1] && low[1] < high[0];
}

static bool copy_view(Place *place, char *address, PyArrayObject *local, bool put)
{
    /* numpy would skip a record's padding, and a single element has to move as a word. */
    if (place->dtype->type_num == NPY_VOID || PyArray_SIZE(local) < 2
        || PyArray_NDIM(local) != place->axes
        || !PyArray_CompareLists(PyArray_DIMS(local), place->shape, place->axes))
        return false;
    PyArrayObject *global = (PyArrayObject *)PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(place->dtype), place->axes, place->shape,
        place->strides, address, NPY_ARRAY_WRITEABLE, NULL);
    bool copied = global && !overlap(global, local)
        && PyArray_CopyInto(put ? global : local, put ? local : global) == 0;
    Py_XDECREF(global);
    return copied;
}

static bool fits_pointer(const Place *place, PyArrayObject *array)
{
    return PyArray_IS_C_CONTIGUOUS(array) && PyArray_SIZE(array) <= place->room;
}

static bool copy(Place *place, char *address, PyArrayObject *local, bool put)
{
    PyObject *mapping = Py_NewRef(SLOT(place->region, Region, memory));
    bool copied = place->room < 0 ? copy_view(place, address, local, put) : fits_pointer(place, local);
    if (copied && place->room >= 0) {
        char *data = PyArray_BYTES(local);
        move(put ? address : data, put ? data : address, PyArray_NBYTES(local));
    }
    Py_DECREF(mapping);
    return copied;
}

static PyArrayObject *as_array_of(PyObject *object, PyArray_Descr *dtype)
{
    bool same = PyArray_CheckExact(object) && PyArray_DESCR((PyArrayObject *)object) == dtype;
    return same ? (PyArrayObject *)object : NULL;
}

/* The shortcuts. */

/* A put to another node: Python sends it if it is short, and otherwise answers None. */
static PyObject *put_by_message(const Call *call, const void *data, Py_ssize_t nbytes)
{
    if (nbytes > BRIEF_COPY)
        return DECLINE;
    PyObject *args[] = {job.initiator, PyBytes_FromStringAndSize(data, nbytes), call->args[1]};
    PyObject *future = args[1] ? PyObject_VectorcallMethod(names.put_bytes, args, 3, NULL) : NULL;
    Py_XDECREF(args[1]);
    if (future == Py_None)
        Py_CLEAR(future);
    return future;
}

PyObject *attempt_rput(const Call *call)
{
    Place place;
    if (call->count != 2 || call->keywords || !find_place(call->args[1], &place))
        return DECLINE;
    char *address = direct_address(&place);
    bool remote = SLOT(place.region, Region, memory) == Py_None;
    PyArrayObject *array = as_array_of(call->args[0], place.dtype);
    if (array) {
        if (remote && fits_pointer(&place, array))
            return put_by_message(call, PyArray_DATA(array), PyArray_NBYTES(array));
        if (!address || !copy(&place, address, array, true))
            return DECLINE;
    } else {
        Word word;
        int type = type_code(place.dtype);
        if (type < 0 || place.room < 1 || !to_word(call->args[0], place.dtype, type, &word))
            return DECLINE;
        if (remote)
            return put_by_message(call, &word, pgas_type_size(type));
        if (!address)
            return DECLINE;
        move(address, (char *)&word, pgas_type_size(type));
    }
    pgas_fence();
    return finished(call, Py_NewRef(Py_None));
}

PyObject *attempt_rget(const Call *call)
{
    Place place;
    bool named = call->keywords && PyTuple_GET_SIZE(call->keywords) == 1
        && PyTuple_GET_ITEM(call->keywords, 0) == names.out;
    Py_ssize_t count = call->count + named;
    if (call->count < 1 || count > 2 || (call->keywords && !named)
        || !find_place(call->args[0], &place))
        return DECLINE;
    char *address = direct_address(&place);
    if (address == NULL)
        return DECLINE;
    PyObject *out;
    if (count == 2) {
        out = Py_NewRef(call->args[1]);
    } else if (place.room < 0) {
        out = PyArray_Empty(place.axes, place.shape, (PyArray_Descr *)Py_NewRef(place.dtype), 0);
    } else {
        Word word;
        int type = type_code(place.dtype);
        if (type < 0 || place.room < 1)
            return DECLINE;
        move((char *)&word, address, pgas_type_size(type));
        return finished(call, PyArray_Scalar(&word, place.dtype, NULL));
    }
    PyArrayObject *array = out ? as_array_of(out, place.dtype) : NULL;
    if (array && PyArray_ISWRITEABLE(array) && copy(&place, address, array, false))
        return finished(call, out);
    Py_XDECREF(out);
    return DECLINE;
}

/* Its details are the operation's code, and whether it fetches. */
PyObject *attempt_atomic(const Call *call)
{
    int op = (int)PyLong_AsLong(PyTuple_GET_ITEM(call->details, 0));
    int count = op == PGAS_LOAD ? 0 : op == PGAS_COMPARE_EXCHANGE ? 2 : 1;
    Place place;
    if (call->count != 1 + count || call->keywords || !find_place(call->args[0], &place))
        return DECLINE;
    int type = type_code(place.dtype);
    size_t size = pgas_type_size(type);
    char *address = direct_address(&place);
    if (!address || place.room < 1 || !pgas_atomic_supported(op, type) || (uintptr_t)address % size)
        return DECLINE;
    Word word;
    uint64_t given[2] = {0, 0}; /* The operand, which is the last argument; the expected value. */
    for (int i = 0; i < count; i++) {
        if (!to_word(call->args[count - i], place.dtype, type, &word))
            return DECLINE;
        given[i] = size == 4 ? word.half : word.whole;
    }
    uint64_t old = pgas_atomic_apply(address, op, type, given[0], given[1]);
    if (PyTuple_GET_ITEM(call->details, 1) != Py_True)
        return finished(call, Py_NewRef(Py_None));
    word = size == 4 ? (Word){.half = (uint32_t)old} : (Word){.whole = old};
    return finished(call, PyArray_Scalar(&word, place.dtype, NULL));
}
