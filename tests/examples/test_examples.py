"""The examples check themselves, so most of what these tests do is run them."""

import gzip
import io
import shutil
import sys
from collections import Counter
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest
from jobs import PGAS_RUN, run_command

import pgas

EXAMPLES = Path(__file__).parents[2] / "examples"

# For each example: arguments for a small run, and for one with less work than ranks.
ARGUMENTS = {
    "heat": ("--size 31 --steps 25", "--size 2 --steps 3"),
    "fft": ("--size 9", "--size 1"),
    "kmers": ("--reads 2000 -k 9", "--reads 0"),
    "sample_sort": ("--keys 50001", "--keys 2"),
    "bfs": ("--scale 9", "--scale 0"),
    "conjugate_gradient": ("--size 1001", "--size 2"),
    "work_queue": ("--limit 100000", "--limit 3"),
    "completions_tour": ("--count 100", "--count 1"),
}


def run(name, *args, ranks=1, flags="", folder=EXAMPLES):
    launcher = [*PGAS_RUN, "-n", ranks, *flags.split()] if ranks > 1 else [sys.executable]
    return run_command([*launcher, folder / f"{name}.py", *args])


def answer(finished):
    """The output below the heading, which is the only line to depend on the ranks."""
    _, *lines = finished.stdout.splitlines()
    assert finished.status == 0, finished.stderr
    assert lines[-1].startswith("ok: ")
    return lines


@pytest.mark.spmd(ranks=[2, 3], transports=["shm", "tcp"])
async def test_each_example_passes_its_own_checks():
    for name, runs in ARGUMENTS.items():
        for args in runs:
            with (
                patch("sys.path", [str(EXAMPLES), *sys.path]),
                patch("sys.argv", [name, *args.split()]),
                redirect_stdout(io.StringIO()) as output,
            ):
                await import_module(name).main()
            await pgas.quiesce()
            assert ("\nok: " in output.getvalue()) == (pgas.rank_me() == 0), (name, args)


def test_heat_runs_alone_in_an_empty_folder(tmp_path):
    shutil.copy(EXAMPLES / "heat.py", tmp_path)
    args = ARGUMENTS["heat"][0].split()
    mixed = run("heat", *args, ranks=3, flags="--ranks-per-node 2", folder=tmp_path)
    assert answer(mixed) == answer(run("heat", *args, folder=tmp_path))


def test_heat_restarts_on_another_number_of_ranks(tmp_path):
    checkpoint = tmp_path / "plate.npy"
    answer(run("heat", "--size", 31, "--steps", 10, "--save", checkpoint, ranks=4))
    restarted = run("heat", "--steps", 15, "--restart", checkpoint, ranks=3)
    assert answer(restarted) == answer(run("heat", *ARGUMENTS["heat"][0].split()))


def test_heat_draws_a_picture(tmp_path):
    pytest.importorskip("matplotlib")
    answer(run("heat", "--size", 20, "--picture", tmp_path / "plate.png"))
    assert (tmp_path / "plate.png").read_bytes().startswith(b"\x89PNG")


def test_kmers_counts_a_file_as_a_counter_does(tmp_path):
    pytest.importorskip("xopen")
    reads = ["ACGTACGTTTTTTGA", "TTTTNACGTACG", "ACG", "GGGGGGACGTA"]
    path = tmp_path / "reads.fastq.gz"
    path.write_bytes(
        gzip.compress("".join(f"@r\n{r}\n+\n{'I' * len(r)}\n" for r in reads).encode())
    )
    every = (read[at : at + 4] for read in reads for at in range(len(read) - 3))
    counts = Counter(kmer for kmer in every if "N" not in kmer)

    totals, *listed, _ = answer(run("kmers", path, "-k", 4, "--top", 256, ranks=2))
    assert totals == f"{counts.total()} k-mers, {len(counts)} distinct"
    assert sorted(listed) == sorted(f"{kmer} {count}" for kmer, count in counts.items())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("heat --size 0", "--size must be at least 1, not 0"),
        ("heat --restart absent.npy", "cannot restart from absent.npy"),
        ("kmers -k 33", "must be from 1 to 32, not 33"),
        ("kmers absent.fa", "cannot read absent.fa: No such file or directory"),
    ],
)
def test_bad_input_is_named_once(command, message):
    finished = run(*command.split(), ranks=2)
    assert finished.status == 1
    assert finished.stderr.count(message) == 1
    assert "Traceback" not in finished.stderr


def test_the_examples_pass_strict_type_checks():
    pytest.importorskip("mypy")
    # As for an installed library, faults inside pgas are not the user's.
    mypy = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    finished = run_command([*mypy, *EXAMPLES.glob("*.py")], cwd=EXAMPLES.parent, deadline=180)
    assert finished.status == 0, finished.stdout
