cimport cython

from pgas_transports cimport raw

from ..._async cimport notifier
from ..._comm cimport engine, initiator
from ..._comm.engine cimport Engine
from ..._comm.transfers cimport Transfer
from ..._memory cimport operands
from ..._memory.pointer cimport GlobalPtr, _Global
from ..._memory.region cimport Region
from .. cimport atomic, rma
from . cimport epoch as epochs
from .epoch cimport Epoch

cdef int _NOFLUSH, _NOFLUSHALL, _NOREATTACH

cdef class Access:
    cdef readonly Engine _here
    cdef readonly dict _epochs
    cdef public bint _freeing, _freed
    cdef Region _heap
    cdef list _pointers, _ranks, _locks
    cdef dict _members
    cdef set _overtakable
    cdef bint _in_order

    @cython.locals(epoch=Epoch)
    cdef Epoch _new_epoch(self, call, Py_ssize_t first, Py_ssize_t stop, bint exclusive, assume)
    cdef _keep_order(self, Region region)
    @cython.locals(epoch=Epoch)
    cdef _flush_one(self, call, rank, bint remotely)
    cdef _flush_all(self, call, bint remotely)
    cpdef _require_live(self, call)
    cdef Py_ssize_t _member(self, call, rank) except -1
    cdef _start(self, Epoch epoch, Transfer transfer)
    @cython.locals(epoch=Epoch, named=_Global, part=GlobalPtr, region=Region)
    cdef Epoch _epoch_for(self, call, target)
