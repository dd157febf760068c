"""The density of a squashed Gaussian."""

import numpy as np
import pytest
from scipy import integrate

from epic_rl.rl.losses import squashed_log_prob


def test_the_squashed_density_integrates_to_one():
    noise = np.linspace(-7, 7, 20_001)[:, None]
    actions = np.tanh(0.3 + 0.8 * noise)
    log_probs = squashed_log_prob(np, 0.3 + 0.8 * noise, np.log(0.8), noise, np.array([True]))
    assert integrate.trapezoid(np.exp(log_probs), actions[:, 0]) == pytest.approx(1, abs=1e-4)


def test_log_probabilities_stay_finite_when_tanh_saturates():
    log_probs = squashed_log_prob(
        np, np.float32([[1e4], [-1e4]]), np.float32(0), np.float32(0), np.array([True])
    )
    assert log_probs == pytest.approx(2e4 - np.log(4) - np.log(2 * np.pi) / 2)
