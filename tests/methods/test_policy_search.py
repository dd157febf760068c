"""The natural-gradient baselines, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import small, trained_blocks, trainer_of
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

import epic_rl
from epic_rl.methods.base import UpdateContext
from epic_rl.methods.baselines import ewc, policy_search
from epic_rl.methods.baselines.lpg_ftw import absorbed, best_dictionary, task_terms
from epic_rl.methods.baselines.natural_gradient import (
    DAMPING,
    FlatBatch,
    NaturalSettings,
    mean_kl,
    natural_step,
    quadratic_model,
)
from epic_rl.nn.distributions import Categorical, DiagGaussian
from epic_rl.nn.network import MLP, Network
from epic_rl.rollouts.simulators import simulator_for

STEPS = 200


def aiming(toy_family, *targets):
    table = f"{{ switch = {list(targets)}, at = {list(range(1, len(targets)))} }}"
    return toy_family("Aim", f"[family.parameters]\ntarget = {table}", return_range="[-20, 0]")


def played(head):
    """A linear policy on two inputs, and a batch of its steps with arbitrary advantages."""
    rng, network = np.random.default_rng(0), Network(MLP((2, head.outputs)), head)
    weights, inputs = rng.normal(0, 0.5, network.size).astype(np.float32), rng.normal(size=(STEPS, 2))
    choices = head.sample(np, *network.dist_params(np, weights, inputs), head.noise(rng, STEPS), None)
    return (
        network,
        weights,
        FlatBatch(inputs, choices, None, rng.normal(size=STEPS), np.full(STEPS, 1 / STEPS)),
    )


def gaussian_fisher(weights, batch):
    """Of (two slopes, bias, log σ)."""
    features, fisher = np.column_stack([batch.inputs, np.ones(STEPS)]), 2 * np.eye(4)
    fisher[:3, :3] = features.T @ features / STEPS / np.exp(2 * weights[3])
    return fisher


def test_the_step_is_the_natural_gradient_at_the_set_length():
    network, weights, batch = played(DiagGaussian(1))
    step = natural_step(network, NaturalSettings(step_size=0.3), weights, None, np.zeros(4), batch)
    features, spread = np.column_stack([batch.inputs, np.ones(STEPS)]), np.exp(weights[3])
    surprise = (batch.actions[:, 0] - features @ weights[:3]) / spread
    scores = np.column_stack([features * surprise[:, None] / spread, surprise**2 - 1])
    damped = gaussian_fisher(weights, batch) + DAMPING * np.eye(4)
    direction = np.linalg.solve(damped, batch.advantages @ scores)
    assert step @ damped @ step == approx(0.3, rel=1e-3)
    assert np.array(step) / np.linalg.norm(step) == approx(direction / np.linalg.norm(direction), abs=1e-3)


@pytest.mark.parametrize("head", [DiagGaussian(2), Categorical((3, 2))])
@pytest.mark.slow
def test_a_small_step_has_a_kl_of_half_its_size(head):
    network, weights, batch = played(head)
    settings = NaturalSettings(step_size=0.002, solver_steps=30)
    step = natural_step(network, settings, weights, None, np.zeros(network.size), batch)
    assert mean_kl(network, weights, weights + step, batch) == approx(0.001, rel=0.05)


@pytest.mark.parametrize("certainty", [4, 12, 40, 200])
def test_a_step_never_flips_a_nearly_certain_choice(certainty):
    network, weights, batch = played(Categorical((2,)))
    weights[-2:] = certainty, 0
    step = natural_step(network, NaturalSettings(step_size=0.2), weights, None, np.zeros(network.size), batch)
    assert mean_kl(network, weights, weights + step, batch) < 0.21


def test_the_curvature_is_the_scaled_fisher_matrix():
    network, weights, batch = played(DiagGaussian(1))
    gradient, curvature = quadratic_model(network, weights, batch, 0.3)
    fisher = gaussian_fisher(weights, batch)[:3, :3]
    fisher += (1e-3 - np.linalg.eigvalsh(fisher)[0]) * np.eye(3)
    scale = np.sqrt(2 * gradient @ np.linalg.solve(fisher, gradient) / 0.3)
    assert curvature == approx(-scale * fisher / 2, rel=0.01, abs=1e-3)


@pytest.mark.learns
def test_single_task_does_not_depend_on_earlier_tasks(toy_family):
    settings = small("single-task") | {"train.tasks": 2}
    one, other = (trainer_of(aiming(toy_family, first, 1.0), settings) for first in (-2.0, 3.0))
    returns = [[block.returns for block in trained_blocks(trainer)] for trainer in (one, other)]
    assert np.array_equal(returns[0][1], returns[1][1])
    assert returns[0][1][-1].mean() > -0.2 > returns[0][1][0].mean()
    for trainer, first in ((one, -2), (other, 3)):
        assert trainer.learner.revisit(0).weights.mean[:2].sum() == approx(first, abs=1)


def test_the_ewc_pull_is_the_gradient_of_its_penalty(toy_family, monkeypatch):
    models, settle = [], ewc.Ewc._solution_and_model
    monkeypatch.setattr(
        ewc.Ewc, "_solution_and_model", lambda self: models.append(settle(self)) or models[-1]
    )
    settings = small("ewc") | {"learner.penalty": 0.5}
    first = trainer_of(aiming(toy_family, 1.0, -1.0), settings | {"train.tasks": 1})
    trained_blocks(first)
    assert first.learner._pull() == approx(0, abs=1e-6)

    models.clear()
    trainer = trainer_of(aiming(toy_family, 1.0, -1.0), settings)
    trained_blocks(trainer)

    def penalty(weights):
        return 0.5 * sum((weights[:2] - anchor) @ bend @ (weights[:2] - anchor) for anchor, _, bend in models)

    point = np.float32([0.3, -2.0, 0.1])
    trainer.learner.restore(trainer.learner.state | {"trained": point})
    assert len(models) == 4
    assert trainer.learner._pull() == approx(np.array(jax.grad(penalty)(jnp.array(point))), rel=1e-4)


@pytest.mark.slow
def test_ewc_with_no_penalty_is_a_warm_start(toy_family, monkeypatch):
    family = aiming(toy_family, 1.0, -1.0, 0.5)
    free = trainer_of(family, small("ewc") | {"learner.penalty": 0})
    trained_blocks(free)
    monkeypatch.delattr(policy_search.SingleTask, "_begin")
    monkeypatch.setattr(policy_search.SingleTask, "_close", lambda self: self._solution_and_model() and {})
    warm = trainer_of(family, small("single-task"))
    trained_blocks(warm)
    assert np.array_equal(free.learner.posterior.weights.mean, warm.learner.posterior.weights.mean)


@pytest.mark.learns
@pytest.mark.slow
def test_the_ewc_penalty_lessens_forgetting(toy_family):
    family, settings = aiming(toy_family, 1.0, -1.0), small("ewc") | {"measures.probes": 2, "train.tasks": 2}
    settings |= {"train.task_steps": 500}  # long enough to leave the first aim, if nothing holds it
    free, held = (
        epic_rl.train(family, settings=settings | {"learner.penalty": penalty, "measures.episodes": 20})
        for penalty in (0, 10)
    )
    assert free["measures"]["forgetting"] > 0.1
    assert held["measures"]["forgetting"] < free["measures"]["forgetting"] / 4


@given(st.integers(0, 1000), st.integers(1, 5), st.integers(1, 3), st.integers(1, 6))
def test_the_dictionary_maximises_its_objective(seed, rows, columns, count):
    rng, ridge = np.random.default_rng(seed), 0.01
    roots = rng.normal(size=(count, rows, rows))
    tasks = [(rng.normal(size=columns), *rng.normal(size=(2, rows)), -root @ root.T) for root in roots]
    terms = [task_terms(*task) for task in tasks]
    best = best_dictionary(
        {name: sum(term[name] for term in terms) for name in terms[0]}, count, ridge, columns
    )

    def objective(dictionary):
        moves = [(dictionary @ code - solution, slope, bend) for code, solution, slope, bend in tasks]
        gain = np.mean([slope @ move + move @ bend @ move for move, slope, bend in moves])
        return gain - ridge / 2 * np.sum(dictionary**2)

    # Central differences are exact for a quadratic.
    for nudge in np.eye(best.size).reshape(-1, *best.shape):
        assert objective(best + nudge) == approx(objective(best - nudge), abs=1e-8)
        assert objective(best + nudge) < objective(best)


@given(st.integers(0, 1000), st.integers(0, 3))
def test_growing_the_dictionary_changes_no_weights(seed, column):
    rng, grown = np.random.default_rng(seed), np.arange(4) < column
    dictionary, residual = rng.normal(size=(5, 4)) * grown, rng.normal(size=5)
    code, earlier_code = rng.normal(size=(2, 4)) * grown
    wider, new_code = absorbed(dictionary, code, residual, column)
    assert wider @ new_code == approx(dictionary @ code + residual)
    assert wider @ earlier_code == approx(dictionary @ earlier_code)


@pytest.mark.learns
def test_a_full_dictionary_leaves_only_the_code_to_search(toy_family):
    trainer = trainer_of(
        aiming(toy_family, 1.0, -1.0), small("lpg-ftw") | {"learner.columns": 1, "train.tasks": 1}
    )
    trained_blocks(trainer)
    learner, dictionary = trainer.learner, trainer.learner.state["dictionary"]
    task = trainer.family.stream.task(trainer.seeds, 1)
    for visit in range(15):
        batch = trainer.collect([task], simulator_for(trainer.family, workers=0), visit)
        learner.update(batch, UpdateContext(task=1, visit=visit))
    weights = learner.posterior.weights.mean[:2]
    assert np.array_equal(learner.state["dictionary"], dictionary)
    assert weights == approx(dictionary[:, 0] * learner.state["trained"][0])
    assert weights.sum() == approx(-1, abs=0.3)
