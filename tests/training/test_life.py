"""What a life counts, scores and stores, with a learner that does nothing."""

from contextlib import closing

import numpy as np
import pytest
import toys
from helpers import SEEDS, trainer_of, untrained

from epic_rl.certificates.scores import ReturnRange
from epic_rl.config.settings import TrainSettings
from epic_rl.envs.tasks import Task
from epic_rl.errors import DivergenceError, EpisodeError
from epic_rl.methods.base import Learner, Setup
from epic_rl.methods.ppo import Ppo
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.training.life import Life

SIMULATOR = GymnasiumSimulator(lambda task: closing(toys.Faulty(task.parameters["breaks"])), horizon=1)


class Idle(Learner):
    """As a plug-in's would, its state has no count of updates."""

    def __init__(self, redraws):
        super().__init__(Setup(untrained(toys.Toy()), None, SEEDS, memory=2, draws=2))
        self.redraws = redraws
        self.state = self.setup.initial_state
        self.seen = []

    def update(self, batch, context):
        self.seen.append((batch.extras["weight_noise"], context))
        return {}


def life_of(redraws="each update", **settings):
    return Life(Idle(redraws), TrainSettings(memory=2, draws=2, **settings), return_range=ReturnRange(0, 1))


def play(life, *indices, breaks=0):
    life.play([Task(index, {"breaks": breaks}) for index in indices], SIMULATOR)


def distinct_draws(life):
    return len(np.unique(np.concatenate([noise for noise, _ in life.learner.seen]), axis=0))


@pytest.mark.parametrize(
    ("redraws", "draws", "samples"), [("each update", 6, 3), ("each episode", 12, 6), ("never", 1, 6)]
)
def test_tasks_that_share_their_draws_are_one_sample(redraws, draws, samples):
    life = life_of(redraws)
    for first in (0, 2, 4):
        play(life, first, first + 1)
        life.learn(SIMULATOR)
    assert (distinct_draws(life), life.lifetime.bound.units) == (draws, samples)
    assert (life.tasks, life.env_steps) == (6, 12)


def test_a_life_that_is_restored_in_the_middle_of_a_block_goes_on_alike():
    def begin(life):
        play(life, 0, 1)
        life.learn(SIMULATOR)
        play(life, 2)
        with pytest.raises(EpisodeError):
            play(life, 3, breaks=1)

    unbroken = life_of()
    begin(unbroken)
    restored = life_of()
    restored.restore(unbroken.checkpoint())
    for life in (unbroken, restored):
        assert (life.tasks, life.waiting_tasks, life.waiting_steps) == (3, 1, 2)
        play(life, 4)
        life.learn(SIMULATOR)
    np.testing.assert_equal(restored.checkpoint(), unbroken.checkpoint())
    np.testing.assert_equal(restored.learner.seen[-1], unbroken.learner.seen[-1])
    assert restored.learner.seen[-1][1].task == 2


def test_tasks_are_scored_before_the_update_and_counted_if_it_diverges():
    def diverge(batch, context):
        assert life.lifetime.bound.units == 1
        raise DivergenceError

    life = life_of()
    life.learner.update = diverge
    play(life, 0, 1)
    with pytest.raises(DivergenceError):
        life.learn(SIMULATOR)
    assert (life.tasks, life.env_steps, life.waiting_tasks) == (2, 4, 0)


def test_a_block_that_is_played_ahead_has_draws_of_its_own(toy_family, monkeypatch):
    noises = []
    monkeypatch.setattr(Ppo, "redraws", "each update")
    monkeypatch.setattr(
        Ppo, "update", lambda _, batch, context: noises.append(batch.extras["weight_noise"]) or {}
    )
    for lag in (0, 1):
        settings = {"train.method": "multitask", "train.tasks": 15, "train.lag": lag, "measures.probes": 0}
        life = trainer_of(toy_family("Toy"), settings)
        list(life.blocks(simulator_for(life.family, workers=0)))
    np.testing.assert_array_equal(noises[:3], noises[3:])
    assert len(np.unique(noises[:3], axis=0)) == 3
