/* The module, and its one function that belongs nowhere else. */
#include "native.h"

static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer to, from;
    if (!PyArg_ParseTuple(args, "w*y*", &to, &from))
        return NULL;
    if (to.len == from.len)
        pgas_copy(to.buf, from.buf, to.len);
    else
        PyErr_Format(PyExc_ValueError, "cannot copy %zd bytes to %zd", from.len, to.len);
    PyBuffer_Release(&to);
    PyBuffer_Release(&from);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

#define FASTCALL(function) ((PyCFunction)(void (*)(void))(function))

static PyMethodDef functions[] = {
    {"apply", FASTCALL(apply), METH_FASTCALL, "Apply an atomic operation at each offset."},
    {"fence", fence, METH_NOARGS, "A full memory barrier."},
    {"store_release", FASTCALL(store_release), METH_FASTCALL, "Publish a uint64 flag."},
    {"load_acquire", FASTCALL(load_acquire), METH_FASTCALL, "Read a uint64 flag."},
    {"copy", copy, METH_VARARGS, "Copy between buffers that do not overlap."},
    {"poll_streams", FASTCALL(poll_streams), METH_FASTCALL, "Serve the sockets that are ready."},
    {NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pgas_transports._native",
    .m_doc = "What Python cannot say: atomic instructions, memory ordering and shared rings.",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module == NULL)
        return NULL;
    if (PyModule_AddType(module, &OutboxType) < 0 || PyModule_AddType(module, &InboxType) < 0
        || PyModule_AddType(module, &StreamType) < 0
        || PyModule_AddIntConstant(module, "RING_BYTES", sizeof(Ring)) < 0
        || PyModule_AddIntConstant(module, "MAX_SENDERS", RING_MAX_SENDERS) < 0)
        Py_CLEAR(module);
    return module;
}
