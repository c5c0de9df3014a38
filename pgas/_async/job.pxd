cimport cython

cdef class Job:
    cdef public bint open, oversubscribed
    cdef public object master, space, observer, failure
    cdef public list failure_hooks
    cdef public dict unobserved
    cdef object _origin
    cdef bint _poll(self) except -1

cdef Job _current

cpdef Job current()
cpdef Job opened(call)

@cython.locals(job=Job, moved=bint)
cpdef bint poll() except -1
