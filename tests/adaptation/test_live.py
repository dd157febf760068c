"""Adapting on a live environment: its budget, the requirement, and what is left on disk."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from heaters import BRISK, Heater, family
from helpers import IN_PROCESS, contents, rows
from sources import untrained_run

import epic_rl

pytestmark = pytest.mark.learns

LIMIT = {"fail_cost_above": 0, "failure_at_most": 0.1}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heaters")
    untrained_run(family({}), out=folder / "free")
    untrained_run(family(LIMIT), out=folder / "limited")
    return folder


@pytest.fixture(scope="module")
def belief_run(tmp_path_factory):
    """Its life ends before its actor learns anything."""
    policy = {"hidden": [4], "encoder_hidden": [4], "code": 1, "action_std": 0.01}
    settings = IN_PROCESS | {
        "measures.probes": 0,
        "learner.critic_hidden": [8],
        "learner.learning_rate": 1e-9,
    }
    out = tmp_path_factory.mktemp("belief") / "run"
    written = family(LIMIT) | {"policy": policy}
    return epic_rl.train(written, method="epic-adaptive", tasks=1, settings=settings, out=out)["run"]


def adapted(run, rig, steps=300, settings=None, **options):
    return epic_rl.adapt(run, env=rig, steps=steps, settings=BRISK | (settings or {}), out="rig", **options)


def power_of(path):
    return float(epic_rl.load(path).mean().act(np.zeros(1, np.float32), deterministic=True)[0])


def test_with_no_requirement_it_takes_its_whole_budget_and_seeks_return(runs):
    rig = Heater()
    result = adapted(runs / "free", rig, steps=301)
    assert (rig.steps, result["env_steps"], len(result["returns"])) == (301, 301, 150)
    assert power_of("rig") > Heater.SAFE
    assert not {"verdict", "failures"} & result.keys()
    assert [float(row["return"]) for row in rows("rig", "episodes.csv")] == result["returns"]


def test_a_rig_that_stays_within_the_limit_gets_the_better_policy(runs):
    result = adapted(runs / "limited", Heater(safe=2))
    assert (result["verdict"], result["failures"], result["unchanged"]) == ("undecided", 0, False)
    assert (result["env_steps"], power_of("rig") > Heater.SAFE) == (300, True)
    assert result["return_after"] == pytest.approx(np.mean(result["returns"][-15:]))


def test_exploring_stops_at_a_broken_limit_and_the_start_is_saved(runs):
    rig = Heater()
    result = adapted(runs / "limited", rig, steps=300)
    assert (result["verdict"], result["unchanged"], result["return_after"]) == ("fail", True, None)
    assert "failure_at_most = 0.1" in result["unmet"][0]
    assert result["env_steps"] == rig.steps < 300
    assert result["failures"] == sum(rig.overheated) < 20
    assert [row["failed"] == "1" for row in rows("rig", "episodes.csv")] == rig.overheated
    assert abs(power_of("rig")) < 0.1


def test_a_start_that_breaks_the_limit_is_stopped_within_a_few_episodes(runs):
    result = adapted(runs / "limited", Heater(safe=-2))
    assert (result["verdict"], len(result["returns"])) == ("fail", 4)


def test_rare_failures_within_the_limit_stop_nothing(runs):
    result = adapted(runs / "limited", Heater(safe=2, trips_every=12))
    assert (result["verdict"], result["env_steps"], result["failures"]) == ("undecided", 300, 12)


@pytest.mark.parametrize("trial_share", [0, 0.2])
def test_a_policy_that_fails_more_is_not_saved_though_the_limit_holds(runs, trial_share):
    lenient = {"requirement.failure_at_most": 0.99, "adapt.trial_share": trial_share}
    result = adapted(runs / "limited", Heater(), settings=lenient)
    assert (result["verdict"], result["env_steps"], result["failures"] > 30) == ("undecided", 300, True)
    assert (result["unchanged"], abs(power_of("rig")) < 0.1) == (True, True)
    assert result["return_after"] == pytest.approx(0, abs=0.2)


def test_a_rig_that_reports_no_cost_is_refused_after_one_episode(runs):
    rig = Heater(key="heat")
    with pytest.raises(epic_rl.InputError, match=r"info\['overheat'\]"):
        adapted(runs / "limited", rig)
    assert (rig.steps, len(rows("rig", "episodes.csv"))) == (2, 1)


@pytest.mark.parametrize(("run", "is_kept"), [("free", True), ("limited", False)])
def test_a_new_policy_that_breaks_the_rig_has_failed(runs, run, is_kept):
    with pytest.raises(epic_rl.EpisodeError, match="best policy so far is saved in rig, after 290 steps"):
        adapted(runs / run, Heater(safe=2, breaks_at=290))
    assert (power_of("rig") > Heater.SAFE) == is_kept


def test_the_folder_is_up_to_date_at_every_step_as_a_kill_would_find_it(runs):
    class Watched(Heater):
        def step(self, action):
            logged.append(len(rows("rig", "episodes.csv")))
            if self.steps == 200:
                shutil.copytree("rig", "killed")
            return super().step(action)

    logged = []
    adapted(runs / "free", Watched())
    assert logged == [step // 2 for step in range(300)]
    assert power_of("killed") > Heater.SAFE


@pytest.mark.parametrize(("error", "raised"), [(OSError, epic_rl.EpisodeError), (KeyboardInterrupt,) * 2])
def test_it_runs_again_after_a_stop_and_keeps_every_earlier_attempt(runs, error, raised):
    for step in (7, 11):
        with pytest.raises(raised):
            adapted(runs / "free", Heater(breaks_at=step, error=error), steps=20)
    adapted(runs / "free", Heater(), steps=20)
    attempts = ("rig/attempt-1", "rig/attempt-2", "rig")
    assert [len(rows(folder, "episodes.csv")) for folder in attempts] == [3, 5, 10]
    assert all(epic_rl.load(folder) for folder in attempts)


@pytest.mark.parametrize("name", ["episodes.csv", "policy.safetensors", None])
def test_neither_a_users_file_nor_a_finished_adaptation_is_overwritten(runs, name):
    Path("rig").mkdir()
    Path("rig", name or "notes.txt").write_text("mine")
    if name is None:
        adapted(runs / "free", Heater(), steps=4)
    before = contents("rig")
    rig = Heater()
    with pytest.raises(epic_rl.InputError, match=name or "episodes.csv"):
        adapted(runs / "free", rig, steps=4)
    assert (contents("rig"), rig.steps) == (before, 0)


def test_other_spaces_are_refused_before_a_folder_is_made(runs):
    with pytest.raises(epic_rl.InputError, match="action_space"):
        adapted(runs / "free", gymnasium.wrappers.DiscretizeAction(Heater(), 3))
    assert not Path("rig").exists()


@pytest.mark.parametrize("safe", [2, 0.08])
@pytest.mark.slow
def test_a_policy_that_infers_its_task_keeps_to_the_requirement_too(belief_run, safe):
    rig = Heater(safe)
    result = adapted(belief_run, rig, settings={"requirement.failure_at_most": 0.99})
    assert (result["env_steps"], result["failures"]) == (300, sum(rig.overheated))
    assert (power_of("rig") > 0.08) == (safe > 1)
