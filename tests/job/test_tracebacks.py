import traceback

import pytest
import trio

from pgas import _settings
from pgas._job.tracebacks import trim


async def refuse():
    _settings.parse_size("much")


async def crowd():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(refuse)


def test_frames_go_from_groups_and_notes_too():
    with pytest.raises(ExceptionGroup) as caught:
        trio.run(crowd)
    caught.value.add_note("".join(traceback.format_exception(caught.value.exceptions[0])))
    text = trim("".join(traceback.format_exception(caught.value)))
    assert {line.split('"')[1] for line in text.splitlines() if 'File "' in line} == {__file__}
    assert text.count('_settings.parse_size("much")') == 2
    assert text.count("ValueError: expected a size") == 2
    assert "raise ValueError" not in text


def test_a_heading_goes_with_its_last_frame():
    text = (
        f'Traceback (most recent call last):\n  File "{trio.__file__}", line 1, in f\n    x\nOops'
    )
    assert trim(text) == "Oops\n"


def test_a_project_folder_named_like_a_library_is_kept():
    text = 'Traceback (most recent call last):\n  File "/home/pgas/trio/a.py", line 1, in f\nOops\n'
    assert trim(text) == text
