"""Tells the shortcuts in C which objects to work on."""

from __future__ import annotations

from pgas_transports.atomics import NATIVE, TYPES

from .. import _fastpath
from .._async.completions import Completions
from .._async.future import NEVER, Future
from .._async.passes import LONGEST_SPIN, PATIENCE, SPIN, run_queue
from .._async.persona import Persona, ThreadState, local
from .._async.promise import Promise
from .._async.runtime import Runtime, runtime
from .._comm import wire
from .._comm.caller import BATCH_BYTES, MESSAGE_COST, Caller
from .._comm.endpoint import Endpoint
from .._comm.engine import Engine
from .._comm.initiator import MOST_LOAD
from .._comm.protocols import Selector
from .._comm.rank import Rank
from .._comm.server import Server
from .._memory.pointer import GlobalPtr, GlobalView
from .._memory.space import Region
from .._ops.collectives.board import Board
from .._ops.collectives.calls import WatchedFuture
from .._ops.collectives.exchange import Exchange
from .._ops.collectives.group import Group
from .._ops.collectives.messages import POST
from .._ops.collectives.starting import this_exchange
from .._ops.teams import Team

_CLASSES = (
    *(Runtime, ThreadState, Persona, Future, Promise, Completions),
    *(GlobalPtr, GlobalView, Region),
    *(Engine, Endpoint, Selector, Caller, Server),
    *(Team, Exchange, Group, Board, WatchedFuture),
)
_LIBRARY = {
    **{cls.__name__: cls for cls in _CLASSES},
    "runtime": runtime,
    "local": local,
    "run_queue": run_queue,
    "NEVER": NEVER,
    "SPIN": SPIN,
    "LONGEST_SPIN": LONGEST_SPIN,
    "PATIENCE": PATIENCE,
    "TYPES": TYPES,
    "PUT": wire.PUT,
    "CALLS": wire.CALLS,
    "REPLY": wire.REPLY,
    "MOST_LOAD": MOST_LOAD,
    "BATCH_BYTES": BATCH_BYTES,
    "MESSAGE_COST": MESSAGE_COST,
    "POST": POST,
}


def enable(here: Rank) -> None:
    if not NATIVE:  # Atomics then rely on the engine's lock, which their shortcut does not take.
        return
    exchange = this_exchange("joining")
    _fastpath.enable(
        **_LIBRARY,
        master=here.master,
        heap=here.space.own,
        engine=here.engine,
        initiator=here.initiator,
        target=here.target,
        caller=here.caller,
        server=here.server,
        run_calls=here.server._run,
        exchange=exchange,
        world=exchange.world,
        early=exchange.early,
    )
