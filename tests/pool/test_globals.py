"""How a script's globals reach the ranks of its pool."""

import re
import sys

from jobs import run_command, write_program
from running import all_gone


def run_script(folder, text):
    return run_command([sys.executable, write_program(folder, text)], cwd=folder)


def test_a_global_is_sent_again_only_once_it_has_changed(tmp_path):
    script = """
        import dataclasses, functools, os, random, sys, threading, time, warnings
        import numpy as np
        import pgas

        SCALE, settings, data, calls = 1, {"offset": 0}, None, 0
        table, guard = np.zeros(3), threading.Lock()

        @dataclasses.dataclass
        class Point:
            x: int
            made = 0

        @functools.cache
        def helper(x):
            return x

        def load():
            global data, calls
            data, calls = Point(pgas.rank_me()), calls + 1
            Point.made += 1

        def analyse(point):
            assert type(point) is type(data)
            return helper(data.x) * SCALE + settings["offset"] + table.sum(), calls, Point.made

        def refused(call, kind, text):
            try:
                call()
            except kind as error:
                assert text in str(error), error
            else:
                raise AssertionError(text)

        pool = pgas.Pool(2)
        pool.run(load), pool.run(load)
        assert pool.run(analyse, Point(0)) == [(0, 2, 2), (1, 2, 2)]
        SCALE, settings["offset"], table[1] = 10, 100, 1000
        assert pool.run(analyse, Point(0)) == [(1100, 2, 2), (1110, 2, 2)]

        def helper(x):
            return -x

        calls = 7
        assert pool.run(analyse, Point(0)) == [(1100, 7, 2), (1090, 7, 2)]
        assert pool.run(lambda: (data, helper)) == [(Point(0), helper), (Point(1), helper)]

        # Each task sees the values that it was submitted with, and so do its RPCs.
        futures = []
        for SCALE in range(200):
            futures.append(pool.submit(lambda: SCALE))
        assert [future.result() for future in futures] == list(range(200))
        for n in range(30):
            exec(f"def handler(): return {n}")
            assert pool.submit(lambda: pgas.rpc(1 - pgas.rank_me(), handler)).result() == n
            exec(f"def handler(): return {-n}")
            assert pool.run(lambda: pgas.rpc(1 - pgas.rank_me(), handler)) == [-n, -n]

        refused(lambda: pool.run(lambda: guard), TypeError, "the global 'guard'")
        plugin = sys.modules["plugin"] = type(sys)("plugin")
        refused(lambda: pool.run(lambda: plugin.NAME), ImportError, "plugin")
        os.mkdir("more")
        open("more/plugin.py", "w").write("NAME = 5")
        sys.path.append("more")
        assert pool.run(lambda: plugin.NAME) == [5, 5]

        draw, rng = random.random, np.random.default_rng()
        warnings.simplefilter("error")
        assert len(set(pool.run(lambda: draw()))) == 2
        pool.submit(lambda own: own.random(), rng).result()
        refused(lambda: pool.run(lambda: rng.random()), RuntimeWarning, "same numbers")

        print(*pool.run(os.getpid))
        pool.submit(time.sleep, 600)
    """
    assert all_gone(re.findall(r"\d+", run_script(tmp_path, script).succeeded().stdout))


def test_the_names_of_pgas_may_be_globals(tmp_path):
    script = """
        from pgas import Pool, operation_cx, remote_cx, source_cx

        with Pool(1) as pool:
            print(*pool.run(lambda: repr([source_cx, operation_cx, remote_cx])))
    """
    expected = "[pgas.source_cx, pgas.operation_cx, pgas.remote_cx]"
    assert run_script(tmp_path, script).succeeded().lines == [expected]
