"""Each part of the PPO update, and the diagnostics that report on it."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import IN_PROCESS, trained_blocks, trainer_of
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from epic_rl.methods.base import UpdateContext
from epic_rl.nn.network import MLP
from epic_rl.rl.advantages import popart_rescale
from epic_rl.rl.losses import clipped_surrogate_loss
from epic_rl.rollouts.trajectory import Trajectory

SMALL = IN_PROCESS | {"train.method": "multitask", "measures.probes": 0, "policy.kind": "linear"}
SMALL |= {"learner.critic_hidden": [8], "train.memory": 10, "train.draws": 2}


def values(learner):
    """What the critic predicts at the zero observation, in units of return."""
    critic, (centre, std) = learner.objective.critic, learner.state["value_scale"]
    layers = critic.unpack(learner.state["critic"])
    return centre + std * critic.apply(np, layers, np.zeros((1, critic.widths[0]))).item()


@pytest.mark.parametrize(
    ("ratio", "advantage", "gain", "slope"),
    [(1.1, 2, 2.2, 2.2), (1.5, 2, 2.4, 0), (0.5, 2, 1, 1), (0.5, -2, -1.6, 0), (1.5, -2, -3, -3)],
)
def test_the_surrogate_gains_nothing_beyond_the_clip(ratio, advantage, gain, slope):
    (loss, metrics), gradient = jax.value_and_grad(clipped_surrogate_loss, has_aux=True)(
        jnp.log(ratio), advantage, 0.2
    )
    assert (-loss, -gradient) == approx((gain, slope), rel=1e-5)
    assert metrics["clip_fraction"] == (ratio != 1.1)
    assert metrics["approx_kl"] == approx(ratio - 1 - np.log(ratio), rel=1e-3)


@pytest.mark.learns
def test_a_narrow_clip_holds_the_update_near_the_policy_that_played(toy_family):
    def moved(clip):
        settings = {"learner.clip": clip, "learner.epochs": 200, "learner.learning_rate": 0.003}
        trainer = trainer_of(
            toy_family("Quadratic"), SMALL | settings | {"train.tasks": 10, "train.draws": 20}
        )
        return trained_blocks(trainer)[0].metrics["approx_kl"]

    assert moved(0.01) < moved(0.9) / 10


@pytest.mark.learns
def test_the_critic_explains_a_return_that_only_the_task_decides(toy_family):
    family = toy_family("Constant", "[family.parameters]\npays = { uniform = [0, 1] }")
    trainer = trainer_of(family, SMALL | {"train.tasks": 100, "learner.critic_learning_rate": 0.02})
    assert trained_blocks(trainer)[-1].metrics["explained_variance"] > 0.9


@given(st.integers(0, 1000))
def test_popart_keeps_every_prediction(seed):
    rng, critic = np.random.default_rng(seed), MLP((3, 4, 1))
    weights, inputs, (old, new) = (
        critic.initial(rng, 1.0),
        rng.normal(size=(5, 3)),
        rng.uniform(0.1, 9, (2, 2)),
    )
    rescaled = np.asarray(popart_rescale(critic, jnp.array(weights), old, new))
    before, after = (critic.apply(np, critic.unpack(each), inputs) for each in (weights, rescaled))
    assert new[0] + new[1] * after == approx(old[0] + old[1] * before, abs=1e-3)


def test_a_new_value_scale_alone_changes_no_value(toy_family):
    settings = {"train.tasks": 10, "learner.critic_learning_rate": 1e-12}
    trainer = trainer_of(toy_family("Quadratic"), SMALL | settings)
    before = values(trainer.learner)
    trained_blocks(trainer)
    assert trainer.learner.state["value_scale"][0] < -1
    assert values(trainer.learner) == approx(before, abs=1e-4)


@pytest.mark.parametrize(("terminated", "value"), [(True, 1), (False, 2)])
def test_the_critic_looks_past_a_time_limit_only(toy_family, terminated, value):
    """Each step pays 1, and the discount is a half."""
    settings = {"learner.discount": 0.5, "learner.critic_learning_rate": 0.02, "policy.normalise": False}
    learner = trainer_of(toy_family("Quadratic"), SMALL | settings).learner
    extras = {"weight_noise": np.zeros((20, 3), np.float32), "task": np.empty((20, 0))}
    batch = replace(Trajectory.blank(20, 1, learner.model), extras=extras)
    batch.lengths[:], batch.terminated[:] = 1, terminated
    batch.rewards[:, 0] = np.linspace(0, 2, 20)
    for _ in range(30):
        learner.update(batch, UpdateContext())
    assert values(learner) == approx(value, abs=0.15)
