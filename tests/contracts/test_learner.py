"""What the trainer and the checkpoints count on, for every learner."""

import copy
import runpy
from dataclasses import replace

import numpy as np
import pytest
from helpers import EXAMPLES, IN_PROCESS, small, trainer_of

from epic_rl.envs.tasks import Task
from epic_rl.methods import METHODS
from epic_rl.methods.base import AdaptSettings, UpdateContext, method_named
from epic_rl.methods.fine_tune import FineTune
from epic_rl.methods.sac.from_critic import FromCritic
from epic_rl.methods.sac.one_task import Sac
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.training.life import Life

pytestmark = pytest.mark.slow

BLOCK = IN_PROCESS | {"train.memory": 1, "train.draws": 20, "policy.hidden": [8]}
SMALL_SAC = {"critic_hidden": [8], "minibatch": 8}
BELIEF = {"policy.encoder_hidden": [8], "learner.warm_steps": 0}
BELIEF |= {f"learner.{name}": value for name, value in SMALL_SAC.items()}
CROSS_ENTROPY = runpy.run_path(str(EXAMPLES / "plugin" / "epic_cross_entropy.py"))["METHOD"]

# Each outlives a block. `epicg-sac` has the learner of `epicg`.
LIFELONG = {name: small(name) for name in METHODS if not method_named(name).has_posterior} | {
    "epic": BLOCK,
    "epicg": BLOCK | {"train.method": "epicg"},
    "epic-adaptive": BLOCK | BELIEF | {"train.method": "epic-adaptive"},
    "a plug-in": BLOCK | {"train.method": CROSS_ENTROPY},
}
# Each adapts to one task, from the policy of that method.
ONE_TASK = {
    "sac": (Sac, "epic"),
    "fine-tune": (FineTune, "epic"),
    "from critic": (FromCritic, "epic-adaptive"),
}


class Pupil:
    """A learner, driven as the trainer drives it."""

    def __init__(self, family, name):
        kind, method = ONE_TASK.get(name, (None, name))
        self.life = trainer_of(family, LIFELONG[method])
        self.simulator = simulator_for(self.life.family, workers=0)
        if kind:
            setup = self.life.learner.setup
            start = setup.posterior.collapsed(setup.posterior.weights.mean)
            adapt = AdaptSettings(steps=200, warm_share=0, **SMALL_SAC)
            self.life = Life(kind(replace(setup, posterior=start, adapt=adapt)), self.life.settings)
        self.learner = self.life.learner

    def block(self, index, edit=lambda batch: batch):
        """Enough steps for a model-based learner to finish its random play. Returns all the metrics."""
        metrics = []
        for visit in range(4 if self.life.settings.task_steps else 1):
            batch = edit(self.life.collect([Task(index, {})], self.simulator, visit))
            given = copy.deepcopy(vars(batch))
            metrics.append(self.learner.update(batch, UpdateContext(task=index, visit=visit)))
            np.testing.assert_equal(vars(batch), given)
        return [*metrics, self.learner.end_block()]

    @property
    def weights(self):
        return self.learner.behaviour(task=0, visit=1).weights.mean


@pytest.fixture
def family(toy_family):
    return toy_family("Echo")


def test_every_built_in_learner_is_here():
    covered = {method_named(name).learner for name in LIFELONG if name in METHODS}
    assert covered == {method_named(name).learner for name in METHODS}


@pytest.mark.parametrize("name", [*LIFELONG, *ONE_TASK])
def test_it_learns_reports_what_it_declares_and_edits_no_array(family, name):
    pupil = Pupil(family, name)
    held = {"checkpoint": pupil.learner.checkpoint().copy(), "weights": pupil.weights}
    copied = copy.deepcopy(held)
    metrics = pupil.block(0)
    np.testing.assert_equal(held, copied)
    assert not np.array_equal(pupil.weights, held["weights"])
    assert {key for each in metrics for key in each} == set(pupil.learner.metrics)
    assert np.isfinite([value for each in metrics for value in each.values()]).all()


@pytest.mark.parametrize("name", [*LIFELONG, *ONE_TASK])
def test_its_checkpoint_holds_its_policy_and_all_that_it_needs_to_go_on(family, name):
    unbroken = Pupil(family, name)
    unbroken.block(0)
    restored = Pupil(family, name)
    restored.learner.restore(copy.deepcopy(unbroken.learner.checkpoint()))
    if replay := unbroken.learner.replay:
        restored.learner.replay.restore(replay.since(0), replay.end)
    if name in LIFELONG:
        assert restored.block(1) == unbroken.block(1)
    np.testing.assert_equal(restored.learner.checkpoint(), unbroken.learner.checkpoint())
    np.testing.assert_equal(restored.learner.posterior.weights, unbroken.learner.posterior.weights)
    np.testing.assert_equal(restored.learner.posterior.normaliser, unbroken.learner.posterior.normaliser)


@pytest.mark.parametrize("name", [*LIFELONG, *ONE_TASK])
def test_nothing_past_an_episodes_end_is_learned_from(family, name):
    def learned(garbage):
        def cut_short(batch):
            """As a budget of steps leaves a block, with its last episodes unplayed."""
            batch.lengths[-3:] = 0
            batch.terminated[-3:] = False
            batch.rewards[-3:] = garbage
            batch.observations[-3:, 1:] = garbage
            return batch

        pupil = Pupil(family, name)
        pupil.block(0, cut_short)
        return pupil.weights

    np.testing.assert_array_equal(learned(0.0), learned(7.0))
