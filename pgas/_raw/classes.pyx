"""The compiled form of `classes.py`.

Compiled classes are static types, whose methods are quicker to call than a heap type's, and which
Python code cannot change.
"""

from cpython.object cimport PyTypeObject

cdef extern from *:
    """
    #define dict_of(kind) Py_NewRef((kind)->tp_dict)
    /* `iter` would otherwise fall back on `__getitem__`. */
    #define forbid_iteration(kind) ((kind)->tp_as_sequence->sq_item = NULL)
    """
    object dict_of(PyTypeObject *kind)
    void forbid_iteration(PyTypeObject *kind)
    void PyType_Modified(PyTypeObject *kind)

cdef enum:
    HEAP_TYPE = 1 << 9

_names = []


def publish(kind, **attributes):
    if kind.__flags__ & HEAP_TYPE:  # The core is interpreted.
        for name, value in attributes.items():
            setattr(kind, name, value)
        return
    cdef PyTypeObject *fixed = <PyTypeObject *>kind
    body = dict_of(fixed)
    body.update(attributes)
    _names.append(f"{body['__module__']}.{kind.__name__}".encode())
    fixed.tp_name = <bytes>_names[-1]
    if "__iter__" in attributes:
        forbid_iteration(fixed)
    PyType_Modified(fixed)
