"""Tells the shortcuts in C which objects to work on."""

from __future__ import annotations

from pgas_transports.atomics import TYPES

from .. import _fastpath
from .._async import future, passes, persona, runtime
from .._comm.caller import Caller
from .._comm.endpoint import Endpoint
from .._comm.engine import Engine
from .._comm.rank import Rank
from .._memory.pointer import GlobalPtr, GlobalView
from .._memory.space import Region


def enable(here: Rank) -> None:
    _fastpath.enable(
        engine=here.engine,
        caller=here.caller,
        initiator=here.initiator,
        runtime=runtime.runtime,
        local=persona.local,
        run_queue=passes.run_queue,
        SPIN=passes.SPIN,
        LONGEST_SPIN=passes.LONGEST_SPIN,
        NEVER=future.NEVER,
        TYPES=TYPES,
        Caller=Caller,
        Endpoint=Endpoint,
        Engine=Engine,
        Future=future.Future,
        GlobalPtr=GlobalPtr,
        GlobalView=GlobalView,
        Persona=persona.Persona,
        Region=Region,
        Runtime=runtime.Runtime,
        ThreadState=persona.ThreadState,
    )
