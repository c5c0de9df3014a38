"""The programs in the README and tutorial print what is shown, and links lead somewhere."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from jobs import PGAS_RUN, run_command

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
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


@pytest.mark.parametrize("name", ["README.md", "docs/tutorial.md"])
def test_programs_print_what_the_page_says(name, tmp_path):
    programs = blocks(ROOT / name, "python")
    for program in programs:
        (tmp_path / re.match(r"# (\w+\.py)\n", program)[1]).write_text(program)
    transcripts = "".join(blocks(ROOT / name, "console")).split("$ ")[1:]
    assert len(transcripts) >= len(programs) > 0
    for transcript in transcripts:
        command, _, expected = transcript.partition("\n")
        tool, *args = shlex.split(command)
        job = run_command([*COMMANDS[tool], *args], cwd=tmp_path).succeeded()
        assert outline(job.stdout) == outline(expected), command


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
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if os.path.relpath(page, ROOT) not in readme] == []
