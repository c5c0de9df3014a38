/* The module. */
#include "native.h"

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pgas_transports._native",
    .m_doc = "What Python cannot say: rings in shared memory.",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module == NULL)
        return NULL;
    if (PyModule_AddType(module, &OutboxType) < 0 || PyModule_AddType(module, &InboxType) < 0
        || PyModule_AddIntConstant(module, "RING_BYTES", sizeof(Ring)) < 0
        || PyModule_AddIntConstant(module, "MAX_SENDERS", RING_MAX_SENDERS) < 0)
        Py_CLEAR(module);
    return module;
}
