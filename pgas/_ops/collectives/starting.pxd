cimport cython

from ..._async cimport future, notifier, persona
from ..._async.completions cimport Completions, Request
from ..._async.future cimport Completion, Future
from ..._comm cimport engine
from ..._raw cimport collectives as primitives
from .collective cimport Collective, Group
from .engine cimport CollectiveEngine

cdef int _LEAD, _OPERATION
cdef long long _NEVER
cdef object _latest_caller

cdef class WatchedFuture(Future):
    cdef tuple _site

cpdef CollectiveEngine this_engine(call)
@cython.locals(group=Group)
cpdef Group group_of(call, team)
cpdef CollectiveEngine require_master(call)
@cython.locals(thread=persona.ThreadState, group=Group)
cpdef Group enter(call, team)
cpdef tuple call_site()
@cython.locals(watched=WatchedFuture)
cdef WatchedFuture _watched(name, Collective c)
@cython.locals(request=Request)
cdef Completion _completion(name, Collective c, Completions cx, int yields)
@cython.locals(collectives=CollectiveEngine, completion=Completion)
cpdef start(name, Collective c, Completions cx, int yields)
