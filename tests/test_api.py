"""What `pgas` exports, and how it presents itself."""

import inspect
import pickle
import re
import sys
import traceback
from pathlib import Path

import pytest
from jobs import run_command

import pgas

NAMES = """
    fixture
    run init spawn Pool parallel_map rank_me rank_n initialized
    new_array delete to_global_ptr GlobalPtr GlobalView
    rput rget copy rput_regular rget_regular rput_irregular rget_irregular
    operation_cx source_cx remote_cx
    Future Promise make_future when_all when_any as_completed
    progress checkpoint until background_progress progress_required discharge in_progress
    Persona master_persona current_persona liberate_master_persona
    route rpc_many DistMap
    rpc rpc_ff DistObject
    DistArray DistView
    Team world local_team quiesce
    barrier broadcast reduce_all reduce_one reduce_scatter scan gather all_gather scatter all_to_all
    atomic fence flush stats Window Mode Attr
    PgasError NullPointerError SharedHeapError ProgressError CollectiveMismatch EpochError
    RankFailed RemoteError DeadlockError RaceError
"""
UPDATES = ["add", "sub", "mul", "min", "max", "bit_and", "bit_or", "bit_xor"]
ATOMICS = ["load", "store", "exchange", "compare_exchange", *UPDATES]
ATOMICS += [f"fetch_{name}" for name in UPDATES]
NOTIFICATIONS = "as_future as_eager_future as_promise as_eager_promise as_lpc"
NOTIFICATIONS += " as_defer_future as_defer_promise"
MEMBERS = {
    "GlobalPtr": "where is_local is_null null dtype count local cast reshape pack unpack PACKED",
    "GlobalView": "where is_local dtype shape size local T reshape ndim nbytes transpose",
    "DistArray": "allocate from_local load save exchange_halo reduce_halo redistribute reduce free"
    " shape dtype ndim size grid team local region owner",
    "DistView": "shape size dtype",
    "Future": "ready result wait then catch",
    "Promise": "dependencies require_anonymous fulfill_anonymous fulfill_result fail get_future"
    " finalize",
    "Persona": "lpc lpc_ff",
    "operation_cx": NOTIFICATIONS,
    "source_cx": f"{NOTIFICATIONS} as_buffered as_blocking",
    "remote_cx": "as_rpc",
    "atomic": " ".join(ATOMICS),
}
SIGNATURES = {
    "new_array": "count dtype",
    "rput": "src dest cx",
    "rget": "src out cx",
    "copy": "src dest count cx",
    "rput_regular": "src dests run_length starts cx",
    "rget_regular": "srcs run_length starts out cx",
    "rput_irregular": "src dests lengths starts cx",
    "rget_irregular": "srcs lengths starts out cx",
    "rpc": "rank fn args team cx",
    "rpc_ff": "rank fn args team cx",
    "progress": "level",
    "make_future": "value",
    "Promise": "dependencies",
}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_exactly_the_documented_names_are_exported():
    assert sorted(pgas.__all__) == sorted(NAMES.split())
    for name in pgas.__all__:
        getattr(pgas, name)
    assert public(pgas) == {name for name in vars(pgas) if name[0].isalpha()} == set(pgas.__all__)
    for name, members in MEMBERS.items():
        assert public(getattr(pgas, name)) == set(members.split()), name
    with pytest.raises(AttributeError, match="module 'pgas' has no attribute 'rputt'"):
        pgas.rputt  # noqa: B018


def test_parameters_have_their_documented_names():
    for name, parameters in SIGNATURES.items():
        assert list(inspect.signature(getattr(pgas, name)).parameters) == parameters.split()


def test_every_name_and_member_has_a_docstring():
    for name in pgas.__all__:
        thing = getattr(pgas, name)
        assert thing.__doc__, name
        for member in public(thing):
            value = inspect.getattr_static(thing, member)
            if inspect.isroutine(value) or isinstance(value, property):
                assert value.__doc__, f"{name}.{member}"


def test_classes_and_functions_show_and_pickle_under_their_public_names():
    for module in (pgas, pgas.atomic):
        for name in module.__all__:
            thing = getattr(module, name)
            if callable(thing):
                assert (thing.__module__, thing.__qualname__) == (module.__name__, name)
                assert pickle.loads(pickle.dumps(thing)) is thing
    assert sys.modules["pgas.atomic"] is pgas.atomic


def test_errors_share_a_base_and_show_their_public_names():
    for name in pgas.__all__:
        kind = getattr(pgas, name)
        if isinstance(kind, type) and issubclass(kind, Exception):
            assert issubclass(kind, pgas.PgasError)
            assert traceback.format_exception_only(kind("why")) == [f"pgas.{name}: why\n"]
    assert issubclass(pgas.NullPointerError, ValueError)
    assert issubclass(pgas.SharedHeapError, MemoryError)


@pytest.mark.spmd(ranks=1)
async def test_every_object_has_a_useful_repr_and_a_public_class():
    p, window = pgas.new_array(3), await pgas.Window.allocate(1)
    objects = [p, p[:2], pgas.rput(1, p), pgas.rpc(0, int), pgas.Promise(), pgas.master_persona()]
    objects += [pgas.world(), pgas.DistObject(1), window]
    for thing in objects:
        kind = next(kind for kind in type(thing).__mro__ if kind.__name__ in pgas.__all__)
        assert isinstance(thing, getattr(pgas, kind.__name__))
        assert kind.__name__ in repr(thing)
        assert " object at " not in repr(thing)
    for name in ("operation_cx", "source_cx", "remote_cx"):
        assert repr(getattr(pgas, name)) == f"pgas.{name}"
    await window.free()


def test_the_reference_mentions_every_name():
    text = (Path(__file__).parents[1] / "docs/reference.md").read_text()
    code = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", text))))
    assert {*pgas.__all__, *" ".join(MEMBERS.values()).split()} <= code


def test_importing_the_package_loads_neither_numpy_nor_trio():
    program = "import sys, pgas; print({'numpy', 'trio'} & set(sys.modules))"
    assert run_command([sys.executable, "-c", program]).succeeded().stdout == "set()\n"
