"""The programs in the manual print what is shown, and links lead somewhere."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from jobs import PGAS_RUN, run_command

ROOT = Path(__file__).parent.parent
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
ARRAYS = ROOT / "docs/arrays.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = {
    "pgas-run": PGAS_RUN,
    "python": [sys.executable],
    "pytest": [sys.executable, "-mpytest"],
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def outline(text):
    """The lines in order, without their spacing or how long they took."""
    return sorted(
        " ".join(line.split()) for line in re.sub(r"in \S+s\b", "in ...", text).splitlines()
    )


def write_programs(page, folder):
    programs = blocks(page, "python")
    for program in programs:
        (folder / re.match(r"# (\w+\.py)\n", program)[1]).write_text(program)
    return programs


def transcripts(page):
    """Each command on the page, with what it prints."""
    return [text.split("\n", 1) for text in "".join(blocks(page, "console")).split("$ ")[1:]]


def run(command, folder):
    tool, *args = shlex.split(command)
    return run_command([*COMMANDS[tool], *args], cwd=folder)


@pytest.mark.parametrize("page", [README, TUTORIAL, ARRAYS], ids=lambda page: page.name)
def test_programs_print_what_the_page_says(page, tmp_path):
    if page is ARRAYS:
        pytest.importorskip("h5py")  # Neither it nor zarr has wheels for the newest Python.
    assert len(transcripts(page)) >= len(write_programs(page, tmp_path)) > 0
    for command, expected in transcripts(page):
        assert outline(run(command, tmp_path).succeeded().stdout) == outline(expected), command


@pytest.mark.parametrize("page", [README, TUTORIAL], ids=lambda page: page.name)
def test_programs_run_alone_and_have_no_race_over_tcp(page, tmp_path):
    write_programs(page, tmp_path)
    launched = [shown for shown in transcripts(page) if shown[0].startswith("pgas-run")]
    assert launched
    for command, expected in launched:
        assert run(f"python {command.split()[-1]}", tmp_path).succeeded().stdout, command
        checked = command.replace("pgas-run", "pgas-run --check --transport tcp")
        assert outline(run(checked, tmp_path).succeeded().stdout) == outline(expected), checked


def test_the_checker_finds_the_barrier_that_the_tutorial_takes_out(tmp_path):
    write_programs(TUTORIAL, tmp_path)
    program = tmp_path / "matrix.py"
    program.write_text(re.sub(r".*barrier.*\n", "", program.read_text()))
    job = run("pgas-run -n 2 --check matrix.py", tmp_path)
    assert job.status == 1
    assert "RaceError: elements 2, 6 and 10 of the array made on rank" in job.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = README.read_text()
    assert [page.name for page in PAGES[1:] if os.path.relpath(page, ROOT) not in readme] == []
