"""The agent that takes tasks one at a time."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toys
from helpers import FIXTURES

import epic_rl


def agent_for(env, **options):
    return epic_rl.Lifelong(env.observation_space, env.action_space, **options)


@pytest.mark.learns
@pytest.mark.slow
def test_it_learns_cartpole_across_a_save():
    def meet_tasks(agent):
        envs = (gymnasium.make("epic/cartpole-uniform-v0", cart_mass=1 + tenth / 10) for tenth in range(15))
        return [agent.learn(env)["return"] for env in envs]

    agent = agent_for(gymnasium.make("CartPole-v1"), horizon=80, return_range=(0, 80))
    assert agent.act(np.zeros(4)) in (0, 1)
    returns = meet_tasks(agent)
    assert 0 < agent.certificates["lifetime"]["lower"] < np.mean(returns)
    agent.save("agent.safetensors")
    agent = epic_rl.Lifelong.load("agent.safetensors")
    returns += meet_tasks(agent)
    assert (agent.tasks, agent.certificates["lifetime"]["units"]) == (30, 30)
    assert returns[0] < 40
    assert epic_rl.evaluate(agent, family="cartpole-mass-1.0", tasks=20)["mean_return"] > 90


@pytest.mark.parametrize("method", ["epic", "epicg"])
@pytest.mark.slow
def test_saving_in_the_middle_of_a_block_changes_nothing(method):
    unbroken, saved = (
        agent_for(toys.Masked(), method=method, memory=3, horizon=2, return_range=(0, 2)) for _ in range(2)
    )
    for _ in range(5):
        unbroken.learn(toys.Masked())
        saved.learn(toys.Masked())
        saved.save("saved")
        saved = epic_rl.Lifelong.load("saved")
    unbroken.save("unbroken")
    assert Path("saved").read_bytes() == Path("unbroken").read_bytes()


def test_a_task_that_breaks_still_counts_against_the_certificate():
    agent = agent_for(toys.Toy(), memory=100, horizon=1, draws=1, return_range=(0, 1))
    for _ in range(30):
        agent.learn(toys.Faulty(0))
        with pytest.raises(epic_rl.EpisodeError, match="gearbox"):
            agent.learn(toys.Faulty(1))
    assert 0.2 < agent.certificates["lifetime"]["lower"] < 0.5


def test_bad_input_changes_nothing():
    agent = agent_for(toys.Toy())
    with pytest.raises(epic_rl.InputError, match="action_space"):
        agent.learn(toys.Masked())
    assert agent.tasks == 0
    with pytest.raises(epic_rl.InputError, match="pass it as init"):
        epic_rl.Lifelong.load(FIXTURES / "f17ee34" / "finished" / "policy.safetensors")
