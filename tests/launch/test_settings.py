import argparse
import os

import pytest

from pgas import _settings
from pgas._settings import Settings, format_size, load, parse_size


@pytest.mark.parametrize("text", ["65536", "64k", "64K", "64KB", "64 KiB", " 64kib", "0.0625M"])
def test_sizes_are_powers_of_1024_however_spelled(text):
    assert parse_size(text) == 65536


@pytest.mark.parametrize("text", ["", "K", "-1", "1.5", "1e6", "12Q", "1 K B", "nan"])
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(ValueError, match="such as 4096, 64K"):
        parse_size(text)


def test_sizes_are_shown_in_a_form_that_parses():
    sizes = [0, 1023, 1024, 3 << 29, 5 << 40]
    assert list(map(format_size, sizes)) == ["0 B", "1023 B", "1 KiB", "1.5 GiB", "5 TiB"]
    assert [parse_size(format_size(size)) for size in sizes] == sizes


def test_every_field_has_an_option():
    assert tuple(_settings.OPTIONS) == Settings._fields


def test_a_flag_outranks_its_variable_which_outranks_the_default(monkeypatch):
    monkeypatch.setenv("PGAS_LANES", "3")
    monkeypatch.setenv("PGAS_FENCE", "strong")
    monkeypatch.setenv("PGAS_HEAP_SIZE", "")
    settings = load({"lanes": "4"})
    assert (settings.lanes, settings.fence, settings.heap_size) == (4, "strong", None)


def test_flags_come_back_from_a_command_line():
    parser = argparse.ArgumentParser()
    _settings.add_flags(parser)
    words = ["--bind", "--thresholds", "short=8, rendezvous=64K", "--trace", "t.json"]
    settings = load(_settings.flags_in(parser.parse_args(words)))
    assert settings.bind
    assert settings.thresholds == {"short": 8, "rendezvous": 65536}
    assert settings.trace == os.path.abspath("t.json")


def test_keywords_take_python_values():
    keywords = {"stats": False, "heap_size": 1 << 20, "thresholds": {"eager": "1K"}, "trace": None}
    settings = load(_settings.flags_from_keywords(keywords))
    assert (settings.stats, settings.heap_size) == (False, 1 << 20)
    assert (settings.thresholds, settings.trace) == ({"eager": 1024}, None)


@pytest.mark.parametrize(
    ("variable", "text", "advice"),
    [
        ("PGAS_TRANSPORT", "udp", "auto, shm, tcp, mpi"),
        ("PGAS_TRANSPORT", "mpi-tcp", "or shm.NAME"),
        ("PGAS_GRACE", "-1", "zero or more"),
        ("PGAS_LANES", "0", "from 1 to 16"),
        ("PGAS_RANKS_PER_NODE", "two", "at least 1"),
        ("PGAS_HEAP_SIZE", "0", "above zero"),
        ("PGAS_TIMEOUT", "nan", "seconds"),
        ("PGAS_STATS", "maybe", "true"),
        ("PGAS_FENCE", "weak", "auto, strong"),
        ("PGAS_THRESHOLDS", "rndv=1K", "rendezvous"),
        ("PGAS_THRESHOLDS", "short=1,short=2", "twice"),
    ],
)
def test_a_bad_value_names_its_variable_and_the_choices(monkeypatch, variable, text, advice):
    monkeypatch.setenv(variable, text)
    with pytest.raises(ValueError, match=f"{variable} '{text}'.*{advice}"):
        load()
