"""Every simulator plays every controller as a plain loop over the stock environment does."""

from contextlib import closing
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import pytest
from helpers import SEEDS, policies_of, untrained
from pytest import approx  # noqa: PT013

from epic_rl.config.resolution import resolve
from epic_rl.controllers.python import given_controller
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.loading import load_family
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.exports.onnx_model import onnx_model
from epic_rl.files.onnx_file import read_onnx
from epic_rl.policies.policy import WorldPolicy
from epic_rl.rollouts.rollout import play_marking_faults, play_unbroken
from epic_rl.rollouts.simulators import simulator_for, training_simulator

HORIZON = 12
SPECS = [EpisodeSpec(Task(index, {}), SEEDS) for index in range(3)]
STOCK_CARTPOLE = {"env": "CartPole-v1"}
# The family, the stock environment that it equals, the workers, and whether it is for training.
SIMULATORS = {
    "local": (STOCK_CARTPOLE, "CartPole-v1", 0, False),
    "workers": (STOCK_CARTPOLE, "CartPole-v1", 2, False),
    "side by side": (STOCK_CARTPOLE, "CartPole-v1", 2, True),
    "scan": ({"base": "cartpole-uniform"}, "CartPole-v1", 0, False),
    "robots": ({"base": "hopper-gravity"}, "Hopper-v5", 0, False),
}


@pytest.fixture(scope="module", params=SIMULATORS)
def setting(request):
    section, stock, workers, is_training = SIMULATORS[request.param]
    family = load_family(resolve({"family": section | {"horizon": HORIZON}}, {})[0].family)
    with closing(simulator_for(family, workers)) as simulator:
        yield family, stock, training_simulator(family, simulator, workers) if is_training else simulator


@cache
def world_for(stock):
    return untrained(gymnasium.make(stock), hidden=(8,))


def weights(family, world):
    return PolicyBatch(world.model, world.normaliser, np.tile(world.weights.mean, (3, 1)), deterministic=True)


def python(family, world):
    policy = WorldPolicy(world).mean()
    return given_controller(lambda seen: policy.act(seen, deterministic=True), "", world.model.action_space)


def exported(family, world):
    onnx.save(onnx_model(world, world.weights.mean, masked=False), "model.onnx")
    return read_onnx(Path("model.onnx")).controller(family)


def by_hand(stock, spec):
    env, policy = gymnasium.make(stock), WorldPolicy(world_for(stock)).mean()
    observation, _ = env.reset(seed=spec.randomness()[0])
    actions, total, terminated = [], 0.0, False
    while len(actions) < HORIZON and not terminated:
        actions.append(policy.act(observation, deterministic=True))
        observation, reward, terminated, _, _ = env.step(actions[-1])
        total += reward
    return actions, total, terminated


@pytest.mark.parametrize("make", [weights, python, exported])
def test_the_episodes_are_those_of_a_plain_loop_in_order(setting, make):
    family, stock, simulator = setting
    controller = make(family, world_for(stock))
    for _ in range(2):  # a simulator may change its way once it has timed a block
        played = play_unbroken(simulator, controller, SPECS)
        for row, spec in enumerate(SPECS):
            actions, total, terminated = by_hand(stock, spec)
            recorded = [controller.played_action(each) for each in played.actions[row, : played.lengths[row]]]
            assert np.array(recorded) == approx(np.array(actions), abs=1e-5)
            assert (played.returns[row], played.terminated[row]) == (approx(total, rel=1e-5), terminated)


def test_a_fault_is_marked_on_its_own_episode_and_not_raised(setting):
    _, stock, simulator = setting
    first_steps = by_hand(stock, SPECS[1])[0]
    start = gymnasium.make(stock).reset(seed=SPECS[1].randomness()[0])[0]

    def fails_once(seen):
        return np.nan if np.allclose(seen, start) else first_steps[0]

    controller = given_controller(fails_once, "", world_for(stock).model.action_space)
    played = play_marking_faults(simulator, controller, SPECS)
    assert [bool(fault) for fault in played.faults] == [False, True, False]


def test_it_goes_on_after_its_episodes_are_abandoned(setting):
    _, stock, simulator = setting
    policies = policies_of(world_for(stock), 3)
    with closing(simulator.play(policies, SPECS)) as parts:
        first = next(parts)
    again = play_unbroken(simulator, policies, SPECS)
    assert again.returns[: len(first.returns)].tolist() == first.returns.tolist()
    assert simulator.call(lambda heartbeat: 7) == 7
