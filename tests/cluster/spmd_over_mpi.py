"""`mpiexec -n N python spmd_over_mpi.py PATH...` runs `spmd` tests on `PGAS_TRANSPORT`.

Every rank runs pytest, and runs each body in its own process with rank 0's fixtures. For `mpi` it
takes each test's TCP case for N ranks, since there too every rank is a node of its own. For
`shm+mpi` it takes the mixed case, whose nodes have two ranks.
"""

import faulthandler
import os
import sys
import traceback

import cloudpickle
import pytest
from mpi4py import MPI

import pgas
from pgas import _settings

world = MPI.COMM_WORLD
TRANSPORT = os.environ["PGAS_TRANSPORT"]
STAND_IN = {"mpi": ("tcp", None), "shm+mpi": ("auto", "2")}[TRANSPORT]


def case_of(item):
    return getattr(item, "callspec", None) and item.callspec.params.get("_spmd_case")


class OverMpi:
    ran = 0

    def pytest_collection_modifyitems(self, items):
        items[:] = [
            item
            for item in items
            if (case := case_of(item))
            and case.ranks == world.size
            and (case.flags["transport"], case.flags.get("ranks_per_node")) == STAND_IN
        ]

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.line(f"{self.ran} tests ran over MPI")

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem):
        values = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
        shared = {k: v for k, v in values.items() if not isinstance(v, pytest.MonkeyPatch)}
        values |= cloudpickle.loads(world.bcast(cloudpickle.dumps(shared)))
        case = case_of(pyfuncitem)
        _settings.handed.clear()
        _settings.handed.update(case.flags, transport=TRANSPORT)
        faulthandler.dump_traceback_later(case.timeout, exit=True, file=2)

        async def main():
            self.ran += 1
            await pyfuncitem.obj(**values)

        try:
            pgas.run(main)
        except (Exception, pytest.fail.Exception):
            traceback.print_exc()
            print(f"rank {world.rank} failed {pyfuncitem.nodeid}", file=sys.stderr, flush=True)
            world.Abort(1)
        finally:
            faulthandler.cancel_dump_traceback_later()
        return True


class Installer:
    def pytest_sessionstart(self, session):
        # The later hook goes first, and the plugin's would run the test in ranks of its own.
        session.config.pluginmanager.register(OverMpi())


if __name__ == "__main__":
    if world.rank:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(
        pytest.main(["-qs", "--color=no", "-p", "no:cacheprovider", *sys.argv[1:]], [Installer()])
    )
