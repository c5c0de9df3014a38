/* Puts, gets and atomics with nothing to convert. See _ops/rma.py. */
#include "fastpath.h"

/* What a pointer or a view of slices names. Their common slots are those of one base class. */
typedef struct {
    PyObject *region, *endpoint;
    char *address; /* NULL unless this rank can load and store it. */
    PyArray_Descr *dtype;
    Py_ssize_t room; /* For a pointer, how many elements there are. For a view, -1. */
    Axes axes;
    bool rehearsing; /* An operation only finds out whether it would decline. */
} Place;

/* Whether `target` is live, and any fence before it can be settled without waiting. */
static bool find_place(const Call *call, PyObject *target, Place *place)
{
    if (!read_axes(target, &place->axes))
        return false;
    PyObject *region = place->region = SLOT(target, GlobalPtr, _region);
    place->endpoint = PyDict_GetItem(ENGINE(call, endpoints), SLOT(region, Region, rank));
    if (place->endpoint == NULL || SLOT(region, Region, live) != Py_True)
        return false;
    if (!is_clear(call, place->endpoint))
        return truth(PyObject_CallMethodNoArgs(place->endpoint, names.is_clear)) > 0
            && find_place(call, target, place);
    PyObject *memory = SLOT(region, Region, memory);
    place->room = IS(target, GlobalPtr) ? place->axes.shape[0] : -1;
    place->dtype = (PyArray_Descr *)SLOT(target, GlobalPtr, _dtype);
    place->address = memory == Py_None ? NULL
        : PyArray_BYTES((PyArrayObject *)memory) + NUMBER(target, GlobalPtr, _offset);
    return true;
}

static bool copy_view(Place *place, PyArrayObject *local, bool put)
{
    Axes *axes = &place->axes;
    /* numpy would skip a record's padding, and a single element has to move as a word. */
    if (place->dtype->type_num == NPY_VOID || PyArray_SIZE(local) < 2
        || PyArray_NDIM(local) != axes->count
        || !PyArray_CompareLists(PyArray_DIMS(local), axes->shape, axes->count))
        return false;
    PyArrayObject *global = (PyArrayObject *)PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(place->dtype), axes->count, axes->shape,
        axes->strides, place->address, NPY_ARRAY_WRITEABLE, NULL);
    bool copied = global && !overlap(global, local)
        && (place->rehearsing || PyArray_CopyInto(put ? global : local, put ? local : global) == 0);
    Py_XDECREF(global);
    return copied;
}

static bool fits_pointer(const Place *place, PyArrayObject *array)
{
    return PyArray_IS_C_CONTIGUOUS(array) && PyArray_SIZE(array) <= place->room;
}

static bool copy(Place *place, PyArrayObject *local, bool put)
{
    /* During a long copy, another thread may detach the region or close the job. */
    PyObject *mapping = Py_NewRef(SLOT(place->region, Region, memory));
    bool copied = place->room < 0 ? copy_view(place, local, put) : fits_pointer(place, local);
    if (copied && place->room >= 0 && !place->rehearsing) {
        char *data = PyArray_BYTES(local);
        move(put ? place->address : data, put ? data : place->address, PyArray_NBYTES(local));
    }
    Py_DECREF(mapping);
    return copied;
}

static PyArrayObject *as_array_of(PyObject *object, PyArray_Descr *dtype)
{
    bool same = PyArray_CheckExact(object) && PyArray_DESCR((PyArrayObject *)object) == dtype;
    return same ? (PyArrayObject *)object : NULL;
}

/* Whether `place` is a pointer to an element of an atomic type that `value` plainly fits. */
static bool is_scalar_for(const Place *place, PyObject *value, Word *word)
{
    int type = type_code(place->dtype);
    return type >= 0 && place->room > 0 && to_word(value, place->dtype, type, word);
}

/* Each of these three returns the operation's value, or declines without having had an effect. */
typedef PyObject *Perform(const Call *call, Place *place, PyObject *operand);

static PyObject *put(const Call *Py_UNUSED(call), Place *place, PyObject *source)
{
    PyArrayObject *array = as_array_of(source, place->dtype);
    Word word;
    if (array ? !copy(place, array, true) : !is_scalar_for(place, source, &word))
        return DECLINE;
    if (place->rehearsing)
        return Py_NewRef(Py_None);
    if (array == NULL)
        move(place->address, (char *)&word, PyDataType_ELSIZE(place->dtype));
    pgas_fence();
    return Py_NewRef(Py_None);
}

static PyObject *get(const Call *Py_UNUSED(call), Place *place, PyObject *out)
{
    if (out == NULL && place->room >= 0) {
        Word word;
        if (type_code(place->dtype) < 0 || place->room < 1)
            return DECLINE;
        move((char *)&word, place->address, PyDataType_ELSIZE(place->dtype));
        return PyArray_Scalar(&word, place->dtype, NULL);
    }
    Py_INCREF(out ? out : (PyObject *)place->dtype); /* A new array takes over its dtype. */
    if (out == NULL)
        out = PyArray_Empty(place->axes.count, place->axes.shape, place->dtype, 0);
    PyArrayObject *array = out ? as_array_of(out, place->dtype) : NULL;
    if (!array || !PyArray_ISWRITEABLE(array) || !copy(place, array, false))
        Py_CLEAR(out);
    return out;
}

/* An atomic's details are its code, and whether it fetches. */
#define OP(call) ((int)as_number(DETAIL(call, 0)))
#define FETCHES(call) (DETAIL(call, 1) == Py_True)

static PyObject *update(const Call *call, Place *place, PyObject *Py_UNUSED(operand))
{
    int type = type_code(place->dtype);
    size_t size = pgas_type_size(type);
    if (place->room < 1 || !pgas_atomic_supported(OP(call), type)
        || (uintptr_t)place->address % size)
        return DECLINE;
    Word word;
    uint64_t given[2] = {0, 0}; /* The operand, which is the last argument; the expected value. */
    for (int i = 0; i < call->count - 1; i++) {
        if (!to_word(call->args[call->count - 1 - i], place->dtype, type, &word))
            return DECLINE;
        given[i] = size == 4 ? word.half : word.whole;
    }
    if (place->rehearsing)
        return Py_NewRef(Py_None);
    uint64_t old = pgas_atomic_apply(place->address, OP(call), type, given[0], given[1]);
    word = size == 4 ? (Word){.half = (uint32_t)old} : (Word){.whole = old};
    return FETCHES(call) ? PyArray_Scalar(&word, place->dtype, NULL) : Py_NewRef(Py_None);
}

static bool find_mapped(const Call *call, PyObject *target, Place *place)
{
    return find_place(call, target, place) && place->address;
}

static PyObject *directly(
    const Call *call, Perform *perform, PyObject *target, PyObject *operand, Completions *asked)
{
    Place place;
    /* Preparing a remote call runs the user's code. That must not be for nothing, and afterwards
     * the place may be gone. */
    place.rehearsing = true;
    if (asked->remote
        && !(find_mapped(call, target, &place) && succeeded(perform(call, &place, operand))
             && prepare_completions(call, asked)))
        return DECLINE;
    place.rehearsing = false;
    PyObject *result = find_mapped(call, target, &place) ? perform(call, &place, operand) : DECLINE;
    if (result && !add(&ENGINE(call, direct), 1))
        Py_CLEAR(result);
    if (result)
        result = notify(call, asked, place.endpoint, result);
    Py_XDECREF(asked->prepared);
    return result;
}

static PyObject *put_elsewhere(const Call *call, PyObject *source, PyObject *target)
{
    Place place;
    Word word;
    if (!find_place(call, target, &place) || place.address || NUMBER(place.region, Region, key))
        return DECLINE;
    PyArrayObject *array = as_array_of(source, place.dtype);
    if (array ? !fits_pointer(&place, array) : !is_scalar_for(&place, source, &word))
        return DECLINE;
    return put_by_message(call, place.endpoint, NUMBER(target, GlobalPtr, _offset),
                          array ? PyArray_DATA(array) : &word,
                          array ? PyArray_NBYTES(array) : PyDataType_ELSIZE(place.dtype));
}

PyObject *attempt_rput(const Call *call)
{
    PyObject *cx = NULL;
    Completions asked;
    if (call->count != 2 || !read_keywords(call, names.cx, &cx, NULL, NULL)
        || !read_completions(cx, false, &asked))
        return DECLINE;
    PyObject *result = directly(call, put, call->args[1], call->args[0], &asked);
    if (result || cx || PyErr_Occurred())
        return result;
    return put_elsewhere(call, call->args[0], call->args[1]);
}

PyObject *attempt_rget(const Call *call)
{
    PyObject *cx = NULL, *out = call->count == 2 ? call->args[1] : NULL;
    Completions asked;
    if (call->count < 1 || call->count > 2
        || !read_keywords(call, names.cx, &cx, out ? NULL : names.out, &out)
        || !read_completions(cx, out == NULL, &asked))
        return DECLINE;
    return directly(call, get, call->args[0], out, &asked);
}

PyObject *attempt_atomic(const Call *call)
{
    PyObject *cx = NULL;
    Completions asked;
    int operands = OP(call) == PGAS_LOAD ? 0 : OP(call) == PGAS_COMPARE_EXCHANGE ? 2 : 1;
    if (call->count != 1 + operands || !read_keywords(call, names.cx, &cx, NULL, NULL)
        || !read_completions(cx, FETCHES(call), &asked))
        return DECLINE;
    return directly(call, update, call->args[0], NULL, &asked);
}
