"""Async PGAS for Python: global pointers, futures, one-sided transfers, RPC and collectives."""

import typing as _typing

from ._job.cluster.launchers import reserve as _reserve_rank

_reserve_rank()  # Under mpiexec or srun, the program may start children before it joins a job.

# Names load on first use, so that the launcher and the pytest plugin need neither numpy nor trio.
_HOMES = {
    "_errors": (
        "CollectiveMismatch",
        "DeadlockError",
        "EpochError",
        "NullPointerError",
        "PgasError",
        "ProgressError",
        "RaceError",
        "RankFailed",
        "RemoteError",
        "SharedHeapError",
    ),
    "_arrays.array": ("DistArray",),
    "_arrays.view": ("DistView",),
    "_async.completions": ("operation_cx", "remote_cx", "source_cx"),
    "_async.future": ("Future", "make_future"),
    "_async.combinators": ("when_all",),
    "_async.persona": (
        "Persona",
        "current_persona",
        "in_progress",
        "liberate_master_persona",
        "master_persona",
    ),
    "_async.progress": (
        "background_progress",
        "checkpoint",
        "discharge",
        "progress",
        "progress_required",
        "until",
    ),
    "_async.racing": ("as_completed", "when_any"),
    "_async.promise": ("Promise",),
    "_job.lifecycle": ("init", "run"),
    "_launch.spawn": ("spawn",),
    "_memory.heap": ("delete", "new_array", "to_global_ptr"),
    "_memory.pointer": ("GlobalPtr", "GlobalView"),
    "_ops.collectives": (
        "all_gather",
        "all_to_all",
        "barrier",
        "broadcast",
        "gather",
        "reduce_all",
        "reduce_one",
        "reduce_scatter",
        "scan",
        "scatter",
    ),
    "_ops.dist_object": ("DistObject",),
    "_ops.ordering": ("fence", "flush"),
    "_ops.quiescence": ("quiesce",),
    "_ops.rank": ("initialized", "rank_me", "rank_n", "stats"),
    "_ops.rma": ("copy", "rget", "rput"),
    "_ops.rpc": ("rpc", "rpc_ff"),
    "_ops.teams": ("Attr", "Team", "local_team", "world"),
    "_ops.vis": ("rget_irregular", "rget_regular", "rput_irregular", "rput_regular"),
    "_fixture": ("fixture",),
    "_ops.windows": ("Mode", "Window"),
    "_pool.executor": ("Pool",),
    "_pool.parallel_map": ("parallel_map",),
    "_routing.calls": ("rpc_many",),
    "_routing.dist_map": ("DistMap",),
    "_routing.route": ("route",),
}

if _typing.TYPE_CHECKING:
    from . import atomic as atomic
    from ._arrays.array import DistArray as DistArray
    from ._arrays.view import DistView as DistView
    from ._async.combinators import when_all as when_all
    from ._async.completions import operation_cx as operation_cx
    from ._async.completions import remote_cx as remote_cx
    from ._async.completions import source_cx as source_cx
    from ._async.future import Future as Future
    from ._async.future import make_future as make_future
    from ._async.persona import Persona as Persona
    from ._async.persona import current_persona as current_persona
    from ._async.persona import in_progress as in_progress
    from ._async.persona import liberate_master_persona as liberate_master_persona
    from ._async.persona import master_persona as master_persona
    from ._async.progress import background_progress as background_progress
    from ._async.progress import checkpoint as checkpoint
    from ._async.progress import discharge as discharge
    from ._async.progress import progress as progress
    from ._async.progress import progress_required as progress_required
    from ._async.progress import until as until
    from ._async.promise import Promise as Promise
    from ._async.racing import as_completed as as_completed
    from ._async.racing import when_any as when_any
    from ._errors import CollectiveMismatch as CollectiveMismatch
    from ._errors import DeadlockError as DeadlockError
    from ._errors import EpochError as EpochError
    from ._errors import NullPointerError as NullPointerError
    from ._errors import PgasError as PgasError
    from ._errors import ProgressError as ProgressError
    from ._errors import RaceError as RaceError
    from ._errors import RankFailed as RankFailed
    from ._errors import RemoteError as RemoteError
    from ._errors import SharedHeapError as SharedHeapError
    from ._fixture import fixture as fixture
    from ._job.lifecycle import init as init
    from ._job.lifecycle import run as run
    from ._launch.spawn import spawn as spawn
    from ._memory.heap import delete as delete
    from ._memory.heap import new_array as new_array
    from ._memory.heap import to_global_ptr as to_global_ptr
    from ._memory.pointer import GlobalPtr as GlobalPtr
    from ._memory.pointer import GlobalView as GlobalView
    from ._ops.collectives import all_gather as all_gather
    from ._ops.collectives import all_to_all as all_to_all
    from ._ops.collectives import barrier as barrier
    from ._ops.collectives import broadcast as broadcast
    from ._ops.collectives import gather as gather
    from ._ops.collectives import reduce_all as reduce_all
    from ._ops.collectives import reduce_one as reduce_one
    from ._ops.collectives import reduce_scatter as reduce_scatter
    from ._ops.collectives import scan as scan
    from ._ops.collectives import scatter as scatter
    from ._ops.dist_object import DistObject as DistObject
    from ._ops.ordering import fence as fence
    from ._ops.ordering import flush as flush
    from ._ops.quiescence import quiesce as quiesce
    from ._ops.rank import initialized as initialized
    from ._ops.rank import rank_me as rank_me
    from ._ops.rank import rank_n as rank_n
    from ._ops.rank import stats as stats
    from ._ops.rma import copy as copy
    from ._ops.rma import rget as rget
    from ._ops.rma import rput as rput
    from ._ops.rpc import rpc as rpc
    from ._ops.rpc import rpc_ff as rpc_ff
    from ._ops.teams import Attr as Attr
    from ._ops.teams import Team as Team
    from ._ops.teams import local_team as local_team
    from ._ops.teams import world as world
    from ._ops.vis import rget_irregular as rget_irregular
    from ._ops.vis import rget_regular as rget_regular
    from ._ops.vis import rput_irregular as rput_irregular
    from ._ops.vis import rput_regular as rput_regular
    from ._ops.windows import Mode as Mode
    from ._ops.windows import Window as Window
    from ._pool.executor import Pool as Pool
    from ._pool.parallel_map import parallel_map as parallel_map
    from ._routing.calls import rpc_many as rpc_many
    from ._routing.dist_map import DistMap as DistMap
    from ._routing.route import route as route
else:
    __all__ = sorted(["atomic", *(name for names in _HOMES.values() for name in names)])

    def __getattr__(name):
        if name == "atomic":
            return __import__("pgas.atomic").atomic
        if name == "load_ipython_extension":  # For `%load_ext pgas`, and no part of the interface.
            return __import__("pgas._pool.magic", fromlist=["register"]).register
        for home, names in _HOMES.items():
            if name in names:
                value = getattr(__import__(f"pgas.{home}", fromlist=[name]), name)
                if callable(value) and value.__module__ != __name__:
                    value.__module__ = __name__
                globals()[name] = value
                return value
        raise AttributeError(f"module 'pgas' has no attribute {name!r}")

    def __dir__():
        return __all__
