/* The callable that tries a shortcut and then the general function, and the module itself. */
#define PGAS_MODULE
#include "fastpath.h"

#include <structmember.h>

struct library library;
struct offsets offsets;
struct names names;

static Job *open_job; /* NULL while shortcuts are disabled. */

static const struct {
    const char *name;
    Attempt *attempt;
} attempts[] = {
#define ROW(name) {#name, attempt_##name},
    ATTEMPTS(ROW)
};

/* Stores the arguments named `a` and `b`, if given. Returns false if there are others. */
bool read_keywords(const Call *call, PyObject *a, PyObject **as_a, PyObject *b, PyObject **as_b)
{
    for (Py_ssize_t i = 0; call->keywords && i < PyTuple_GET_SIZE(call->keywords); i++) {
        PyObject *name = PyTuple_GET_ITEM(call->keywords, i);
        if (name != a && name != b)
            return false;
        *(name == a ? as_a : as_b) = call->args[call->count + i];
    }
    return true;
}

/* `dict.get(id(object))`, borrowed. */
PyObject *find_by_id(PyObject *dict, PyObject *object)
{
    PyObject *id = PyLong_FromVoidPtr(object), *found = id ? PyDict_GetItem(dict, id) : NULL;
    Py_XDECREF(id);
    return found;
}

/* The exception that is being raised, which then no longer is. */
PyObject *take_exception(void)
{
#if PY_VERSION_HEX >= 0x030C0000
    return PyErr_GetRaisedException();
#else
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
#endif
}

/* As `except Exception`. NULL if it is of another kind, which goes on being raised. */
PyObject *catch_exception(void)
{
    return PyErr_ExceptionMatches(PyExc_Exception) ? take_exception() : NULL;
}

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    Attempt *attempt;
    PyObject *general, *details, *dict, *weak_references;
} Shortcut;

/* `local.thread`, as a new reference. Most calls come from the thread that made the last one. */
static PyObject *this_thread(void)
{
    static uint64_t last_id;
    static PyObject *last;
    uint64_t id = PyThreadState_GetID(PyThreadState_Get());
    if (last && id == last_id)
        return Py_NewRef(last);
    PyObject *thread = PyObject_GetAttr(library.local, names.thread);
    if (thread) {
        last_id = id;
        Py_XSETREF(last, Py_NewRef(thread));
    }
    return thread;
}

static void release_job(Job *job)
{
    if (--job->holders > 0)
        return;
#define RELEASE(name) Py_XDECREF(job->name);
    JOB(RELEASE)
    PyMem_Free(job);
}

static PyObject *Shortcut_call(PyObject *self, PyObject *const *args, size_t n, PyObject *keywords)
{
    Shortcut *shortcut = (Shortcut *)self;
    Job *job = open_job;
    if (job) {
        job->holders++;
        Call call = {args, PyVectorcall_NARGS(n), keywords,
                     shortcut->general, shortcut->details, this_thread(), job};
        PyObject *result = call.thread ? shortcut->attempt(&call) : NULL;
        Py_XDECREF(call.thread);
        release_job(job);
        if (result || PyErr_Occurred())
            return result;
    }
    return PyObject_Vectorcall(shortcut->general, args, n, keywords);
}

static PyObject *Shortcut_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    const char *name;
    PyObject *general, *details;
    if (!PyArg_ParseTuple(args, "sOO!", &name, &general, &PyTuple_Type, &details))
        return NULL;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(attempts); i++) {
        if (strcmp(name, attempts[i].name) != 0)
            continue;
        Shortcut *self = (Shortcut *)type->tp_alloc(type, 0);
        if (self) {
            self->vectorcall = Shortcut_call;
            self->attempt = attempts[i].attempt;
            self->general = Py_NewRef(general);
            self->details = Py_NewRef(details);
        }
        return (PyObject *)self;
    }
    return PyErr_Format(PyExc_ValueError, "there is no shortcut named %s", name);
}

/* Like a function, it binds as a method, pickles by name, and shows its name. */

static PyObject *Shortcut_bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type))
{
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyObject *Shortcut_reduce(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    return PyObject_GetAttrString(self, "__qualname__");
}

static PyObject *Shortcut_repr(Shortcut *self)
{
    return PyObject_Repr(self->general);
}

/* Shortcuts live as long as their modules, so the collector need not know of them. */
static void Shortcut_dealloc(Shortcut *self)
{
    PyObject_ClearWeakRefs((PyObject *)self);
    Py_XDECREF(self->general);
    Py_XDECREF(self->details);
    Py_XDECREF(self->dict);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject ShortcutType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pgas._fastpath._native.Shortcut",
    .tp_basicsize = sizeof(Shortcut),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(Shortcut, vectorcall),
    .tp_dictoffset = offsetof(Shortcut, dict),
    .tp_weaklistoffset = offsetof(Shortcut, weak_references),
    .tp_call = PyVectorcall_Call,
    .tp_new = Shortcut_new,
    .tp_dealloc = (destructor)Shortcut_dealloc,
    .tp_descr_get = Shortcut_bind,
    .tp_repr = (reprfunc)Shortcut_repr,
    .tp_methods = (PyMethodDef[]){{"__reduce__", Shortcut_reduce, METH_NOARGS, NULL}, {NULL}},
    .tp_getset = (PyGetSetDef[]){
        {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
        {NULL},
    },
};

static bool find_slot(PyObject *given, const char *class, const char *name, Py_ssize_t *offset)
{
    PyObject *owner = PyMapping_GetItemString(given, class);
    PyObject *slot = owner ? PyObject_GetAttrString(owner, name) : NULL;
    if (slot && Py_IS_TYPE(slot, &PyMemberDescr_Type))
        *offset = ((PyMemberDescrObject *)slot)->d_member->offset;
    else if (slot)
        PyErr_Format(PyExc_TypeError, "%s.%s is not in __slots__", class, name);
    Py_XDECREF(owner);
    Py_XDECREF(slot);
    return !PyErr_Occurred();
}

static bool find_object(PyObject *given, const char *name, PyObject **object)
{
    PyObject *found = PyMapping_GetItemString(given, name);
    if (found)
        Py_XSETREF(*object, found);
    return found != NULL;
}

static void replace_job(Job *job)
{
    Job *old = open_job;
    open_job = job; /* First, because releasing may run any code. */
    if (old)
        release_job(old);
}

static PyObject *disable(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    replace_job(NULL);
    Py_RETURN_NONE;
}

static PyObject *enable(PyObject *Py_UNUSED(module), PyObject *given)
{
    Job *job = PyMem_Malloc(sizeof *job);
    if (job == NULL)
        return PyErr_NoMemory();
    *job = (Job){.holders = 1};
#define FIND_SLOT(class, name) &&find_slot(given, #class, #name, &offsets.class##_##name)
#define FIND_IN_LIBRARY(name) &&find_object(given, #name, &library.name)
#define FIND_IN_JOB(name) &&find_object(given, #name, &job->name)
    if (true SLOTS(FIND_SLOT) LIBRARY(FIND_IN_LIBRARY) JOB(FIND_IN_JOB)) {
        replace_job(job);
        Py_RETURN_NONE;
    }
    release_job(job);
    return NULL;
}

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pgas._fastpath._native",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){
        {"enable", enable, METH_O, NULL},
        {"disable", disable, METH_NOARGS, NULL},
        {NULL},
    },
};

PyMODINIT_FUNC PyInit__native(void)
{
    import_array();
#define INTERN(name) &&(names.name = PyUnicode_InternFromString(#name))
    PyObject *module = true NAMES(INTERN) ? PyModule_Create(&definition) : NULL;
    if (module
        && (PyType_Ready(&ReadyType) < 0 || PyModule_AddType(module, &ShortcutType) < 0
            || PyModule_AddType(module, &LockType) < 0))
        Py_CLEAR(module);
    return module;
}
