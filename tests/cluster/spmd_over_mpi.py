"""`mpiexec -n N python spmd_over_mpi.py PATH...` runs `spmd` tests on the `mpi` transport.

Every rank runs pytest. It takes each test's TCP case for N ranks, since there too every rank is a
node of its own, and runs the body in its own process with rank 0's fixtures.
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


def case_of(item):
    return getattr(item, "callspec", None) and item.callspec.params.get("_spmd_case")


class OverMpi:
    ran = 0

    def pytest_collection_modifyitems(self, items):
        items[:] = [
            item
            for item in items
            if (case := case_of(item))
            and (case.ranks, case.flags["transport"]) == (world.size, "tcp")
            and "ranks_per_node" not in case.flags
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
        _settings.handed.update(case.flags, transport="mpi")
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
