"""The parts of the model-based baselines, against known answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import small, trained_blocks, trainer_of
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from scipy import stats

from epic_rl.methods.base import part_of
from epic_rl.methods.baselines import planner
from epic_rl.methods.baselines.imagination import balanced_kl, disagreement, lambda_returns
from epic_rl.methods.baselines.planner import Prediction, search, surer
from epic_rl.methods.baselines.reservoir import admitted, transitions
from epic_rl.methods.baselines.t_hip_mdp import energy
from epic_rl.methods.baselines.world_model import Units
from epic_rl.nn.distributions import Categorical, DiagGaussian


@pytest.fixture
def opposite_sliders(toy_family):
    return toy_family("Slider", "[family.parameters]\ngain = { cycle = [0.5, -0.5] }", 5, "[-20, 0]")


def test_planning_approaches_the_optimum_of_a_quadratic_reward():
    """x' = x + a from x = 0.9, at a cost of x'² + a². Its optimum solves a least-squares problem."""
    head, steps = DiagGaussian(1), 4

    def score(actions):
        return -jnp.sum((0.9 + jnp.cumsum(actions, axis=0)) ** 2 + actions**2, axis=(0, 2))

    effects = np.vstack([np.tri(steps), np.eye(steps)])
    best = np.linalg.lstsq(effects, -0.9 * (np.arange(2 * steps) < steps))[0]
    noise = head.noise(np.random.default_rng(0), 8 * steps * 300).reshape(8, steps, 300, 1)
    plan, _ = search(score, head, jnp.zeros((steps, 1)), noise, 30, None)
    assert np.ravel(plan) == approx(best, abs=0.02)


def test_a_discrete_plan_starts_with_the_best_allowed_action():
    head = Categorical((3,))
    noise = head.noise(np.random.default_rng(0), 3 * 2 * 40).reshape(3, 2, 40, 3)
    mask = jnp.array([True, True, False])
    _, winner = search(
        lambda codes: (codes @ jnp.arange(3.0)).sum(0), head, jnp.ones((2, 3)) / 3, noise, 4, mask
    )
    assert winner.argmax(axis=1).tolist() == [1, 2]


def test_a_planner_follows_its_plan_until_it_is_due_to_search_again(opposite_sliders, monkeypatch):
    searches, plan = [], planner._plan
    monkeypatch.setattr(planner, "_plan", lambda *given: searches.append(plan(*given)) or searches[-1])
    settings = small("vblrl") | {"policy.lookahead": 3, "policy.replan_every": 2}
    world, rng = trainer_of(opposite_sliders, settings).learner.model.world_model, np.random.default_rng(0)
    parts = {name: rng.uniform(0.1, 0.3, size).astype(np.float32) for name, size in world.sizes.items()}
    controller = world.controller(parts, rng)
    played = [controller(np.zeros((1, world.inputs), np.float32), np.zeros(1), None) for _ in range(4)]
    assert np.array_equal(played, np.concatenate([actions for actions, _ in searches]))
    assert len(searches) == 2
    assert np.ravel(searches[0][1] != 0).tolist() == [True, False, False]  # one step of it is left


def test_backward_transfer_takes_each_output_from_the_surer_model():
    own = Prediction(jnp.array([[0.0, 1, 1], [9, 1, 1]]), jnp.array([[0.0, 0, 0], [0, 9, 0]]), jnp.zeros(2))
    world = Prediction(*[jnp.array([[5.0] * 3, [6] * 3])] * 2, jnp.array([5.0, 6]))
    chosen = surer(own, world)
    assert chosen.mean.tolist() == [[5, 5, 1], [6, 6, 1]]
    assert chosen.log_variance.tolist() == [[5, 5, 0], [6, 6, 0]]
    assert chosen.ending.tolist() == [0, 0]


@pytest.mark.slow
def test_a_task_model_starts_as_the_world_model_and_changes_no_other(toy_family):
    trainer = trainer_of(toy_family("Echo"), small("vblrl") | {"train.tasks": 2})
    trained_blocks(trainer)
    learner, before = trainer.learner, {name: value.copy() for name, value in trainer.learner.state.items()}
    assert not np.array_equal(before["task/mean"], before["world/mean"])
    learner.behaviour(task=2, visit=0)
    for name in ("mean", "rho"):
        assert np.array_equal(learner.state[f"task/{name}"], before[f"world/{name}"])
    trained = learner._fitted("task", part_of("replay", before), 20, np.random.default_rng(0))[0]
    assert not np.array_equal(trained["task/mean"], before["world/mean"])
    for name in ("world/mean", "world/rho", "kept"):
        assert np.array_equal(learner.state[name], before[name])


@pytest.mark.learns
@pytest.mark.slow
def test_an_embedding_alone_identifies_a_system(opposite_sliders):
    roomy = {"policy.hidden": [32, 32], "learner.learning_rate": 0.003, "policy.action_std": 1.0}
    trainer = trainer_of(
        opposite_sliders,
        small("t-hip-mdp")
        | roomy
        | {"train.task_steps": 400, "train.tasks": 4, "learner.updates_per_step": 5},
    )
    trained_blocks(trainer)
    learner, dynamics = trainer.learner, trainer.learner.posterior.model.world_model
    state, replay = learner.state, part_of("replay", learner.state)
    units, layers = Units.of(state), dynamics.body.unpack(state["network/mean"])
    rows = [{name: column[replay["task"] == task] for name, column in replay.items()} for task in (0, 1)]

    def error(rows, embedding):
        steps = transitions(rows, np.flatnonzero(rows["first"] == 0))
        features = dynamics.features(np, units, steps["inputs"], steps["actions"], np.asarray(embedding))
        moves = dynamics.read(np, dynamics.body.apply(np, layers, features)).mean[:, 0]
        return np.mean((units.outcome_shift[0] + units.outcome_std[0] * moves - steps["outcomes"][:, 0]) ** 2)

    learner.restore(state | learner._begin(np.random.default_rng(1)))
    fitted = [learner.fit_embedding(own, 400, np.random.default_rng(2))["embedding"] for own in rows]
    for embeddings in (fitted, state["kept"]):
        for task in (0, 1):
            assert 1.5 * error(rows[task], embeddings[task]) < error(rows[task], embeddings[1 - task])


def test_the_energy_tends_to_the_negative_elbo():
    """For one weight w ~ N(mean, std²), and a log-likelihood of −(y − w)²/2."""
    mean, std, seen = np.array([0.4]), np.array([0.5]), np.array([-1.0, 0.3, 2.0])
    noise = stats.norm.ppf((np.arange(5000) + 0.5) / 5000)[:, None]
    fit = -((seen - mean - std * noise) ** 2) / 2
    kl = (mean**2 + std**2 - 1) / 2 - np.log(std)
    per_step = (np.sum((seen - mean) ** 2 + std**2) / 2 + kl[0]) / len(seen)
    gaps = [abs(energy(fit, mean, std, noise, len(seen), alpha) - per_step) for alpha in (0.5, 0.1, 0.01)]
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 0.005


def survivors(lengths, capacity, rng):
    kept, bar = {name: np.empty(0) for name in ("first", "episode", "tickets")}, 1.0
    for episode, length in enumerate(lengths):
        rows = {"first": np.arange(length) == 0, "episode": np.full(length, episode)}
        kept, bar = admitted(kept, bar, rows, capacity, rng)
    return kept["episode"].astype(int)


def test_every_episode_is_as_likely_to_stay_in_the_reservoir():
    rng, streams = np.random.default_rng(0), 1000
    counts = sum(np.bincount(survivors([2] * 12, 6, rng), minlength=12) // 2 for _ in range(streams))
    assert counts.sum() == 3 * streams
    assert counts / streams == approx(3 / 12, abs=0.045)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=20), st.integers(1, 40))
def test_the_reservoir_holds_whole_episodes_within_its_capacity(lengths, capacity):
    kept = survivors(lengths, capacity, np.random.default_rng(0))
    assert len(kept) <= capacity
    assert all(count in (0, lengths[episode]) for episode, count in enumerate(np.bincount(kept)))
    assert len(kept) == sum(lengths) or sum(lengths) > capacity


def test_kl_balancing_keeps_the_value_and_shares_the_gradient():
    pair = jnp.array(np.random.default_rng(0).dirichlet(np.ones(4), (2, 3)))
    posterior, prior = np.array(pair)
    value, gradients = jax.value_and_grad(lambda pair: balanced_kl(*pair))(pair)
    assert value == approx(stats.entropy(posterior, prior, axis=1).sum(), rel=1e-5)
    assert gradients[0] == approx(0.2 * (np.log(posterior / prior) + 1), rel=1e-4)
    assert gradients[1] == approx(0.8 * -posterior / prior, rel=1e-4)


def test_lambda_returns_on_two_steps():
    last = 2 + 0.5 * 20
    targets = lambda_returns(jnp.array([1.0, 2]), jnp.array([0.9, 0.5]), jnp.array([10.0, 20]))
    assert targets.tolist() == approx([1 + 0.9 * (0.05 * 10 + 0.95 * last), last])


@pytest.mark.learns
@pytest.mark.slow
def test_plan2explore_gathers_with_its_own_actor_and_doubts_what_it_has_not_seen(toy_family):
    trainer = trainer_of(
        toy_family("Echo"), small("continual-dreamer") | {"learner.explorers": 3, "train.tasks": 1}
    )
    learner, first = trainer.learner, trainer.learner.state["ensemble/members"]
    trained_blocks(trainer)
    objective, state = learner._objective, learner.state
    assert np.array_equal(learner._playing(0)[-len(state["explore/actor"]) :], state["explore/actor"])
    assert np.array_equal(learner.posterior.weights.mean[-len(state["task/actor"]) :], state["task/actor"])
    assert not np.array_equal(first, state["ensemble/members"])
    features, action = np.zeros((1, objective.model.features)), np.eye(3)[:1]
    near, far = (
        disagreement(objective, state["ensemble/members"], features + by, action)[0] for by in (0, 10)
    )
    assert far > 3 * near
