"""`pgas-run` starts a program as `python` would, with the settings that it was given."""

import os
import sys
import zipapp

import pytest
from jobs import PGAS_RUN, run_command, run_job, write_program

IDENTITY = """
    import pickle, sys
    class Point: pass
    assert type(pickle.loads(pickle.dumps(Point()))) is Point
    assert vars(sys.modules["__main__"]) is globals()
    print(__name__, __file__, __package__, __spec__ and __spec__.name, sys.argv, sys.path)
    print(sorted(globals()))
"""


@pytest.mark.parametrize(
    "program", [["app/__main__.py"], ["-m", "app"], ["app"], ["app.pyz"]], ids=" ".join
)
def test_a_rank_sees_what_it_would_under_plain_python(tmp_path, program):
    (tmp_path / "app").mkdir()
    write_program(tmp_path / "app", IDENTITY, "__main__.py")
    zipapp.create_archive(tmp_path / "app")
    words = [*program, "-n", "7", "--", "--stats", "a b"]
    plain = run_command([sys.executable, *words], cwd=tmp_path).succeeded()
    assert run_command([*PGAS_RUN, "-n", 1, *words], cwd=tmp_path).succeeded() == plain


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("", "pgas-run -n 4 prog.py"),
        ("prog.py", "number of ranks"),
        ("-n 0 prog.py", "at least 1"),
        ("-n 2 gone.py", "'gone.py': no such file"),
        ("-n 2 -m gone.away", "No module named 'gone'"),
        ("-n 2 python3 prog.py", "leave out 'python3'"),
        ("-n 2 --heap-size lots prog.py", "--heap-size 'lots'"),
        ("-n 2 --transport udp prog.py", "auto, shm, tcp"),
        ("-n 2 --transport mpi prog.py", "mpiexec"),
        ("-n 2 --stdin 2 prog.py", "rank 2 of 2"),
        ("-n 2 --trace gone/t.json prog.py", "gone/t.json"),
        ("-n 2 --trace . prog.py", "name a file"),
        ("-n 2 --colour prog.py", "--colour"),
    ],
)
def test_a_bad_command_gets_one_line_and_status_2(tmp_path, words, advice):
    write_program(tmp_path, "print('ran')")
    status, stdout, stderr = run_command([*PGAS_RUN, *words.split()], cwd=tmp_path)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert advice in stderr


def test_starting_a_job_imports_only_what_it_needs():
    launcher = "import sys, pgas._launch.command; print({'numpy', 'trio'} & set(sys.modules))"
    assert run_command([sys.executable, "-c", launcher]).succeeded().stdout == "set()\n"
    program = """
        import sys, pgas
        assert "numpy" not in sys.modules
        pgas.run(pgas.barrier)
        print({"importlib.metadata", "pgas_transports.tcp"} & set(sys.modules))
    """
    assert run_job(program).succeeded().lines == ["set()"] * 2


def test_a_rank_exits_as_python_would(tmp_path):
    program = """
        import atexit, gc, threading
        assert gc.isenabled()
        file = open("unclosed", "w")
        file.write("kept")
        atexit.register(print, "at exit")
        threading.Timer(0.05, print, ["thread"]).start()
    """
    assert run_job(program, 1, cwd=tmp_path).succeeded().stdout == "thread\nat exit\n"
    assert (tmp_path / "unclosed").read_text() == "kept"


def test_settings_reach_the_rank_and_not_its_children():
    program = """
        import os, subprocess, sys
        from pgas._settings import load
        show = "s = load(); print(s.lanes, s.stats, s.fence)"
        exec(show)
        subprocess.run([sys.executable, "-c", "from pgas._settings import load;" + show])
        if os.fork() == 0:
            exec(show)
        else:
            os.wait()
    """
    env = {"PGAS_STATS": "1", "PGAS_FENCE": "strong"}
    job = run_job(program, 1, "--lanes", 3, env=env).succeeded()
    assert job.stdout.splitlines() == ["3 True strong", "2 False strong", "2 False strong"]


def test_the_secret_is_in_neither_argv_nor_the_environment():
    program = """
        from pgas._job.bootstrap import installed
        visible = open("/proc/self/cmdline", "rb").read() + open("/proc/self/environ", "rb").read()
        assert len(installed.secret) == 32
        assert installed.secret not in visible and installed.secret.hex().encode() not in visible
        assert len(set(installed.exchange(installed.secret))) == 1
    """
    run_job(program).succeeded()


def test_ranks_share_the_cores_unless_the_user_has_set_omp_num_threads():
    program = "import os; print(os.environ['OMP_NUM_THREADS'])"
    first, second = run_job(program, 2).succeeded().lines
    assert 1 <= int(first) == int(second) <= max(1, len(os.sched_getaffinity(0)) // 2)
    assert run_job(program, 2, env={"OMP_NUM_THREADS": 7}).succeeded().lines == ["7", "7"]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_bind_divides_the_cores_between_the_ranks():
    program = "import os; print(*os.sched_getaffinity(0))"
    cores = sorted(os.sched_getaffinity(0))
    assert sorted(map(int, run_job(program, 2, "--bind").succeeded().stdout.split())) == cores
    assert sorted(map(int, run_job(program, 2).succeeded().stdout.split())) == sorted(cores * 2)


def under_limit(limit, ranks, program):
    return run_command(
        ["sh", "-c", f'ulimit {limit}; exec "$@"', "-", *PGAS_RUN, "-n", ranks, program]
    )


def test_a_low_hard_limit_is_named_with_the_number_needed(tmp_path):
    program = write_program(tmp_path, "")
    status, _, stderr = under_limit("-n 32", 8, program)
    assert (status, stderr.count("\n")) == (2, 1)
    needed = stderr.partition("`ulimit -n ")[2].partition("`")[0]
    under_limit(f"-n {needed}", 8, program).succeeded()


def test_a_descriptor_from_the_shell_reaches_the_ranks(tmp_path):
    program = write_program(tmp_path, "print(open('/dev/fd/7').read() == open(__file__).read())")
    command = ["sh", "-c", f'exec "$@" 7<{program}', "-", *PGAS_RUN, "-n", 1, program]
    assert run_command(command).succeeded().stdout == "True\n"
