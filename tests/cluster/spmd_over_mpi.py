"""`mpiexec -n N python spmd_over_mpi.py PATH...` runs `spmd` tests on the `mpi` transport.

Every rank runs pytest. It takes each test's TCP case for N ranks, since there too every rank is a
node of its own, and runs the body in its own process with rank 0's fixtures.
"""

import os
import sys
import traceback

import cloudpickle
import pytest
from mpi4py import MPI

import pgas
from pgas import _settings

world = MPI.COMM_WORLD


def case_of(item):
    return getattr(item, "callspec", None) and item.callspec.params.get("_spmd_case")


class OverMpi:
    def pytest_collection_modifyitems(self, items):
        items[:] = [
            item
            for item in items
            if (case := case_of(item))
            and (case.ranks, case.flags["transport"]) == (world.size, "tcp")
            and "ranks_per_node" not in case.flags
        ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem):
        values = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
        shared = {k: v for k, v in values.items() if not isinstance(v, pytest.MonkeyPatch)}
        values |= cloudpickle.loads(world.bcast(cloudpickle.dumps(shared)))
        _settings.handed.clear()
        _settings.handed.update(case_of(pyfuncitem).flags, transport="mpi")

        async def main():
            await pyfuncitem.obj(**values)

        try:
            pgas.run(main)
        except (Exception, pytest.fail.Exception):
            traceback.print_exc()
            print(f"rank {world.rank} failed {pyfuncitem.nodeid}", file=sys.stderr, flush=True)
            world.Abort(1)
        return True


if __name__ == "__main__":
    if world.rank:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(pytest.main(["-qs", "-p", "no:cacheprovider", *sys.argv[1:]], [OverMpi()]))
