"""What every baseline does in the one loop: transfer, resuming, certificates and refusals."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    FIXTURES,
    REPEATABLE,
    SEEDS,
    column,
    contents,
    interrupted,
    small,
    trained_blocks,
    trainer_of,
)

import epic_rl
from epic_rl.adaptation.adapt import specialise
from epic_rl.api.lives import attach_to_folder, life_for
from epic_rl.config.resolution import resolve
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.methods import METHODS
from epic_rl.methods.base import method_named
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.storage.folder import RunFolder

BASELINES = [name for name in METHODS if not method_named(name).has_posterior]
MODEL_BASED = ["vblrl", "t-hip-mdp", "continual-dreamer"]


@pytest.mark.parametrize("actions", ["discrete", "box"])
@pytest.mark.parametrize("method", BASELINES)
@pytest.mark.learns
@pytest.mark.slow
def test_each_learns_and_only_single_task_starts_a_new_task_afresh(toy_family, method, actions):
    family = toy_family("Echo", f'[family.parameters]\nactions = "{actions}"')
    # It starts each task with its first action noise, which would hide a good start.
    quiet = {"policy.action_std": 0.2} if method == "lpg-ftw" else {}
    blocks = trained_blocks(trainer_of(family, small(method) | quiet))
    before = np.concatenate([block.first for block in blocks])
    after = np.concatenate([block.after for block in blocks])
    assert after[-2:].mean() > 0.7
    assert (before[-2:].mean() > before[0] + 0.15) == (method != "single-task")


@pytest.mark.parametrize("method", ["lpg-ftw", "continual-dreamer"])
@pytest.mark.slow
def test_a_stopped_baseline_resumes_to_the_same_bits(toy_family, method):
    """One that learns each held-out task, and one that does not. tests/contracts restores them all."""
    budget = {"train.tasks": 7, "train.steps": 370, "train.task_steps": 60, "measures.probes": 3}
    family, settings = toy_family("Echo"), small(method) | budget
    unbroken = epic_rl.train(family, settings=settings, out="unbroken")
    interrupted(family, at=3, settings=settings, out="stopped")
    assert 0 < len(column("stopped", "task")) < 7
    epic_rl.resume("stopped")
    assert contents("stopped", REPEATABLE) == contents("unbroken", REPEATABLE)
    assert (unbroken["env_steps"], len(unbroken["measures"]["matrix"])) == (370, 3)


@pytest.mark.parametrize("method", ["lpg-ftw", "vblrl", "continual-dreamer"])
@pytest.mark.learns
@pytest.mark.slow
def test_no_forbidden_action_is_taken(toy_family, method):
    """A network, the planner that `t-hip-mdp` shares, and the latent model's actor."""
    trainer = trainer_of(toy_family("Masked"), small(method) | {"train.tasks": 1})
    assert trained_blocks(trainer)[0].after[0] > 0.5


@pytest.mark.parametrize("method", BASELINES)
@pytest.mark.learns
@pytest.mark.slow
def test_each_is_certified_and_one_that_learns_each_task_first_stays_as_it_was(toy_family, method):
    specialises = method_named(method).specialises
    settings = small(method) | {"train.tasks": 2, "certificate.tasks": 1 if specialises else 100}
    result = epic_rl.train(toy_family("Echo"), settings=settings)
    assert method in result["certificates"]["pac_bayes"]["reason"]
    if specialises:
        stored = contents(result["run"], ["checkpoint.safetensors", "policy.safetensors"])
        certified = epic_rl.certify(result["run"], tasks=2)
        assert "learns in 200 steps of each task" in certified["certificates"]["heldout"]["statement"]
        assert certified["mean_return"] >= 0.5
        assert contents(result["run"], stored) == stored
    else:
        assert 0.4 < result["certificates"]["heldout"]["lower"] < result["heldout_return"]


@pytest.mark.parametrize("method", [name for name in BASELINES if method_named(name).specialises])
@pytest.mark.slow
def test_a_fork_leaves_its_learner_as_it_was(toy_family, method):
    trainer = trainer_of(toy_family("Echo"), small(method) | {"train.tasks": 1, "train.task_steps": 80})
    trained_blocks(trainer)
    before = {name: np.copy(value) for name, value in trainer.learner.state.items()}
    spec = EpisodeSpec(trainer.family.stream.task(SEEDS, 0), SEEDS)
    simulator = simulator_for(trainer.family, workers=0)
    first, again = (specialise(spec, trainer.learner, 40, None, simulator)[0].weights.mean for _ in range(2))
    assert np.array_equal(first, again)
    np.testing.assert_equal(trainer.learner.state, before)


def test_only_the_latest_tasks_keep_a_policy_of_their_own(toy_family):
    settings = small("single-task") | {"train.tasks": 3, "train.task_steps": 20, "learner.kept_tasks": 2}
    trainer = trainer_of(toy_family("Echo"), settings)
    trained_blocks(trainer)
    forgotten, kept, newest = (trainer.learner.revisit(task).weights.mean.tolist() for task in range(3))
    assert forgotten == newest != kept


@pytest.mark.parametrize("method", ["single-task", "ewc", "lpg-ftw"])
def test_an_update_on_a_users_family_has_the_ten_episodes_that_the_manual_names(toy_family, method):
    asked = {"train.method": method, "train.task_steps": 500}
    assert resolve(toy_family("Echo"), asked)[0].train.draws == 10
    assert resolve(toy_family("Echo"), asked | {"train.draws": 3})[0].train.draws == 3


def test_multitask_has_no_weight_noise(toy_family):
    trainer = trainer_of(toy_family("Echo"), small("multitask") | {"train.tasks": 1})
    trained_blocks(trainer)
    world = trainer.learner.posterior
    np.testing.assert_allclose(world.draw(0), world.weights.mean, atol=1e-5)


@pytest.mark.parametrize("method", BASELINES)
def test_each_source_has_a_preset_that_fits(method):
    paper, usual = (
        trainer_of("hopper-gravity", {"train.method": method} | p) for p in ({"train.preset": "paper"}, {})
    )
    assert paper.config.learner != usual.config.learner


@pytest.mark.parametrize(
    ("family", "method", "setting", "value"),
    [
        ("halfcheetah-bodyparts", "ewc", "learner.penalty", 1e-6),
        ("hopper-gravity", "ewc", "learner.penalty", 1e-7),
        ("hopper-bodyparts", "ewc", "learner.penalty", 1e-4),
        ("walker-bodyparts", "ewc", "learner.penalty", 1e-5),
        ("walker-gravity", "lpg-ftw", "learner.columns", 5),
        ("walker-bodyparts", "lpg-ftw", "learner.columns", 10),
        ("hopper-gravity", "single-task", "train.task_updates", 100),
        ("walker-gravity", "lpg-ftw", "train.task_updates", 201),
        ("walker-gravity", "vblrl", "train.task_steps", 40_000),
        ("hopper-gravity", "vblrl", "family.horizon", 400),
        ("hopper-gravity", "vblrl", "family.return_range", (-40, 1800)),
    ],
)
def test_a_preset_has_its_sources_values(family, method, setting, value):
    section, key = setting.split(".")
    config, _ = resolve(family, {"train.method": method, "train.preset": "paper"})
    assert getattr(getattr(config, section), key) == pytest.approx(value, rel=1e-9, abs=0)


def test_a_count_of_updates_ends_each_task_in_life_and_in_the_certificate(toy_family):
    settings = small("single-task") | {"train.task_steps": 10**6, "train.task_updates": 3}
    family = toy_family("Echo")
    trainer = trainer_of(family, settings)
    batch = trainer.settings.draws * trainer.family.horizon
    assert [block.steps.tolist() for block in trained_blocks(trainer)] == [[3 * batch]] * 4
    epic_rl.train(family, settings=settings | {"certificate.tasks": 1, "measures.probes": 0}, out="run")
    result = epic_rl.certify("run", tasks=2)
    assert result["evaluation_steps"] == 2 * (3 * batch + trainer.family.horizon)
    assert "in 3 updates" in result["certificates"]["heldout"]["statement"]


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("ewc", ["--set", "learner.columns=3"], "a setting of lpg-ftw, not of ewc"),
        ("epic", ["--set", "policy.lookahead=3"], "a setting of vblrl and t-hip-mdp"),
        ("multitask", ["--set", "learner.prior_weight=1"], "not of multitask"),
        ("multitask", ["--set", "policy.sigma=0.1"], "has none"),
        ("multitask", ["--preset", "certified"], "multitask"),
        ("lpg-ftw", ["--set", "policy.kind=mlp", "--set", "policy.hidden=[100]"], "learner.columns to 3"),
        ("ewc", ["--set", "policy.kind=mlp", "--set", "policy.hidden=[99,99]"], "6,000 fit"),
        ("vblrl", ["--set", "learner.kept_tasks=1000000"], "tasks fit"),
        ("vblrl", ["--set", "policy.candidates=10000", "--set", "policy.lookahead=999"], "candidates fit"),
        ("vblrl", ["--set", "policy.replan_every=13"], "more than policy.lookahead (12)"),
        ("t-hip-mdp", ["--set", "learner.replay_steps=1000000000"], "steps fit"),
        ("continual-dreamer", ["--set", "learner.explorers=1"], "two to disagree"),
        ("continual-dreamer", ["--set", "learner.minibatch=4000", "--set", "learner.sequence=999"], "fit"),
        ("single-task", ["--init", FIXTURES / "format-1" / "run"], "cannot start from another run"),
    ],
)
def test_what_a_method_cannot_do_exits_2(epic, method, arguments, message):
    done = epic("train", "hopper-gravity", "--method", method, *arguments, "--out", "run")
    assert (done.returncode, Path("run").exists()) == (2, False)
    assert message in " ".join(done.stderr.split())


@pytest.mark.parametrize("method", BASELINES)
def test_a_stored_baseline_still_opens(method):
    shutil.copytree(FIXTURES / "format-1" / "baselines" / method, "old")
    policy, expected = epic_rl.load("old").mean(), json.loads(Path("old/expected.json").read_text())
    actions = [policy.act(seen, deterministic=True) for seen in expected["observations"]]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-4)
    # tests/stored resumes a run of each to its end.
    folder = RunFolder(Path("old"))
    life = life_for(folder.read_config())
    attach_to_folder(life, folder)
    assert life.tasks == len(column("old", "task")) > 0
    if method in MODEL_BASED:
        with pytest.raises(epic_rl.InputError, match="model-based"):
            epic_rl.adapt("old")
