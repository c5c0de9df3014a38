"""What a test can rely on when it runs on ranks."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest

import pgas
from pgas import _settings


@dataclass
class Letter:
    sender: int


def reply(letter):
    return type(letter) is Letter, Letter(pgas.rank_me())


@pytest.mark.spmd(ranks=[3, 1, 2], transports=["shm", "tcp"])
async def test_the_tests_own_functions_and_classes_travel_by_name():
    other = (pgas.rank_me() + 1) % pgas.rank_n()
    assert await pgas.rpc(other, reply, Letter(0)) == (True, Letter(other))
    assert (
        f"[{pgas.rank_n()}ranks-{_settings.load().transport}]" in os.environ["PYTEST_CURRENT_TEST"]
    )


@pytest.mark.spmd(ranks=3, transports="mixed", lanes=1, thresholds="rendezvous=64K")
async def test_keywords_become_settings():
    settings = _settings.load()
    assert (settings.transport, settings.ranks_per_node, settings.lanes) == ("auto", 2, 1)
    assert settings.thresholds == {"rendezvous": 65536}


@pytest.mark.spmd
async def test_the_defaults_are_two_ranks_and_no_settings():
    assert (pgas.rank_n(), _settings.handed) == (2, {"transport": "auto"})


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPMD_COLOUR", "red")


@pytest.mark.spmd
@pytest.mark.usefixtures("elsewhere")
@pytest.mark.parametrize(("letter", "change"), [(Letter(3), lambda x: x + 1)])
async def test_fixtures_parameters_folder_and_environment_reach_the_ranks(tmp_path, letter, change):
    assert (type(letter), change(letter.sender)) == (Letter, 4)
    assert (Path.cwd(), os.environ["SPMD_COLOUR"]) == (tmp_path, "red")


@pytest.mark.spmd(heap_size="1M")
@pytest.mark.parametrize("turn", range(3))
async def test_nothing_is_carried_from_one_test_to_the_next(monkeypatch, turn):
    assert "SPMD_COLOUR" not in os.environ
    assert not hasattr(Letter, "patched")
    os.environ["SPMD_COLOUR"] = "blue"
    monkeypatch.setattr(Letter, "patched", True, raising=False)
    pgas.new_array(700_000, "u1")
    with pytest.raises(pgas.SharedHeapError):
        pgas.new_array(700_000, "u1")


@pytest.mark.spmd
@pytest.mark.filterwarnings("error::UserWarning")
async def test_warning_filters_apply_on_the_ranks():
    with pytest.raises(UserWarning):
        warnings.warn("strict", stacklevel=1)


@pytest.mark.spmd
class TestInAClass:
    def setup_method(self):
        self.base = 40

    async def test_a_method_has_its_instance(self):
        assert self.base + await pgas.reduce_all(1) == 42


@pytest.mark.trio
@pytest.mark.parametrize("turn", range(2))
async def test_pgas_job_is_one_rank_in_this_process(pgas_job, turn):
    assert pgas.rank_n() == 1
    assert await pgas.rpc(0, os.getpid) == os.getpid()
