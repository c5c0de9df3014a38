"""Lines stay whole, prompts appear, and nothing is lost."""

import pytest
from jobs import PGAS_RUN, run_command, run_job, write_program
from running import DEADLINE, started_job, terminal

from pgas._launch.output import LINE_TIMEOUT, PROMPT_DELAY, Outlet

RANK = "import sys; from pgas._job.bootstrap import installed; me = installed.rank\n"


@pytest.mark.parametrize("tagged", [False, True])
def test_lines_printed_in_pieces_stay_whole(tagged):
    program = """
for line in range(20):
    for piece in range(3):
        print(me, end="", flush=True)
        installed.exchange(b"")
    print(str(me) * 70000 * (line == 9))
"""
    job = run_job(RANK + program, 3, *["--tag-output"] * tagged).succeeded()
    expected = [f"[{me}] " * tagged + str(me) * n for me in range(3) for n in [3] * 19 + [70003]]
    assert job.lines == sorted(expected)


def test_only_the_chosen_rank_reads_standard_input():
    job = run_job(RANK + "print(me, repr(sys.stdin.read()))", 3, "--stdin", 1, stdin="abc")
    assert job.succeeded().lines == ["0 ''", "1 'abc'", "2 ''"]


def test_output_and_error_keep_their_order_when_they_share_a_file(tmp_path):
    program = "import sys\nfor i in range(200): print(i, file=[sys.stdout, sys.stderr][i % 2])"
    command = ["sh", "-c", '"$@" 2>&1', "-", *PGAS_RUN, "-n", 1, write_program(tmp_path, program)]
    assert run_command(command).stdout.split() == list(map(str, range(200)))


def test_binary_output_is_unchanged_though_signals_cut_writes_short(tmp_path):
    program = """
        import signal, sys
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        sys.stdout.buffer.write(bytes(range(256)) * 20000)
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    with started_job(tmp_path, program, 1) as launcher:
        assert launcher.communicate(timeout=DEADLINE) == (bytes(range(256)) * 20000, b"")


def test_a_reader_that_leaves_ends_the_job_quietly(tmp_path):
    with started_job(tmp_path, "while True: print('y')") as launcher:
        launcher.read_until(launcher.stdout, "y")
        launcher.stdout.close()
        assert (launcher.wait(DEADLINE), launcher.stderr.read()) == (141, b"")


def test_output_that_cannot_be_written_is_a_failure(tmp_path):
    program = write_program(tmp_path, "print('result')")
    job = run_command(["sh", "-c", '"$@" >/dev/full', "-", *PGAS_RUN, "-n", 1, program])
    assert job.status == 1
    assert "No space left on device" in job.stderr


def in_terminal(folder, text, *flags):
    return terminal([*PGAS_RUN, "-n", "2", *flags, write_program(folder, text)])


def test_a_prompt_appears_and_typing_works_in_a_terminal(tmp_path):
    program = """
if me == 1:
    print("unfinished", end="", flush=True)
installed.exchange(b"")
if me == 0:
    print("got", input("n? "), sys.stdin.isatty())
installed.exchange(b"")
if me == 1:
    print(" no more")
"""
    with in_terminal(tmp_path, RANK + program, "--tag-output") as (launcher, screen):
        screen.expect("n? ")
        assert screen.text == "[0] n? "
        screen.type("42\n")
        screen.expect("no more\n")
        assert launcher.wait(DEADLINE) == 0
    assert screen.text == "[0] n? 42\n[0] got 42 True\n[1] unfinished no more\n"


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_breakpoint_works_in_a_terminal(tmp_path, transport):
    program = """
        import pgas
        async def main():
            answer = 41
            if pgas.rank_me() == 0:
                breakpoint()
            print("total", await pgas.reduce_all(answer))
        pgas.run(main)
    """
    with in_terminal(tmp_path, program, "--transport", transport) as (launcher, screen):
        screen.expect("(Pdb) ")
        screen.type("p answer + 1\n")
        screen.expect("42\n")  # A pdb with line editing puts control codes around its prompt.
        screen.expect("(Pdb) ")
        screen.type("c\n")
        screen.expect("total 82\n")
        screen.expect("total 82\n")
        assert launcher.wait(DEADLINE) == 0


def test_ctrl_c_at_a_prompt_gives_one_line_and_status_130(tmp_path):
    with in_terminal(tmp_path, RANK + "me or input('n? ')") as (launcher, screen):
        screen.expect("n? ")
        screen.type("\x03")
        screen.expect("SIGINT\n")
        assert launcher.wait(DEADLINE) == 130
    assert screen.text == "n? ^C\npgas-run: interrupted by SIGINT\n"


@pytest.fixture
def shown():
    return bytearray()


@pytest.fixture
def prompting(shown):
    """An outlet that is showing an unfinished line of rank 0, and holding a line of rank 1."""
    outlet = Outlet(shown.extend, tagged=True, prompter=0, terminal=False)
    outlet.feed(0, b"working", 0)
    outlet.tick(PROMPT_DELAY)
    outlet.feed(1, b"news\n", 1)
    assert shown == b"[0] working"
    return outlet


def test_other_ranks_wait_for_a_line_that_was_shown_early(prompting, shown):
    prompting.feed(0, b" done\n", 1)
    prompting.tick(1)
    assert shown == b"[0] working done\n[1] news\n"


def test_other_ranks_do_not_wait_for_ever(prompting, shown):
    prompting.tick(1 + LINE_TIMEOUT)
    prompting.feed(0, b" done\n", 5)
    assert shown == b"[0] working\n[1] news\n[0]  done\n"
