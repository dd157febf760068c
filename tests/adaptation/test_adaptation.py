"""Soft actor-critic, fine-tuning, and certificates after adapting."""

import tomllib
from pathlib import Path

import heaters
import numpy as np
import pytest
from helpers import EXAMPLES, IN_PROCESS, REPEATABLE, as_flags, column, contents, trainer_of
from sources import untrained_run

import epic_rl
from epic_rl.adaptation.adapt import guarded_learner
from epic_rl.certificates.requirement import FailureRule
from epic_rl.files.policy_file import read_posterior
from epic_rl.methods.base import AdaptSettings
from epic_rl.methods.sac.critics import REWARD_CRITICS, target_of
from epic_rl.methods.sac.learner import value_scale_for
from epic_rl.nn.normaliser import Moments
from epic_rl.rl.constraint import root_mean_square
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.training.life import learn_one_task

LIGHT = {"adapt.critic_hidden": [32, 32], "adapt.minibatch": 32}
FEW = {"certificate.tasks": 20, "train.workers": 0}


@pytest.mark.learns
@pytest.mark.slow
def test_critics_learn_the_known_value_and_the_temperature_moves(toy_family):
    """One action pays 1 and the other 0, and the episode ends."""
    life = trainer_of(toy_family("Echo"))
    start = life.learner.posterior
    settings = AdaptSettings(steps=600, episodes=20)
    guarded = guarded_learner(start, start.weights.mean, settings, life.seeds, FailureRule())
    learn_one_task(guarded, life.family.stream.task(life.seeds, 0), simulator_for(life.family, 0), steps=600)
    state = guarded.learner.state
    critic = guarded.learner.objective.critic.network
    unit = root_mean_square(Moments.from_array(state["rewards"])) * value_scale_for(settings.discount)
    for name in (*REWARD_CRITICS, *map(target_of, REWARD_CRITICS)):
        values = unit * critic.apply(np, critic.unpack(state[name]), np.eye(3)[:2])
        np.testing.assert_allclose(values, [[0, 0, 1], [1, 0, 0]], atol=0.05)
    assert not np.allclose(state["critic1"], state["critic2"])
    assert np.exp(state["log_temperature"]) != pytest.approx(settings.temperature, rel=0.05)


@pytest.mark.parametrize("method", ["sac", "fine-tune"])
@pytest.mark.parametrize("actions", ["box", "unbounded_box", "multi_discrete"])
@pytest.mark.learns
@pytest.mark.slow
def test_tiny_tasks_are_solved_from_scratch(toy_family, method, actions):
    run = untrained_run(toy_family("Echo", f"[family.parameters]\nactions = '{actions}'"))
    result = epic_rl.adapt(
        run, method=method, steps=1200, from_scratch=True, settings=FEW | LIGHT | {"adapt.episodes": 40}
    )
    assert epic_rl.evaluate(result["run"], deterministic=True, tasks=40)["mean_return"] > 0.85


@pytest.mark.learns
@pytest.mark.slow
def test_sac_obeys_masks(toy_family):
    run = untrained_run(toy_family("Masked", horizon=10, return_range="[0, 10]"))
    assert (
        epic_rl.adapt(run, method="sac", steps=800, from_scratch=True, settings=FEW | LIGHT)["return_after"]
        > 9
    )


@pytest.mark.learns
@pytest.mark.slow
def test_sac_solves_pendulum_from_scratch():
    result = epic_rl.adapt(
        untrained_run(EXAMPLES / "pendulum.toml"),
        method="sac",
        steps=12_000,
        from_scratch=True,
        settings=FEW | {"adapt.minibatch": 64, "certificate.tasks": 10},
    )
    assert result["return_before"] < -800
    assert result["return_after"] > -250


@pytest.mark.parametrize("method", ["sac", "fine-tune"])
@pytest.mark.slow
def test_the_policy_is_the_draw_until_the_critic_is_warm(cartpole_run, method):
    result = epic_rl.adapt(cartpole_run["run"], method=method, steps=150, seed=7, settings=FEW)
    before, after = (read_posterior(Path(each["run"])) for each in (cartpole_run, result))
    np.testing.assert_array_equal(after.weights.mean, before.draw(7))
    np.testing.assert_array_equal(after.normaliser, before.normaliser)
    assert (result["return_after"], result["worse"]) == (result["return_before"], False)


@pytest.mark.learns
@pytest.mark.slow
def test_adapting_gives_a_run_of_its_own_and_leaves_the_source_alone(epic):
    run = epic_rl.train("cartpole-uniform", tasks=50, settings=IN_PROCESS)["run"]
    before = contents(run)
    result = epic("adapt", run, "--task", "cart_mass=2", "--steps", 4000, "--out", "new", "--json").json
    assert (contents(run), result["env_steps"]) == (before, 4000)
    assert result["return_after"] > result["return_before"] + 30
    assert result["task"] == {"cart_mass": 2, "goal": 0, "pole_length": 0.5, "pole_mass": 0.1}
    assert "cart_mass 2" in epic_rl.certify("new")["certificates"]["heldout"]["statement"]
    epic_rl.train("new/config.toml", out="again")
    assert contents("again", REPEATABLE) == contents("new", REPEATABLE)


@pytest.mark.learns
@pytest.mark.slow
def test_the_trial_undoes_harm_and_without_it_the_output_says_so(epic, toy_family):
    """The start is the best policy, so every step of any size does harm."""
    family = toy_family("Aim", return_range="[-1e6, 0]")
    best = {
        "policy.kind": "linear",
        "policy.action_std": 1e-3,
        "policy.sigma": 1e-6,
        "learner.learning_rate": 1e-9,
    }
    run = epic_rl.train(family, tasks=1, settings=IN_PROCESS | best | {"policy.normalise": False})["run"]
    reckless = {"adapt.learning_rate": 2, "adapt.warm_share": 0, "adapt.updates_per_step": 0.1}
    command = ["adapt", run, "--steps", 10, "--method", "sac", *as_flags(reckless | FEW)]
    assert "made the policy worse" in epic(*command, "--set", "adapt.trial_share=0").stdout
    assert "the draw is kept" in epic(*command, "--out", "kept").stdout
    epic_rl.resume("kept")
    draw = read_posterior(Path(run)).draw(0)
    np.testing.assert_array_equal(read_posterior(Path("kept")).weights.mean, draw)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--task", "cart_mas=2"], "Did you mean 'cart_mass'"),
        (["--task", "cart_mass=-2"], "at least"),
        (["--task", "cart_mass=heavy"], "finite number"),
        (["--steps", 10**11, "--method", "sac"], "replay buffer"),
        (["--steps", 0], "adapt.steps"),
        (["--method", "ppo"], "adapt.method"),
        (["--set", "policy.hidden=[4]"], "only adapt and certificate"),
    ],
)
@pytest.mark.slow
def test_bad_input_exits_2_before_any_work(epic, cartpole_run, flags, message):
    done = epic("adapt", cartpole_run["run"], *flags, "--out", "new")
    assert (done.returncode, Path("new").exists()) == (2, False)
    assert message in done.stderr


def test_a_task_with_other_spaces_is_refused(toy_family):
    with pytest.raises(epic_rl.InputError, match="action_space"):
        epic_rl.adapt(untrained_run(toy_family("Echo")), task={"actions": "box"}, out="new")
    assert not Path("new").exists()


@pytest.mark.learns
@pytest.mark.slow
def test_epicg_sac_learns_each_task_and_is_certified_after_adapting(toy_family):
    family = toy_family("HiddenArm", "[family.parameters]\narm = { choice = [0, 1] }", 20, "[0, 20]")
    settings = IN_PROCESS | {"adapt.steps": 200, "adapt.learning_rate": 0.01, "measures.probes": 0}
    result = epic_rl.train(family, method="epicg-sac", tasks=6, settings=settings)
    assert column(result["run"], "return").mean() < 14 < 18 < column(result["run"], "return_after").mean()
    assert result["env_steps"] == 6 * (4 * 20 + 200)
    assert result["heldout_return"] > 18
    assert "after 200 steps of soft actor-critic" in result["certificates"]["heldout"]["statement"]
    assert epic_rl.certify(result["run"], adapt_steps=0, tasks=40)["mean_return"] < 14
    assert (
        "soft actor-critic"
        not in epic_rl.certify(result["run"], draw="mean")["certificates"]["heldout"]["statement"]
    )


@pytest.mark.slow
def test_epicg_sacs_world_policy_learns_as_epicgs_does(toy_family):
    family, settings = toy_family("Echo"), IN_PROCESS | {"certificate.snapshots": []}
    plain = epic_rl.train(family, method="epicg", tasks=10, settings=settings)["run"]
    with_sac = epic_rl.train(family, method="epicg-sac", tasks=10, settings=settings | {"adapt.steps": 2})[
        "run"
    ]
    assert contents(plain, ["policy.safetensors"]) == contents(with_sac, ["policy.safetensors"])


@pytest.mark.parametrize(("trained", "kept"), [(0.9, 0.9), (1.0, 0.999)])
def test_adapting_keeps_the_source_runs_discount(toy_family, trained, kept):
    run = untrained_run(toy_family("Echo"), {"learner.discount": trained})
    adapted = epic_rl.adapt(run, steps=2, settings=FEW)["run"]
    assert tomllib.loads(Path(adapted, "config.toml").read_text())["adapt"]["discount"] == kept


@pytest.mark.parametrize(("requirement", "is_kept"), [({}, True), ({"fail_cost_above": 0}, False)])
@pytest.mark.learns
def test_a_gain_that_brings_failures_is_given_up_in_simulation_too(requirement, is_kept):
    run = untrained_run(heaters.family(requirement))
    result = epic_rl.adapt(run, steps=300, settings=FEW | heaters.BRISK)
    assert (result["unchanged"], result["return_after"] > 1) == (not is_kept, is_kept)


def test_the_same_call_finishes_an_interrupted_adaptation():
    def interrupt(progress):
        raise KeyboardInterrupt

    run = untrained_run(heaters.family({}))
    options = {"steps": 6, "settings": FEW | heaters.BRISK, "out": "new"}
    with pytest.raises(KeyboardInterrupt):
        epic_rl.adapt(run, on_progress=interrupt, **options)
    assert epic_rl.adapt(run, **options)["env_steps"] == 6
