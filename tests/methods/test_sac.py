"""SAC's three losses against closed forms, and the cost critic in the learners that adapt."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from helpers import SEEDS, untrained
from pytest import approx  # noqa: PT013
from scipy import special, stats

from epic_rl.certificates.requirement import FailureRule
from epic_rl.methods.base import AdaptSettings, Setup, UpdateContext
from epic_rl.methods.sac import losses
from epic_rl.methods.sac.critics import Critic
from epic_rl.methods.sac.from_critic import FromCritic
from epic_rl.methods.sac.objective import SacObjective, UpdateInputs
from epic_rl.methods.sac.one_task import Sac
from epic_rl.methods.sac.update import update_targets
from epic_rl.policies.belief import BeliefSettings
from epic_rl.policies.posterior import initial_posterior
from epic_rl.rl.constraint import Constraint
from epic_rl.rollouts.trajectory import Trajectory

# Two actions, and networks with no hidden layer at an input of 0, so that each output is its bias.
MODEL = untrained(toys.Toy(), kind="linear").model
CRITIC = Critic.build(MODEL, inputs=1, hidden=(), rms_norm=False)
OBJECTIVE = SacObjective(MODEL, CRITIC, decoder=None, constrained=True, penalty=None)
INPUTS = UpdateInputs(plan=None, target_rate=0.1, reward_scale=2.0, value_scale=10.0, multiplier=3.0)
CHANCES = np.array([0.25, 0.75])
ENTROPY = stats.entropy(CHANCES)


def with_outputs(*outputs):
    return jnp.array([0.0, 0.0, *outputs])


STATE = {
    "mean": with_outputs(*np.log(CHANCES)),
    "log_temperature": np.log(0.5),
    "critic1": with_outputs(1, 2),
    "critic2": with_outputs(3, 1),
    "critic1_target": with_outputs(4, 0),
    "critic2_target": with_outputs(0, 4),
    "cost_critic": with_outputs(0, 1),
    "cost_critic_target": with_outputs(1, 2),
}
BATCH = {"actions": np.ones((1, 1)), "rewards": np.array([6.0]), "costs": np.array([5.0]), "discounts": 0.9}
for prefix in ("", "next_"):
    BATCH |= {f"{prefix}{name}": np.zeros((1, 1)) for name in ("actor_inputs", "critic_inputs")}
    BATCH |= {f"{prefix}masks": None, f"{prefix}noise": None}


def test_the_critics_aim_at_the_soft_bellman_target_of_the_lower_target_critic():
    _, metrics = losses.critic_loss(STATE, OBJECTIVE, INPUTS, STATE, BATCH)
    target = (6 / 2 + 0.9 * (10 * min(0.25 * 4, 0.75 * 4) + 0.5 * ENTROPY)) / 10
    assert metrics["critic_loss"] == approx((2 - target) ** 2 + (1 - target) ** 2, rel=1e-5)
    cost = special.softplus(1)
    cost_target = 5 / 10 + 0.9 * CHANCES @ special.softplus([1, 2])
    assert metrics["cost_loss"] == approx(cost - cost_target * np.log(cost), rel=1e-5)


def test_the_actor_trades_value_and_entropy_against_cost():
    dist_params = (np.log(CHANCES)[None], None)
    loss, metrics = losses.actor_loss(dist_params, OBJECTIVE, INPUTS, STATE, BATCH)
    value = 10 * min(CHANCES @ [1, 2], CHANCES @ [3, 1])
    cost = 10 * CHANCES @ special.softplus([0, 1])
    assert loss == approx(3 * cost - value - 0.5 * ENTROPY, rel=1e-5)
    assert metrics["q_value"] == approx(2 * value, rel=1e-5)


@pytest.mark.parametrize(("masks", "is_revived"), [(None, True), (np.array([[False, True]]), False)])
def test_a_noise_free_actor_revives_an_option_that_it_has_lost_unless_it_is_forbidden(masks, is_revived):
    objective = OBJECTIVE._replace(noise_free=True)

    def loss(logits):
        return losses.actor_loss((logits, None), objective, INPUTS, STATE, BATCH | {"masks": masks})[0]

    gradient = jax.grad(loss)(jnp.array([[-40.0, 0.0]]))
    assert gradient[0, 0] < -0.01 if is_revived else gradient[0, 0] == 0


def test_only_the_temperature_follows_the_entropys_shortfall():
    by_temperature, by_entropy = jax.grad(losses.temperature_loss, argnums=(0, 1))(0.3, 1.0, 1.5)
    assert (by_temperature, by_entropy) == (-0.5, 0)


def test_a_target_moves_its_share_of_the_way():
    moved = update_targets({"critic1": 10.0, "critic1_target": 2.0}, ["critic1"], rate=0.25)
    assert moved == {"critic1": 10.0, "critic1_target": 4.0}


@pytest.mark.parametrize("kind", [Sac, FromCritic])
@pytest.mark.learns
@pytest.mark.slow
def test_with_a_constraint_an_adapting_learner_gives_up_a_costly_reward(kind):
    """Action 1 pays a little more, and costs. With the multiplier at its least, the reward wins."""
    model = MODEL if kind is Sac else BeliefSettings(hidden=(), infer=False).build(toys.UNIT, toys.BIT)
    start = initial_posterior(model, seed=0)
    settings = AdaptSettings(
        steps=400,
        learning_rate=0.05,
        critic_learning_rate=0.03,
        critic_hidden=(8,),
        minibatch=32,
        pull=0,
        discount=0,
    )
    batch = Trajectory.blank(400, 1, model)
    batch.lengths[:] = 1
    batch.actions[::2] = 1
    batch.costs[:] = batch.actions[..., 0]
    batch.rewards[:] = 0.5 + 0.5 * batch.actions[..., 0]

    def preferred(multiplier):
        constraint = Constraint(FailureRule(fail_cost_above=0.5), aim=0.01)
        learner = kind(Setup(start, None, SEEDS, memory=1, draws=400, adapt=settings, constraint=constraint))
        learner.state["log_multiplier"] = np.log(multiplier)
        metrics = learner.update(batch, UpdateContext(progress=0.5))
        assert {"multiplier", "cost_loss"} < metrics.keys() == set(learner.metrics)
        weights = learner.behaviour(task=0, visit=1).weights.mean
        logits, _ = model.network.dist_params(np, weights, np.zeros((1, 1)))
        return logits.argmax()

    assert (preferred(multiplier=0.05), preferred(multiplier=2)) == (1, 0)
