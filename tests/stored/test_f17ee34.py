"""What f17ee34 stored opens whole and goes on. write_fixtures.py wrote these fixtures; never edit them."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from cells import run_cells_in_this_process
from helpers import FIXTURES, column, contents, rows

import epic_rl

STORED = FIXTURES / "f17ee34"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _moved_here(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def stored_json(name):
    return json.loads((STORED / name).read_text())


@pytest.mark.parametrize("run", EXPECTED["actions"])
def test_a_policy_gives_the_actions_that_it_gave(run):
    policy = epic_rl.load(run).sample(seed=3)
    actions = [policy.act(np.float32(seen), reward=0.5) for seen in EXPECTED["observations"]]
    np.testing.assert_allclose(actions, EXPECTED["actions"][run], atol=1e-5)


@pytest.mark.parametrize("run", ["finished", "adapted"])
def test_resuming_a_finished_run_gives_its_result_and_writes_only_the_missing_report(run):
    Path(run, "report.html").unlink()
    before = contents(run)
    result = epic_rl.resume(run)
    stored = stored_json(f"{run}/result.json")
    assert {key: result[key] for key in stored} == stored
    assert {name: contents(run)[name] for name in before} == before
    assert "<html" in Path(run, "report.html").read_text()


def test_a_finished_run_gets_the_certificate_that_it_got():
    result = epic_rl.certify("finished", require=0.01)
    recorded = stored_json("record/certificate.json")
    assert result["verdict"] == "pass"
    assert result["mean_return"] == pytest.approx(recorded["mean_return"], rel=1e-5)


@pytest.mark.slow
def test_a_finished_run_is_extended():
    assert epic_rl.resume("finished", tasks=10)["verdict"] == "pass"
    assert rows("finished")[:8] == rows(STORED / "finished")


@pytest.mark.slow
def test_an_interrupted_run_ends_as_it_would_have_with_all_its_certificates():
    certificates = epic_rl.resume("interrupted")["certificates"]
    assert column("interrupted", "return") == pytest.approx(EXPECTED["returns"]["interrupted"], rel=1e-3)
    assert None not in [certificates[name]["lower"] for name in ("heldout", "lifetime", "pac_bayes")]


@pytest.mark.slow
def test_an_interrupted_adaptive_run_goes_on_from_its_replay():
    assert epic_rl.resume("adaptive")["tasks"] == 8
    # The next block is played before any update.
    assert column("adaptive", "return")[:6] == pytest.approx(EXPECTED["returns"]["adaptive"][:6], rel=1e-3)


@pytest.mark.slow
def test_an_interrupted_adaptation_is_finished():
    assert epic_rl.resume("adapting")["env_steps"] == stored_json("adapted/result.json")["env_steps"]
    assert column("adapting", "return") == pytest.approx(EXPECTED["returns"]["adapting"], rel=1e-3)


@pytest.mark.parametrize(("method", "comparable"), [("epic", 2), ("epic-adaptive", 1)])
@pytest.mark.slow
def test_an_agent_saved_in_mid_block_goes_on(method, comparable):
    agent = epic_rl.Lifelong.load(f"{method}.safetensors")
    returns = [agent.learn(gymnasium.make("Pendulum-v1"))["return"] for _ in range(2)]
    assert agent.tasks == 5
    assert returns[:comparable] == pytest.approx(EXPECTED["agents"][method][:comparable], rel=1e-3)


@pytest.mark.slow
def test_an_unfinished_study_runs_only_the_cell_that_is_left(monkeypatch):
    run_cells_in_this_process(monkeypatch)
    assert epic_rl.study("study.toml", out="study", dry_run=True)["cells_left"] == 1
    assert epic_rl.study("study.toml", out="study")["passed"]
    assert contents("study/plant-epic-seed0") == contents(STORED / "study/plant-epic-seed0")
    left = "study/plant-epic-seed1"
    assert column(left, "return") == pytest.approx(EXPECTED["returns"][left], rel=1e-3)
    assert all(row["deterministic_return"] for row in rows("study", "results.csv"))


def test_a_built_in_study_keeps_its_fingerprints():
    cells = stored_json("figure-2-small/study.json")["cells"]
    assert epic_rl.study("figure-2-small", out="figure-2-small", dry_run=True)["cells_left"] == len(cells)


def test_the_runs_are_compared():
    assert epic_rl.report("finished", "adapted", "study", out="comparison.html")["runs"] == 4


def test_a_record_of_returns_still_monitors():
    assert epic_rl.monitor("returns-record", returns=[0] * 30)["alarm_at"]
    assert not epic_rl.monitor("returns-record", returns=[3.75] * 30)["alarm_at"]


@pytest.mark.slow
def test_a_records_episode_is_played_again():
    played = epic_rl.play("record", episode=2, video="episode.gif")
    assert played["return"] == pytest.approx(played["recorded_return"], rel=1e-5)
