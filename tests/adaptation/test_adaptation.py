"""Soft actor-critic, fine-tuning, and certificates after adapting."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import toys
from helpers import EXAMPLES, IN_PROCESS, REPEATABLE, as_flags, column, contents, trainer_of, untrained
from scipy import integrate

import epic_rl
from epic_rl.files.policy_file import read_posterior
from epic_rl.methods.sac import CRITICS
from epic_rl.rl.losses import squashed_log_prob
from epic_rl.rl.replay import Replay
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.rollouts.trajectory import Trajectory

LIGHT = {"adapt.critic_hidden": [32, 32], "adapt.minibatch": 32}
FEW = {"certificate.tasks": 20, "train.workers": 0}


def source(family, **options):
    """An all but untrained run."""
    settings = IN_PROCESS | {"measures.probes": 0, "certificate.tasks": 1}
    return epic_rl.train(family, method="epicg", tasks=1, settings=settings, **options)["run"]


def test_the_squashed_density_integrates_to_one():
    noise = np.linspace(-7, 7, 20_001)[:, None]
    actions = np.tanh(0.3 + 0.8 * noise)
    log_probs = squashed_log_prob(np, 0.3 + 0.8 * noise, np.log(0.8), noise, np.array([True]))
    assert integrate.trapezoid(np.exp(log_probs), actions[:, 0]) == pytest.approx(1, abs=1e-4)


def test_log_probabilities_stay_finite_when_tanh_saturates():
    log_probs = squashed_log_prob(
        np, np.float32([[1e4], [-1e4]]), np.float32(0), np.float32(0), np.array([True])
    )
    assert log_probs == pytest.approx(2e4 - np.log(4) - np.log(2 * np.pi) / 2)


@pytest.mark.parametrize(("terminated", "discounts"), [(False, [0.25, 0.25, 0.5]), (True, [0.25, 0, 0])])
def test_replay_bootstraps_past_a_time_limit_only(terminated, discounts):
    episodes = Trajectory.blank(1, 4, untrained(toys.Toy()).model)
    episodes.observations[0, :, 0], episodes.rewards[0] = range(5), [1, 2, 4, 99]
    episodes.lengths[0], episodes.terminated[0] = 3, terminated
    replay = Replay(3, discount=0.5, return_steps=2)
    replay.add(episodes, 2)
    sample = replay.sample(np.random.default_rng(0), 50)
    found = zip(
        sample["inputs"][:, 0],
        sample["rewards"],
        sample["discounts"],
        sample["next_inputs"][:, 0],
        strict=True,
    )
    assert set(found) == set(zip([0, 1, 2], [2, 4, 4], discounts, [2, 3, 3], strict=True))


@pytest.mark.learns
@pytest.mark.slow
def test_critics_learn_the_known_value_and_the_temperature_moves(toy_family):
    """One action pays 1 and the other 0, and the episode ends."""
    settings = {"train.method": "adapt", "adapt.method": "sac", "adapt.steps": 600, "adapt.episodes": 20}
    trainer = trainer_of(toy_family("Echo"), settings | {"adapt.trial_share": 0})
    list(trainer.blocks(simulator_for(trainer.family, 0)))
    sac = trainer.learner
    critic, scales = sac.objective.critic, sac.scales
    for name in CRITICS:
        for weights in (sac.state[name], sac.state[f"{name}_target"]):
            outputs = critic.apply(np, critic.unpack(weights), np.eye(3)[:2])
            values = scales["reward_scale"] * (scales["value_offset"] + scales["value_scale"] * outputs)
            np.testing.assert_allclose(values, [[0, 0, 1], [1, 0, 0]], atol=0.05)
    assert not np.allclose(sac.state["critic1"], sac.state["critic2"])
    assert np.exp(sac.state["log_temperature"]) != pytest.approx(trainer.config.adapt.temperature, rel=0.05)


@pytest.mark.parametrize("method", ["sac", "fine-tune"])
@pytest.mark.parametrize("actions", ["box", "unbounded_box", "multi_discrete"])
@pytest.mark.learns
@pytest.mark.slow
def test_tiny_tasks_are_solved_from_scratch(toy_family, method, actions):
    run = source(toy_family("Echo", f"[family.parameters]\nactions = '{actions}'"))
    result = epic_rl.adapt(
        run, method=method, steps=2000, from_scratch=True, settings=FEW | LIGHT | {"adapt.episodes": 40}
    )
    assert epic_rl.evaluate(result["run"], deterministic=True)["mean_return"] > 0.85


@pytest.mark.learns
@pytest.mark.slow
def test_sac_obeys_masks(toy_family):
    run = source(toy_family("Masked", horizon=10, return_range="[0, 10]"))
    assert (
        epic_rl.adapt(run, method="sac", steps=800, from_scratch=True, settings=FEW | LIGHT)["return_after"]
        > 9
    )


@pytest.mark.learns
@pytest.mark.slow
def test_sac_solves_pendulum_from_scratch():
    result = epic_rl.adapt(
        source(EXAMPLES / "pendulum.toml"), method="sac", steps=12_000, from_scratch=True, settings=FEW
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
        epic_rl.adapt(source(toy_family("Echo")), task={"actions": "box"}, out="new")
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
@pytest.mark.slow
def test_adapting_keeps_the_source_runs_discount(toy_family, trained, kept):
    run = epic_rl.train(toy_family("Echo"), tasks=1, settings=IN_PROCESS | {"learner.discount": trained})
    adapted = epic_rl.adapt(run["run"], steps=2, settings=FEW)["run"]
    assert tomllib.loads(Path(adapted, "config.toml").read_text())["adapt"]["discount"] == kept
