"""The belief that follows, on factors that are exact: a Gaussian observation of the code itself."""

import numpy as np
from pytest import approx  # noqa: PT013

from epic_rl.config.resolution import resolve
from epic_rl.policies.following import Follower

RUNS, WINDOW = 400, 50


def beliefs(codes, noise=0.5, episode=10**9):
    """`codes` has a row for each step. Returns the belief's mean and precision after each."""
    follower = Follower(code=1, window=WINDOW)
    rng = np.random.default_rng(0)
    sizes = follower.carry_sizes | {"hidden": 2}
    carry = {name: np.zeros((RUNS, size)) for name, size in sizes.items()}
    observed = codes + noise * rng.standard_normal((len(codes), RUNS))
    sums = []
    for step, row in enumerate(observed):
        carry["steps"] = np.full((RUNS, 1), step % episode)
        carry = follower.step(np, carry, row[:, None], np.full((RUNS, 1), noise**-2))
        sums.append(carry["hidden"])
    weighted, precision = np.moveaxis(sums, -1, 0)
    return weighted / (precision + 1), precision + 1, observed


def steady(steps):
    return np.tile(np.random.default_rng(1).standard_normal(RUNS), (steps, 1))


def test_in_a_first_episode_with_no_change_it_is_the_exact_posterior():
    mean, precision, observed = beliefs(steady(WINDOW + 1))
    is_exact = np.isclose(mean[-1], 4 * observed[1:].sum(axis=0) / (1 + 4 * WINDOW))
    assert is_exact.mean() > 0.99
    assert np.median(precision[-1]) == 1 + 4 * WINDOW


def test_it_stays_calibrated_and_no_surer_than_its_window_however_long_it_runs():
    codes = steady(2000)
    for episode in (10, 10**9):
        mean, precision, _ = beliefs(codes, episode=episode)
        assert np.median(precision[-1]) == approx(1 + 4 * WINDOW, rel=0.02)
        assert np.mean(np.abs(mean[-1] - codes[-1]) * precision[-1] ** 0.5 < 1.96) > 0.95


def test_it_follows_a_jump_within_a_few_steps_in_an_episode_or_between_two():
    codes = np.repeat([[-1.0], [1.0]], [200, 6], axis=0)
    for episode in (20, 10**9):
        mean, _, _ = beliefs(codes, episode=episode)
        assert mean[199].mean() == approx(-1, abs=0.03)
        assert np.mean(mean[-1] > 0.3) > 0.97


def test_the_window_is_the_horizon_of_a_new_policy():
    config, _ = resolve("cartpole-uniform", {"train.method": "epic-adaptive", "family.horizon": 120})
    assert config.policy.belief_steps == 120
