cimport cython

from pgas_transports cimport raw

from ..._async cimport notifier
from ..._comm cimport engine
from . cimport gather_scatter, reduce_small, starting
from . cimport values as user_values
from .collective cimport Collective, Group
from .gather_scatter cimport Movement
from .reduce_small cimport Reduction

cdef int _NO_RESULT, _RESULT, _RESULT_UNLESS_NONE

cdef _reduce(name, Group group, value, op, root, out, cx)
cdef _checked_root(name, Group group, root)
@cython.locals(index=Py_ssize_t)
cdef list _one_each(name, Group group, given)
