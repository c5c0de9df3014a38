/* Elements as bytes: converting scalars, and moving memory. */
#include "fastpath.h"

#include <float.h>
#include <math.h>

#include "copy.h"

#define BRIEF_COPY (64 * 1024) /* A longer one lets other threads run. */

/* The index of `dtype` among the types that atomics work on, or -1. */
int type_code(PyArray_Descr *dtype)
{
    for (int code = 0; code < PGAS_TYPE_COUNT; code++)
        if (PyTuple_GET_ITEM(library.TYPES, code) == (PyObject *)dtype)
            return code;
    return -1;
}

/* `value` as an element of a type that atomics work on, if it plainly fits. */
bool to_word(PyObject *value, PyArray_Descr *dtype, int type, Word *word)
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

/* An aligned word moves in one instruction, so that it can be a flag; memmove might take two. */
void move(char *to, const char *from, size_t nbytes)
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
    PyThreadState *paused = nbytes > BRIEF_COPY ? PyEval_SaveThread() : NULL;
    if (to < from + nbytes && from < to + nbytes)
        memmove(to, from, nbytes);
    else
        pgas_copy(to, from, nbytes);
    if (paused)
        PyEval_RestoreThread(paused);
}

bool overlap(PyArrayObject *first, PyArrayObject *second)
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
