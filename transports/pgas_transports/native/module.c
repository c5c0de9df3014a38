/* The module. */
#include "native.h"

#define FASTCALL(function) ((PyCFunction)(void (*)(void))(function))

static PyMethodDef functions[] = {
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
