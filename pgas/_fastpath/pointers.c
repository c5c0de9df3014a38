/* Moving a pointer, and indexing with ints and slices that select something. See pointer.py. */
#include "fastpath.h"

/* A pointer or view of the same region, allocation and dtype as `base`, `bytes` further on. */
static PyObject *derive(PyObject *type, PyObject *base, Py_ssize_t bytes)
{
    PyObject *made = ((PyTypeObject *)type)->tp_alloc((PyTypeObject *)type, 0);
    if (made == NULL)
        return NULL;
    SLOT(made, GlobalPtr, _region) = Py_NewRef(SLOT(base, GlobalPtr, _region));
    SLOT(made, GlobalPtr, _allocation) = Py_NewRef(SLOT(base, GlobalPtr, _allocation));
    SLOT(made, GlobalPtr, _dtype) = Py_NewRef(SLOT(base, GlobalPtr, _dtype));
    SLOT(made, GlobalPtr, _offset) = Py_NewRef(SLOT(base, GlobalPtr, _offset));
    if (!add(&SLOT(made, GlobalPtr, _offset), bytes))
        Py_CLEAR(made);
    return made;
}

static Py_ssize_t itemsize_of(PyObject *base)
{
    return PyDataType_ELSIZE((PyArray_Descr *)SLOT(base, GlobalPtr, _dtype));
}

static PyObject *pointer_at(PyObject *base, Py_ssize_t bytes)
{
    PyObject *pointer = derive(library.GlobalPtr, base, bytes);
    if (pointer == NULL)
        return NULL;
    Py_ssize_t end = as_number(PyTuple_GET_ITEM(SLOT(base, GlobalPtr, _allocation), 1));
    Py_ssize_t count = (end - NUMBER(pointer, GlobalPtr, _offset)) / itemsize_of(base);
    if (!(SLOT(pointer, GlobalPtr, _count) = PyLong_FromSsize_t(count)))
        Py_CLEAR(pointer);
    return pointer;
}

/* Whether `object` is an `int` from `low` to `high`. */
static bool is_between(PyObject *object, Py_ssize_t low, Py_ssize_t high, Py_ssize_t *number)
{
    int overflow = 1;
    if (PyLong_CheckExact(object))
        *number = PyLong_AsLongAndOverflow(object, &overflow);
    return !overflow && low <= *number && *number <= high;
}

PyObject *attempt_add(const Call *call)
{
    Py_ssize_t k;
    if (call->count != 2 || !IS(call->args[0], GlobalPtr)
        || !is_between(call->args[1], 1, NUMBER(call->args[0], GlobalPtr, _count), &k))
        return DECLINE;
    return pointer_at(call->args[0], k * itemsize_of(call->args[0]));
}

/* Reads the shape and strides of a pointer, or of a view made of slices. */
bool read_axes(PyObject *target, Axes *axes)
{
    if (IS(target, GlobalPtr)) {
        axes->count = 1;
        axes->shape[0] = NUMBER(target, GlobalPtr, _count);
        axes->strides[0] = itemsize_of(target);
        return true;
    }
    if (!IS(target, GlobalView))
        return false;
    PyObject *shape = SLOT(target, GlobalView, _shape);
    PyObject *strides = SLOT(target, GlobalView, _strides);
    if (strides == Py_None || PyTuple_GET_SIZE(shape) > MOST_AXES)
        return false;
    axes->count = (int)PyTuple_GET_SIZE(shape);
    for (int axis = 0; axis < axes->count; axis++) {
        axes->shape[axis] = as_number(PyTuple_GET_ITEM(shape, axis));
        axes->strides[axis] = as_number(PyTuple_GET_ITEM(strides, axis));
    }
    if (!PyErr_Occurred())
        return true;
    PyErr_Clear(); /* An empty view may have strides of any size. */
    return false;
}

static bool is_plain(PyObject *bound)
{
    return bound == Py_None || PyLong_CheckExact(bound);
}

static bool read_slice(PyObject *term, Py_ssize_t *start, Py_ssize_t *stop, Py_ssize_t *step)
{
    PySliceObject *slice = (PySliceObject *)term;
    return PySlice_Check(term) && is_plain(slice->start) && is_plain(slice->stop)
        && (slice->step == Py_None || (is_plain(slice->step) && PyObject_IsTrue(slice->step)))
        && PySlice_Unpack(term, start, stop, step) == 0;
}

PyObject *attempt_index(const Call *call)
{
    Axes old, new = {0};
    if (call->count != 2 || !read_axes(call->args[0], &old))
        return DECLINE;
    PyObject *base = call->args[0], *key = call->args[1];
    PyObject *const *terms = PyTuple_CheckExact(key) ? PySequence_Fast_ITEMS(key) : &call->args[1];
    Py_ssize_t given = PyTuple_CheckExact(key) ? PyTuple_GET_SIZE(key) : 1, bytes = 0;
    if (given < 1 || given > old.count)
        return DECLINE;
    for (int axis = 0; axis < old.count; axis++) {
        Py_ssize_t length = old.shape[axis], start = 0, stop = length, step = 1;
        if (axis < given && is_between(terms[axis], -length, length - 1, &start)) {
            bytes += (start < 0 ? start + length : start) * old.strides[axis];
            continue;
        }
        if (axis < given && !read_slice(terms[axis], &start, &stop, &step))
            return DECLINE;
        if ((length = PySlice_AdjustIndices(length, &start, &stop, step)) == 0)
            return DECLINE;
        bytes += start * old.strides[axis];
        new.shape[new.count] = length;
        new.strides[new.count++] = old.strides[axis] * (length > 1 ? step : 1);
    }
    if (new.count == 0)
        return pointer_at(base, bytes);
    PyObject *view = derive(library.GlobalView, base, bytes);
    if (view == NULL)
        return NULL;
    SLOT(view, GlobalView, _known_layout) = Py_NewRef(Py_None);
    if (!(SLOT(view, GlobalView, _shape) = PyArray_IntTupleFromIntp(new.count, new.shape))
        || !(SLOT(view, GlobalView, _strides) = PyArray_IntTupleFromIntp(new.count, new.strides)))
        Py_CLEAR(view);
    return view;
}
