"""Policies as users meet them: every kind of space, masks, history, and acting from a file."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import IN_PROCESS, SEEDS, policies_of, trainer_of, untrained
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import epic_rl
from benchmarks.returns import stock_cartpole_return
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.files.policy_file import read_posterior
from epic_rl.nn.distributions import Categorical, DiagGaussian
from epic_rl.nn.normaliser import Moments
from epic_rl.policies.actions import DiscreteActions
from epic_rl.policies.encoder import ObservationEncoder, Timestep
from epic_rl.rollouts.rollout import play_unbroken
from epic_rl.rollouts.simulators import simulator_for

QUICK = IN_PROCESS | {"policy.hidden": [16], "learner.learning_rate": 0.01, "certificate.snapshots": []}
QUICK |= {"measures.probes": 0}
PAIRS = [*zip(toys.OBSERVATIONS, toys.ACTIONS, strict=False), ("discrete", "multi_binary")]


@pytest.mark.parametrize(("observations", "actions"), PAIRS)
@pytest.mark.learns
@pytest.mark.slow
def test_every_kind_of_space_is_solved(toy_family, observations, actions):
    family = toy_family(
        "Echo", f"[family.parameters]\nobservations = '{observations}'\nactions = '{actions}'"
    )
    world = epic_rl.load(epic_rl.train(family, tasks=200, draws=10, settings=QUICK)["run"])
    env = toys.Echo(observations, actions)
    assert (world.observation_space, world.action_space) == (env.observation_space, env.action_space)
    for bit in (0, 1):
        action = world.mean().act(env.show(bit), deterministic=True)
        assert env.action_space.contains(action)
        np.testing.assert_allclose(action, env.best[bit], atol=0.1)


@pytest.mark.parametrize("source", ["info", "observation", "method"])
@pytest.mark.learns
@pytest.mark.slow
def test_masks_are_obeyed_and_learned_under(toy_family, source):
    family = toy_family("Masked", f"[family.parameters]\nsource = '{source}'")
    result = epic_rl.train(family, tasks=100, draws=10, settings=QUICK | {"certificate.tasks": 50})
    assert result["heldout_return"] >= 0.95
    assert result["first_fault"] is None


def test_act_obeys_a_mask():
    policy = epic_rl.WorldPolicy(untrained(toys.Masked())).sample(seed=0)
    assert {policy.act([0], mask=[1, 0, 0, 1]) for _ in range(50)} == {0, 3}
    for mask, cause in (([0] * 4, "allows no action"), ([1], "4 options")):
        with pytest.raises(epic_rl.InputError, match=cause):
            policy.act([0], mask=mask)


def test_masks_are_read_as_gymnasium_writes_them():
    several = DiscreteActions(spaces.MultiDiscrete([2, 3]))
    assert several.allowed((np.int8([1, 0]), np.int8([0, 1, 1]))).tolist() == [1, 0, 0, 1, 1]
    assert DiscreteActions(spaces.MultiBinary(3)).allowed(np.int8([0, 1, 2])).tolist() == [1, 0, 0, 1, 1, 1]


def test_categorical_choices_follow_their_softmax():
    head, logits = Categorical((2, 3)), np.array([0.0, 1.0, 0.5, -1.0, 2.0])
    choices = head.sample(np, logits, None, head.noise(np.random.default_rng(0), 40_000), None)
    expected = np.concatenate([special.softmax(logits[:2]), special.softmax(logits[2:])])
    np.testing.assert_allclose(head.code(np, choices).mean(axis=0), expected, atol=0.01)
    np.testing.assert_allclose(head.probabilities(np, logits, None), expected)
    assert head.log_prob(np, logits, None, np.array([1, 2]), None) == pytest.approx(
        np.log(expected[1] * expected[4])
    )


def test_gaussian_log_probability():
    found = DiagGaussian(2).log_prob(np, np.array([1.0, 0]), np.log([0.5, 2]), np.array([0.2, 3]), None)
    assert found == pytest.approx(stats.norm([1, 0], [0.5, 2]).logpdf([0.2, 3]).sum())


@given(st.lists(st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=8), min_size=1, max_size=5))
def test_running_moments_equal_those_of_all_the_data(batches):
    moments = Moments.empty(1)
    for batch in batches:
        moments = moments.including(np.array(batch)[:, None])
    everything = np.concatenate(batches)
    assert (moments.mean[0], moments.variance[0]) == pytest.approx(
        (everything.mean(), everything.var()), abs=1e-6
    )


@pytest.mark.learns
@pytest.mark.slow
def test_the_policy_file_alone_acts_in_stock_gymnasium(cartpole_run):
    shutil.copy(Path(cartpole_run["run"]) / "policy.safetensors", "alone.safetensors")
    assert stock_cartpole_return("alone.safetensors", episodes=40) >= 195


@pytest.mark.learns
@pytest.mark.slow
def test_acting_is_seeded_and_leaves_the_normaliser_alone(cartpole_run):
    world, observations = epic_rl.load(cartpole_run["run"]), np.random.default_rng(0).normal(0, 0.01, (60, 4))
    first, again, other = ([policy.act(o) for o in observations] for policy in map(world.sample, (1, 1, 2)))
    assert first == again != other
    policy = world.mean()
    before = [policy.act(o, deterministic=True) for o in observations]
    for observation in observations:
        policy.act(observation + 2)
    assert [policy.act(o, deterministic=True) for o in observations] == before
    assert read_posterior(Path(cartpole_run["run"])).moments.count > 0


@pytest.mark.parametrize("observation", [[0, 0], [0, 0, 0, np.nan], "cart", None])
def test_a_bad_observation_is_refused(cartpole_run, observation):
    with pytest.raises(epic_rl.InputError, match="observation"):
        epic_rl.load(cartpole_run["run"]).mean().act(observation)


def test_history_is_the_running_correlation_with_the_reward():
    rng, encoder = (
        np.random.default_rng(0),
        ObservationEncoder(2, DiagGaussian(1), history=True, task_inputs=()),
    )
    observations, choices = rng.normal(3, 1, (30, 2)), rng.normal(size=(30, 1))
    rewards = observations[:, 0] + rng.normal(size=30)
    carry = {name: np.zeros(size) for name, size in encoder.carry_sizes.items()}
    for observation, reward, choice in zip(observations, rewards, choices, strict=True):
        inputs, carry = encoder.encode(np, carry, Timestep(observation, reward, None))
        carry = encoder.after_action(np, carry, choice)
    correlations = np.corrcoef([rewards[1:], *observations[1:].T, np.tanh(choices[:-1, 0])])[0, 1:]
    np.testing.assert_allclose(inputs, [*observations[-1], rewards[-1], *correlations], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "seen"),
    [("cartpole-goal-0.5", "goal"), ("ant-direction", "direction"), ("lunarlander-gmm", "side_engine_power")],
)
@pytest.mark.parametrize("history", [True, "gru"])
def test_act_with_history_and_task_repeats_the_simulators_episode(name, seen, history):
    trainer = trainer_of(
        name,
        {"family.horizon": 25, "policy.history": history, "policy.task_inputs": [seen], "policy.sigma": 0.1},
    )
    spec = EpisodeSpec(trainer.family.stream.task(SEEDS, 0), SEEDS)
    world = trainer.learner.posterior
    episodes = play_unbroken(simulator_for(trainer.family, 0), policies_of(world, deterministic=True), [spec])
    env, policy = (
        gymnasium.make(f"epic/{name}-v0", **spec.task.parameters),
        epic_rl.WorldPolicy(world).sample(seed=0),
    )
    for _ in range(2):
        policy.reset()
        observation, rewards = env.reset(seed=spec.randomness()[0])[0], [0.0]
        for _ in range(episodes.lengths[0]):
            action = policy.act(
                observation, reward=rewards[-1], task=spec.task.parameters, deterministic=True
            )
            observation, reward, *_ = env.step(action)
            rewards.append(reward)
        np.testing.assert_allclose(rewards[1:], episodes.rewards[0, : episodes.lengths[0]], atol=1e-3)
    with pytest.raises(epic_rl.InputError, match=seen):
        policy.act(observation)


@pytest.mark.parametrize(
    ("settings", "least", "most"),
    [
        ({}, 0, 6.5),
        ({"policy.history": True}, 8, 10),
        ({"policy.history": "GRU"}, 8, 10),
        ({"policy.task_inputs": ["arm"]}, 9.5, 10),
    ],
)
@pytest.mark.learns
@pytest.mark.slow
def test_a_hidden_goal_needs_history_or_the_tasks_parameters(toy_family, settings, least, most):
    family = toy_family("HiddenArm", "[family.parameters]\narm = { choice = [0, 1] }", 10, "[0, 10]")
    result = epic_rl.train(
        family, tasks=400, memory=20, draws=2, settings=QUICK | settings | {"certificate.tasks": 100}
    )
    assert least <= result["heldout_return"] <= most
