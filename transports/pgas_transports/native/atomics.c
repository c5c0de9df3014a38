/* atomics.h for Python. pgas_transports/atomics.py documents these functions. */
#include "native.h"

enum { MEMORY, OFFSETS, OPERANDS, EXPECTED, OLD, BUFFER_COUNT };

static bool check_count(const char *name, Py_ssize_t given, Py_ssize_t wanted)
{
    if (given != wanted)
        PyErr_Format(PyExc_TypeError, "%s takes %zd arguments, not %zd", name, wanted, given);
    return given == wanted;
}

static bool check_offset(const Py_buffer *memory, int64_t offset, Py_ssize_t size)
{
    if (offset < 0 || offset > memory->len - size)
        PyErr_Format(PyExc_ValueError, "%zd bytes at offset %lld are outside a memory of %zd bytes",
                     size, (long long)offset, memory->len);
    else if (((uintptr_t)memory->buf + offset) & (size - 1))
        PyErr_Format(PyExc_ValueError, "offset %lld is not aligned to %zd bytes",
                     (long long)offset, size);
    else
        return true;
    return false;
}

static bool check_input(
    const char *name, const Py_buffer *input, bool needed, Py_ssize_t count, Py_ssize_t size)
{
    if (needed != (input->obj != NULL))
        PyErr_Format(PyExc_ValueError, "this operation %s %s", needed ? "needs" : "takes no", name);
    else if (needed && input->len != size && input->len != count * size)
        PyErr_Format(PyExc_ValueError, "%s has %zd bytes, which is neither 1 nor %zd elements",
                     name, input->len, count);
    else
        return true;
    return false;
}

/* Element `i`, or the only one. Buffers cut from a message need not be aligned. */
static inline uint64_t read_bits(const Py_buffer *input, Py_ssize_t i, Py_ssize_t size)
{
    if (input->obj == NULL)
        return 0;
    const char *element = (char *)input->buf + (input->len == size ? 0 : i * size);
    uint32_t narrow;
    uint64_t wide;
    if (size == 4) {
        memcpy(&narrow, element, 4);
        return narrow;
    }
    memcpy(&wide, element, 8);
    return wide;
}

static inline void write_bits(Py_buffer *output, Py_ssize_t i, Py_ssize_t size, uint64_t bits)
{
    if (size == 4)
        memcpy((char *)output->buf + i * 4, &(uint32_t){(uint32_t)bits}, 4);
    else
        memcpy((char *)output->buf + i * 8, &bits, 8);
}

static bool overlap(const Py_buffer *a, const Py_buffer *b)
{
    uintptr_t x = (uintptr_t)a->buf, y = (uintptr_t)b->buf;
    return a->obj && b->obj && x < y + b->len && y < x + a->len;
}

/* Swaps an input for a copy if the call would write over it: checked offsets must stay so. */
static bool protect(Py_buffer *buffers, int which)
{
    Py_buffer *input = &buffers[which];
    if (!overlap(input, &buffers[MEMORY]) && !overlap(input, &buffers[OLD]))
        return true;
    PyObject *copy = PyBytes_FromStringAndSize(input->buf, input->len);
    if (copy == NULL)
        return false;
    PyBuffer_Release(input);
    int status = PyObject_GetBuffer(copy, input, PyBUF_SIMPLE);
    Py_DECREF(copy);
    return status == 0;
}

static bool apply_to_buffers(Py_buffer *buffers, int op, int type)
{
    Py_ssize_t size = pgas_type_size(type), count = buffers[OFFSETS].len / 8;
    if (buffers[OFFSETS].len % 8) {
        PyErr_Format(PyExc_ValueError, "offsets has %zd bytes, so it is not an array of int64",
                     buffers[OFFSETS].len);
        return false;
    }
    if (buffers[OLD].obj && buffers[OLD].len != count * size) {
        PyErr_Format(PyExc_ValueError, "old has %zd bytes, which is not %zd elements",
                     buffers[OLD].len, count);
        return false;
    }
    if (!check_input("operands", &buffers[OPERANDS], op != PGAS_LOAD, count, size)
        || !check_input("expected", &buffers[EXPECTED], op == PGAS_COMPARE_EXCHANGE, count, size)
        || !protect(buffers, OFFSETS) || !protect(buffers, OPERANDS) || !protect(buffers, EXPECTED))
        return false;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!check_offset(&buffers[MEMORY], (int64_t)read_bits(&buffers[OFFSETS], i, 8), size))
            return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        uint64_t old = pgas_atomic_apply(
            (char *)buffers[MEMORY].buf + read_bits(&buffers[OFFSETS], i, 8), op, type,
            read_bits(&buffers[OPERANDS], i, size), read_bits(&buffers[EXPECTED], i, size));
        if (buffers[OLD].obj)
            write_bits(&buffers[OLD], i, size, old);
    }
    return true;
}

PyObject *apply(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs)
{
    if (!check_count("apply", nargs, 7))
        return NULL;
    Py_ssize_t op, type;
    if (((op = PyNumber_AsSsize_t(args[1], NULL)) == -1 && PyErr_Occurred())
        || ((type = PyNumber_AsSsize_t(args[2], NULL)) == -1 && PyErr_Occurred()))
        return NULL;
    if (op != (int)op || type != (int)type || !pgas_atomic_supported((int)op, (int)type))
        return PyErr_Format(PyExc_ValueError, "there is no atomic operation %zd on type %zd",
                            op, type);

    PyObject *objects[BUFFER_COUNT] = {args[0], args[3], args[4], args[5], args[6]};
    Py_buffer buffers[BUFFER_COUNT] = {{0}};
    bool ok = true;
    for (int i = 0; ok && i < BUFFER_COUNT; i++) {
        int flags = i == MEMORY || i == OLD ? PyBUF_WRITABLE : PyBUF_SIMPLE;
        if (i < OPERANDS || objects[i] != Py_None)
            ok = PyObject_GetBuffer(objects[i], &buffers[i], flags) == 0;
    }
    ok = ok && apply_to_buffers(buffers, (int)op, (int)type);
    for (int i = 0; i < BUFFER_COUNT; i++)
        PyBuffer_Release(&buffers[i]);
    return ok ? Py_NewRef(Py_None) : NULL;
}

PyObject *fence(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    pgas_fence();
    Py_RETURN_NONE;
}

/* The flag at offset `args[1]` of `args[0]`. Unless that is NULL, the caller releases `memory`. */
static _Atomic uint64_t *find_flag(PyObject *const *args, Py_buffer *memory, int flags)
{
    Py_ssize_t offset = PyNumber_AsSsize_t(args[1], NULL);
    if ((offset == -1 && PyErr_Occurred()) || PyObject_GetBuffer(args[0], memory, flags) < 0)
        return NULL;
    if (check_offset(memory, offset, 8))
        return (_Atomic uint64_t *)((char *)memory->buf + offset);
    PyBuffer_Release(memory);
    return NULL;
}

PyObject *store_release(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs)
{
    if (!check_count("store_release", nargs, 3))
        return NULL;
    uint64_t value = PyLong_AsUnsignedLongLong(args[2]);
    if (value == UINT64_MAX && PyErr_Occurred())
        return NULL;
    Py_buffer memory;
    _Atomic uint64_t *flag = find_flag(args, &memory, PyBUF_WRITABLE);
    if (flag == NULL)
        return NULL;
    atomic_store_explicit(flag, value, memory_order_release);
    PyBuffer_Release(&memory);
    Py_RETURN_NONE;
}

PyObject *load_acquire(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs)
{
    if (!check_count("load_acquire", nargs, 2))
        return NULL;
    Py_buffer memory;
    _Atomic uint64_t *flag = find_flag(args, &memory, PyBUF_SIMPLE);
    if (flag == NULL)
        return NULL;
    uint64_t value = atomic_load_explicit(flag, memory_order_acquire);
    PyBuffer_Release(&memory);
    return PyLong_FromUnsignedLongLong(value);
}
