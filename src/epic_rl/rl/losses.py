"""Losses and penalties, as pure functions."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.nn.distributions import Array
from epic_rl.policies.posterior import LEAST_STD, Gaussian

_PENALTY_DELTA = 0.05


def clipped_surrogate_loss(
    log_ratios: Array, advantages: Array, clip: float
) -> tuple[jax.Array, dict[str, Array]]:
    """PPO's policy loss (Schulman et al., 2017, Eq. 7), with how far the policy has moved."""
    log_ratios = jnp.minimum(log_ratios, 10.0)
    ratios = jnp.exp(log_ratios)
    clipped = jnp.clip(ratios, 1 - clip, 1 + clip)
    moved = {
        "approx_kl": jnp.mean(ratios - 1 - log_ratios),
        "clip_fraction": jnp.mean(jnp.abs(ratios - 1) > clip),
    }
    return -jnp.mean(jnp.minimum(ratios * advantages, clipped * advantages)), moved


def squared_error(predictions: Array, targets: Array) -> jax.Array:
    return jnp.mean((predictions - targets) ** 2)


def weights_kl(mean: Array, std: Array, prior: Gaussian) -> jax.Array:
    ratio = std / prior.std
    return jnp.sum((ratio**2 - 1) / 2 - jnp.log(ratio) + ((mean - prior.mean) / prior.std) ** 2 / 2)


def prior_penalty(mean: Array, std: Array, prior: Gaussian, tasks: Array) -> jax.Array:
    """The paper's Eq. 2, on the true KL."""
    kl = weights_kl(mean, std, prior)
    confidence_term = jnp.log(2 * jnp.sqrt(tasks) / _PENALTY_DELTA)
    return jnp.sqrt((kl + confidence_term) / (2 * tasks))


def squashed_log_prob(xp: Any, raw: Array, log_std: Array, noise: Array, squashed: Array) -> Array:
    """The log-density in [-1, 1] of the tanh of raw = mean + std × noise.

    The bounds' width would only add a constant, so leaving it out gives every environment
    the same entropy target. This form of log(1 − tanh²) stays finite when tanh saturates.
    """
    gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
    stretch = 2 * (math.log(2) - raw - xp.logaddexp(-2 * raw, 0.0))
    return xp.sum(gaussian - xp.where(squashed, stretch, 0.0), axis=-1)


def std_of(xp: Any, mean: Array, rho: Array, noise: str = "additive") -> Array:
    """The weights' σ, from the unconstrained ρ that is trained."""
    std = xp.logaddexp(rho, 0.0)
    if noise == "multiplicative":
        std = std * xp.abs(mean)
    return xp.maximum(std, LEAST_STD)


def rho_of(weights: Gaussian, noise: str) -> np.ndarray:
    """The inverse of `std_of`."""
    softplus = weights.std.astype(np.float64)
    if noise == "multiplicative":
        softplus = softplus / np.maximum(np.abs(weights.mean), LEAST_STD)
    return (softplus + np.log(-np.expm1(-softplus))).astype(np.float32)


def positive(outputs: Array) -> Array:
    """A cost critic's value. It can be tiny but never negative, which the actor would exploit."""
    return jax.nn.softplus(outputs) + 1e-8


def poisson_loss(values: Array, targets: Array) -> Array:
    """It is least at the targets' mean, as a squared error is, but it also tells rare from very rare."""
    return jnp.mean(values - targets * jnp.log(values))
