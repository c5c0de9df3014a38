"""`pgas-info`."""

import json
import sys

import pytest
from extra_transports import install
from jobs import run_command

import pgas_transports
from pgas import _settings


def info(*flags, env=None):
    return run_command([sys.executable, "-m", "pgas._launch.info", *flags], env=env)


def test_it_prints_versions_transports_settings_and_tables():
    text = info(env={"PGAS_LANES": 3}).succeeded().stdout
    words = [line.split() for line in text.splitlines()]
    assert ["pgas", pgas_transports.__version__] in words
    assert ["PGAS_LANES", "3"] in words
    firsts = {line[0] for line in words if line}
    assert {"shm", "tcp", "mpi", *(one.variable for one in _settings.OPTIONS.values())} <= firsts
    assert {line[3] for line in words if line[:1] == ["from"]} == set(_settings.PROTOCOLS)
    assert "configured" not in text


def test_a_configured_threshold_is_marked_and_the_flag_wins():
    flags = "--transport", "tcp", "--thresholds", "rendezvous=64k"
    text = info(*flags, env={"PGAS_THRESHOLDS": "eager=1"}).succeeded().stdout
    rows = [line for line in text.splitlines() if line.split()[:1] == ["from"]]
    assert all("us + size /" in row for row in rows)
    assert [row for row in rows if "(configured)" in row] == [
        row for row in rows if "64 KiB  rendezvous" in row
    ]
    assert text.count("(configured)") == 6
    assert "direct" not in text


def test_json_covers_every_size_of_an_installed_transport(tmp_path):
    flags = "--json", "--transport", "laggy", "--thresholds", "pipeline=1.5G"
    facts = json.loads(info(*flags, env=install(tmp_path)).succeeded().stdout)
    assert facts["transports"]["laggy"]["available"]
    assert facts["settings"]["thresholds"]["value"] == {"pipeline": 3 << 29}
    assert list(facts["protocols"]) == ["laggy"]
    for table in facts["protocols"]["laggy"]:
        ranges = table["ranges"]
        assert [0, *(row["below"] for row in ranges)] == [*(row["from"] for row in ranges), None]
        assert (ranges[-1]["from"], ranges[-1]["configured"]) == (3 << 29, True)


@pytest.mark.parametrize(
    ("flags", "env", "advice"),
    [
        (["--transport", "udp"], {}, "tcp"),
        (["--thresholds", "zero-copy=1"], {}, "short, eager, rendezvous, pipeline"),
        ([], {"PGAS_THRESHOLDS": "eager=lots"}, "64K"),
    ],
)
def test_bad_input_names_the_choices(flags, env, advice):
    status, stdout, stderr = info(*flags, env=env)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert advice in stderr
