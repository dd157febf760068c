"""The learners' gradients, penalties and priors, against closed forms."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import IN_PROCESS, SEEDS, column, trainer_of
from pytest import approx  # noqa: PT013

import epic_rl
from epic_rl.certificates.kl import gaussian_kl
from epic_rl.compiling import compiled
from epic_rl.envs.tasks import Task
from epic_rl.methods.base import SnapshotTarget, UpdateContext
from epic_rl.policies.posterior import Gaussian
from epic_rl.rl.advantages import generalised_advantages
from epic_rl.rl.losses import rho_of, weights_kl
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.rollouts.trajectory import Trajectory

LINEAR = {"policy.kind": "linear", "policy.normalise": False, "learner.prior_weight": 0}
PLAIN_STEP = {"train.method": "epicg", "learner.optimiser": "sgd", "learner.standardise": False}


def quadratic_learner(toy_family, settings, episodes=100_000):
    """A learner with weights (slope, bias, log std) on a task that pays −(a − 2)², and its batch."""
    trainer = trainer_of(
        toy_family("Quadratic"), LINEAR | {"train.memory": 1, "train.draws": episodes} | settings
    )
    learner, rng = trainer.learner, np.random.default_rng(0)
    weights = Gaussian(np.float32([0.5, -0.25, -0.5]), np.float32([0.6, 0.4, 0.1]))
    rho = rho_of(weights, trainer.config.policy.noise)
    learner.restore(learner.state | {"mean": weights.mean, "std": weights.std, "rho": rho})
    noise = rng.standard_normal((episodes, 3), np.float32)
    slope, bias, log_std = weights.at(noise).T
    actions = slope + bias + np.exp(log_std) * rng.standard_normal(episodes, np.float32)
    played = Trajectory.blank(episodes, 1, learner.posterior.model)
    played.observations[:], played.lengths[:], played.terminated[:] = 1, 1, True
    played.actions[:, 0, 0], played.rewards[:, 0] = actions, -((actions - 2) ** 2)
    return learner, replace(played, extras={"weight_noise": noise, "task": np.empty((episodes, 0))})


def expected_return(mean, rho, noise):
    std = np.log1p(np.exp(rho)) * (np.abs(mean) if noise == "multiplicative" else 1)
    return -((mean[0] + mean[1] - 2) ** 2 + std[0] ** 2 + std[1] ** 2 + np.exp(2 * mean[2] + 2 * std[2] ** 2))


def true_gradient(state, noise):
    point = np.concatenate([state["mean"], state["rho"]]).astype(float)
    values = [
        [expected_return(*np.split(point + side * h, 2), noise) for side in (1, -1)] for h in 1e-5 * np.eye(6)
    ]
    return -np.diff(values).ravel() / 2e-5


def movement(before, after):
    return np.concatenate([after[name] - before[name] for name in ("mean", "rho")])


@pytest.mark.parametrize("noise", ["additive", "multiplicative"])
def test_epicg_steps_along_the_closed_form_gradient(toy_family, noise):
    settings = PLAIN_STEP | {"learner.learning_rate": 0.01, "policy.noise": noise}
    learner, batch = quadratic_learner(toy_family, settings)
    before = learner.state
    learner.update(batch, UpdateContext())
    assert movement(before, learner.state) / 0.01 == approx(true_gradient(before, noise), rel=0.04, abs=0.04)


@pytest.mark.parametrize("noise", ["additive", "multiplicative"])
@pytest.mark.slow
def test_epics_gradient_points_the_closed_form_way(toy_family, noise):
    """Steps too small to move anything leave the mean gradient in Adam's first moment."""
    settings = {"learner.learning_rate": 1e-9, "learner.minibatch": 16384, "learner.max_updates": 40}
    learner, batch = quadratic_learner(
        toy_family, settings | {"policy.noise": noise, "learner.critic_hidden": []}
    )
    learner.update(batch, UpdateContext())
    state = learner.state
    found, truth = -np.concatenate([state["mean.m1"], state["rho.m1"]]), true_gradient(state, noise)
    assert found / np.linalg.norm(found) == approx(truth / np.linalg.norm(truth), abs=0.03)


def test_the_prior_penalty_is_eq_2_on_the_true_kl(toy_family):
    settings = PLAIN_STEP | {"learner.learning_rate": 0.01, "learner.prior_weight": 3}
    learner, batch = quadratic_learner(toy_family, settings, episodes=4)
    prior = Gaussian(np.float32([0, 0, 0]), np.float32([1, 0.5, 0.2]))
    learner.restore(learner.state | {"prior_mean": prior.mean, "prior_std": prior.std})
    before = learner.state
    batch.rewards[:] = 0
    learner.update(batch, UpdateContext())
    mean, std = before["mean"], before["std"]
    outer = 3 / (4 * np.sqrt((gaussian_kl(mean, std, *prior) + np.log(2 / 0.05)) / 2))
    by_rho = (std / prior.std**2 - 1 / std) / (1 + np.exp(-before["rho"]))
    expected = -0.01 * outer * np.concatenate([mean / prior.std**2, by_rho])
    assert movement(before, learner.state) == approx(expected, rel=1e-3)
    assert float(weights_kl(jnp.array(mean), jnp.array(std), prior)) == approx(
        gaussian_kl(mean, std, *prior), rel=1e-5
    )


def test_the_prior_follows_ever_more_slowly(toy_family):
    learner, _ = quadratic_learner(toy_family, {}, episodes=1)
    world, start = learner.posterior.weights, learner.prior
    assert learner.end_block()["prior_kl"] == approx(gaussian_kl(*world, *start))
    learner.end_block()
    left = (1 - 0.9) * (1 - 0.9 * 0.95)
    for now, first, target in zip(learner.prior, start, world, strict=True):
        assert now == approx(left * first + (1 - left) * target, rel=1e-5)


@pytest.mark.learns
def test_a_price_on_the_kl_holds_epic_near_its_snapshot(toy_family):
    def kl_after(price):
        learner, batch = quadratic_learner(toy_family, {"learner.learning_rate": 0.01}, episodes=1000)
        snapshot = learner.posterior.weights
        learner.update(batch, UpdateContext(snapshot=SnapshotTarget(snapshot, lambda kl, returns: price)))
        return gaussian_kl(*learner.posterior.weights, *snapshot)

    assert kl_after(100.0) < kl_after(0.0) / 10


def test_epics_prior_penalty_pulls_it_to_the_prior(toy_family):
    def kl_after(weight):
        settings = {"learner.learning_rate": 0.01, "learner.prior_weight": weight}
        learner, batch = quadratic_learner(toy_family, settings, episodes=1000)
        learner.restore(
            learner.state | {"prior_mean": learner.state["mean"], "prior_std": learner.state["std"]}
        )
        learner.update(batch, UpdateContext())
        return learner.end_block()["prior_kl"]

    assert kl_after(1e6) < kl_after(0) / 10


@pytest.mark.parametrize(("method", "distinct"), [("epic", 6), ("epicg", 2)])
def test_only_epicg_shares_its_draws(toy_family, method, distinct):
    trainer = trainer_of(toy_family("Toy"), {"train.method": method, "train.draws": 2})
    batch = trainer.collect([Task(i, {}) for i in range(3)], simulator_for(trainer.family, 0))
    assert len(np.unique(batch.extras["weight_noise"], axis=0)) == distinct


def test_a_time_limit_keeps_the_bootstrap_and_an_ending_drops_it():
    rewards, values = jnp.array([[1.0, 2.0, 99.0]] * 2), jnp.array([[0.0, 0.0, 10.0, 99.0]] * 2)
    advantages = generalised_advantages(
        rewards, values, jnp.array([2, 2]), jnp.array([False, True]), 0.5, 1.0
    )
    assert advantages.tolist() == [[4.5, 7, 0], [2, 2, 0]]


@pytest.mark.parametrize("method", ["epic", "epicg"])
@pytest.mark.slow
def test_nothing_after_an_episodes_end_is_learned_from(method):
    """In episodes of many lengths."""

    def learned(garbage):
        trainer = trainer_of("cartpole-uniform", {"train.method": method})
        batch = trainer.collect([trainer.family.stream.task(SEEDS, 0)], simulator_for(trainer.family))
        batch.rewards[~batch.played] = batch.observations[:, 1:][~batch.played] = garbage
        trainer.learner.update(batch, UpdateContext())
        return trainer.learner.posterior.weights.mean

    np.testing.assert_array_equal(learned(0.0), learned(7.0))


@pytest.mark.learns
@pytest.mark.slow
def test_cartpole_is_learned_early_and_well(cartpole_run):
    assert cartpole_run["heldout_return"] >= 198
    assert column(cartpole_run["run"], "return")[250:300].mean() >= 190


@pytest.mark.parametrize(
    "settings",
    [{"train.method": "epicg"}, {"policy.kind": "linear"}, {"policy.noise": "multiplicative"}],
    ids=str,
)
@pytest.mark.learns
@pytest.mark.slow
def test_other_learners_and_policies_learn_cartpole(settings):
    life = trainer_of("cartpole-uniform", settings | {"train.tasks": 1000, "certificate.snapshots": []})
    blocks = life.blocks(simulator_for(life.family))
    assert any(block.first.mean() >= 150 for block in blocks)


@pytest.mark.learns
@pytest.mark.slow
def test_a_gibbs_policy_learns_from_features(toy_family):
    settings = IN_PROCESS | {
        "policy.kind": "features",
        "learner.learning_rate": 0.1,
        "certificate.tasks": 100,
        "certificate.snapshots": [],
        "measures.probes": 0,
    }
    result = epic_rl.train(toy_family("Features"), tasks=200, draws=16, settings=settings)
    assert result["heldout_return"] > 0.8


def test_the_paper_preset_has_the_printed_values():
    config = trainer_of("hopper-gravity", {"train.preset": "paper", "train.method": "epicg"}).config
    learner = config.learner
    assert (config.train.memory, config.train.draws, learner.optimiser) == (25, 10, "sgd")
    assert (learner.learning_rate, learner.prior_rate, learner.prior_decay) == (1e-4, 0.9, 0.95)


def test_compiled_products_keep_full_precision_on_any_device():
    product = compiled()(lambda left, right: jax.grad(lambda x: (x @ right).sum())(left) @ right)
    lines = product.lower(np.eye(2), np.eye(2)).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert products
    assert all("[HIGHEST, HIGHEST]" in line for line in products)
