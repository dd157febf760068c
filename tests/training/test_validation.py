"""Which checkpoint a run keeps, when it stops, and what a run that starts from it carries on."""

import csv
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import epic_rl
from epic_rl.api.lives import life_for
from epic_rl.certificates.scores import ReturnRange
from epic_rl.config.resolution import resolve
from epic_rl.evaluation.weak_corner import weak_corner
from epic_rl.files.policy_file import read_posterior
from epic_rl.training.ranking import Ranking, Score

DIAL = '''
import gymnasium, numpy as np

class Dial(gymnasium.Env):
    """Pays for an action near the target, and costs above the limit."""
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, target, limit=2.0):
        self.target, self.limit = target, limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = 1 - abs(float(action[0]) - self.target) / 2
        return np.zeros(1, np.float32), reward, False, False, {"cost": float(action[0] > self.limit)}
'''
SMALL = {"policy.kind": "linear", "train.workers": 0, "measures.probes": 0, "train.validation": 100}
SMALL |= {"train.memory": 5, "train.draws": 4, "certificate.tasks": 100}
SMALL |= {"learner.critic_hidden": [], "learner.max_updates": 4, "learner.learning_rate": 0.03}
RUINOUS = {"learner.learning_rate": 2.0, "learner.final_learning_share": 1.0}


def dial(target=(0.5, 0.6), **requirement):
    Path("dial.py").write_text(DIAL)
    family = {"factory": "dial:Dial", "horizon": 1, "return_range": [0, 1]}
    family["parameters"] = {"target": {"uniform": list(target)}, "limit": {"uniform": [0.8, 0.9]}}
    return {"family": family, "requirement": requirement}


def played(run, **options):
    return epic_rl.evaluate(run, tasks=50, **options)["mean_return"]


def weights(run):
    return read_posterior(Path(run)).weights.mean


def test_the_best_checkpoint_is_kept_and_a_life_of_a_stated_length_runs_to_its_end():
    jumpy = SMALL | {"learner.learning_rate": 0.5, "learner.final_learning_share": 1.0}
    result = epic_rl.train(dial(return_at_least=0.7), tasks=100, settings=jumpy, out="run")
    checkpoints = result["validation"]["checkpoints"]
    best = max(checkpoints, key=lambda each: each["return"])
    assert result["tasks"] == checkpoints[-1]["tasks"] == 100
    assert result["validation"]["kept"] == best["tasks"] < 100
    assert result["heldout_return"] == pytest.approx(best["return"], abs=0.005)
    assert played("run") == pytest.approx(best["return"], abs=0.005)


def test_the_verdict_is_of_the_controller_that_is_exported():
    result = epic_rl.train(dial(return_at_least=0.85), tasks=100, settings=SMALL, out="run")
    assert "mean weights, with deterministic actions" in result["certificates"]["heldout"]["statement"]
    assert result["verdict"] == "pass"
    exported = epic_rl.export("run", onnx="dial.onnx")["onnx"]
    assert played("run") == pytest.approx(played(exported, family="run"), abs=1e-5)
    assert played("run", deterministic=False) < played("run") - 0.01


def test_validation_shares_no_task_with_training_or_a_certificate():
    result = epic_rl.train(dial(return_at_least=0.7), tasks=20, settings=SMALL, out="run")
    epic_rl.certify("run", out="record")
    validation = life_for(*resolve("run/config.toml", {})).validation
    chosen_on = {validation._spec(index).task.parameters["target"] for index in range(100)}
    assert len(chosen_on) == 100 == result["validation"]["checkpoints"][-1]["episodes"]
    for log in ("run/tasks.csv", "run/heldout.csv", "record/episodes.csv"):
        targets = np.array(
            [float(row["target"]) for row in csv.DictReader(Path(log).read_text().splitlines())]
        )
        assert np.abs(targets[:, None] - np.array(list(chosen_on))).min() > 1e-9


@pytest.mark.parametrize("requirement", [{}, {"return_at_least": 0.8}])
def test_going_on_from_a_run_never_ends_worse_than_it(requirement):
    epic_rl.train(dial(**requirement), tasks=100, settings=SMALL, out="start")
    options = {"tasks": 20, "seed": 1, "init": "start", "settings": SMALL | RUINOUS}
    result = epic_rl.train(dial(**requirement), out="more", **options)
    assert result["validation"]["kept"] == 0
    assert np.array_equal(weights("more"), weights("start"))
    options["settings"] |= {"train.validation": 0}
    assert epic_rl.train(dial(**requirement), **options)["heldout_return"] < result["heldout_return"] - 0.05


def test_going_on_from_a_run_follows_a_shifted_family():
    epic_rl.train(dial(return_at_least=0.85), tasks=100, settings=SMALL, out="start")
    shifted = dial(target=(-0.1, 0.0), return_at_least=0.85)
    assert epic_rl.certify("start", family=shifted)["verdict"] == "fail"
    assert epic_rl.train(shifted, tasks=200, seed=1, init="start", settings=SMALL)["verdict"] == "pass"


@pytest.mark.parametrize("method", ["epic", "epic-adaptive"])
def test_going_on_from_a_run_carries_its_multiplier_and_its_critics(method):
    family = dial(failure_at_most=0.1, fail_cost_above=0)
    settings = {"train.workers": 0, "measures.probes": 0, "train.memory": 5, "learner.critic_hidden": [4]}
    epic_rl.train(family, method=method, tasks=5, settings=settings, out="start")
    fresh = life_for(*resolve("start/config.toml", {})).learner.state
    continued = life_for(*resolve(family, settings | {"train.init": "start"}))
    assert continued.config.train.method == method
    carried = read_posterior(Path("start")).carried
    assert continued.learner.state["log_multiplier"] == carried["log_multiplier"]
    for name in ("constraint_rewards", "cost_critic"):
        assert np.array_equal(continued.learner.state[name], carried[name])
        assert not np.array_equal(fresh[name], carried[name])


def test_a_run_stops_when_it_no_longer_gains_and_can_still_be_extended():
    settings = SMALL | {"train.patience": 2}
    result = epic_rl.train(dial(return_at_least=0.7), tasks=1000, settings=settings, out="run")
    assert result["validation"]["stopped_early"]
    assert result["tasks"] < 500
    assert (result["finished"], result["verdict"]) == (True, "pass")
    assert epic_rl.certify("run")["verdict"] == "pass"
    assert epic_rl.resume("run")["tasks"] == result["tasks"]
    assert epic_rl.resume("run", tasks=result["tasks"] + 10)["tasks"] == result["tasks"] + 10


def test_a_requirement_out_of_reach_ends_early_and_names_the_corner_that_fails(epic):
    family = dial(failure_at_most=0.01, fail_below=0.65, return_at_least=0.9)
    family["family"]["parameters"]["target"] = {"choice": [0.9, 0.9, 0.9, 0.9, -0.9]}
    settings = SMALL | {"train.patience": 1, "certificate.tasks": 200}
    result = epic_rl.train(family, tasks=2000, settings=settings, out="run")
    assert result["tasks"] < 1000
    assert result["verdict"] == "fail"
    assert result["trade_off"]["corner"]["where"] == ["target is -0.9"]
    assert result["trade_off"]["corner"]["failure_rate"] == 1
    assert "It did worst where target is -0.9" in " ".join(epic("resume", "run").stdout.split())


def test_an_interrupted_run_keeps_the_same_checkpoint():
    def stop(progress):
        if progress.stage == "Training" and progress.done == 90:
            raise KeyboardInterrupt

    jumpy = SMALL | {"learner.learning_rate": 0.5, "learner.final_learning_share": 1.0}
    whole = epic_rl.train(dial(return_at_least=0.7), tasks=100, settings=jumpy, out="whole")
    with pytest.raises(KeyboardInterrupt):
        epic_rl.train(dial(return_at_least=0.7), tasks=100, settings=jumpy, out="run", on_progress=stop)
    resumed = epic_rl.resume("run")
    assert whole["validation"]["kept"] < 90
    for key in ("validation", "identity", "evaluation_steps"):
        assert resumed[key] == whole[key]


@pytest.mark.parametrize(
    ("settings", "method", "stops_early"),
    [
        ({}, "epic-adaptive", True),
        ({"learner.exploration": 0.1}, "epic-adaptive", True),
        ({"train.tasks": 50}, "epic-adaptive", False),
        ({"train.steps": 500}, "epic-adaptive", False),
        ({"train.method": "epic"}, "epic", False),
        ({"learner.epochs": 3}, "epic", False),
        ({"train.preset": "certified"}, "epic", False),
    ],
)
def test_a_requirement_chooses_the_method_unless_the_settings_are_for_another(settings, method, stops_early):
    train = resolve(dial(return_at_least=0.7), settings)[0].train
    assert (train.method, bool(train.patience)) == (method, stops_early)


def test_with_no_requirement_nothing_is_judged():
    config = resolve(dial(), {})[0]
    assert (config.train.method, config.train.validation, config.certificate.deterministic) == (
        "epic",
        0,
        False,
    )


def ranking():
    family = {"base": "cartpole-uniform"}
    requirement = {"return_at_least": 40, "failure_at_most": 0.01, "fail_on_termination": True}
    config = resolve({"family": family, "requirement": requirement}, {})[0]
    return Ranking(config, ReturnRange(0, 50), episodes=1000)


def score(mean_return, failures):
    return Score(tasks=1, episodes=1000, failures=failures, mean_return=mean_return, return_std=2.0)


def test_checkpoints_are_ranked_by_the_requirement_before_their_return():
    best_first = [(45, 0), (42, 2), (48, 5), (49, 10), (49, 30), (20, 0), (45, 900)]
    is_at_least = ranking().is_at_least
    for better, worse in pairwise(best_first):
        assert not is_at_least(score(*worse), score(*better))


def test_a_start_that_meets_the_requirement_is_not_traded_for_less_return():
    start, safer = score(45, 5), score(42, 0)
    assert ranking().is_at_least(safer, start)
    assert not ranking().starting_from(start).is_at_least(safer, start)
    assert ranking().starting_from(score(45, 50)).is_at_least(safer, score(45, 50))


@given(st.floats(0, 49), st.integers(1, 1000), st.floats(0.01, 1))
def test_more_return_or_fewer_failures_never_rank_lower(mean_return, failures, gain):
    is_at_least = ranking().is_at_least
    assert not is_at_least(score(mean_return, failures), score(mean_return + gain, failures))
    assert is_at_least(score(mean_return, failures - 1), score(mean_return, failures))


def test_the_weak_corner_is_where_failures_were_planted_and_chance_makes_none():
    rng = np.random.default_rng(0)
    parameters = {name: rng.random(2000).tolist() for name in "abc"}
    failed = (np.array(parameters["a"]) > 0.8) & (np.array(parameters["c"]) < 0.2)
    conditions, inside = weak_corner(parameters, failed.astype(float))
    assert sorted(condition.rpartition(" ")[0] for condition in conditions) == [
        "a is at least",
        "c is at most",
    ]
    assert inside[failed].all()
    assert weak_corner(parameters, rng.random(2000))[0] == []


DECIDING = {key: value for key, value in SMALL.items() if key != "certificate.tasks"}
DECIDING |= {"certificate.until_decided": True}
STOPS = "allows for stopping as soon as there is a verdict"


def test_a_likely_pass_stops_at_its_verdict_with_a_bound_that_allows_for_that():
    result = epic_rl.train(dial(return_at_least=0.7), tasks=100, settings=DECIDING, out="run")
    heldout = result["certificates"]["heldout"]
    assert result["verdict"] == "pass"
    assert STOPS in heldout["statement"]
    assert 0.7 <= heldout["lower"] < 0.75 < result["heldout_return"]
    assert len(Path("run/heldout.csv").read_text().splitlines()) < 50


@pytest.mark.parametrize("requirement", [{"return_at_least": 0.999}, {}])
def test_any_other_run_plays_all_of_its_tasks(requirement):
    result = epic_rl.train(dial(**requirement), tasks=20, settings=DECIDING, out="run")
    assert STOPS not in result["certificates"]["heldout"]["statement"]
    assert len(Path("run/heldout.csv").read_text().splitlines()) == 1 + 200


def test_a_plant_stops_at_its_verdict_unless_its_tasks_are_stated():
    plant = dial(return_at_least=0.7)
    assert resolve(plant, {})[0].certificate.until_decided
    assert not resolve(plant, {"certificate.tasks": 300})[0].certificate.until_decided
