"""Value targets over padded episodes: generalised advantage estimation, and PopArt's scaling."""

import jax
import jax.numpy as jnp

from epic_rl.nn.distributions import Array
from epic_rl.nn.network import MLP


def played_steps(lengths: jax.Array, horizon: int) -> jax.Array:
    return jnp.arange(horizon) < lengths[:, None]


def discounted_sums(terms: jax.Array, factor: float) -> jax.Array:
    """For each step of each row, the discounted sum of the terms from there on."""

    def step(later: jax.Array, term: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = term + factor * later
        return total, total

    _, sums = jax.lax.scan(step, jnp.zeros_like(terms[:, 0]), terms.T, reverse=True)
    return sums.T


def generalised_advantages(
    rewards: jax.Array,
    values: jax.Array,
    lengths: jax.Array,
    terminated: jax.Array,
    discount: float,
    gae_lambda: float,
) -> jax.Array:
    """`values` has one more step than `rewards`. Only a true ending drops the last value."""
    horizon = rewards.shape[1]
    ends_here = terminated[:, None] & (jnp.arange(horizon) == lengths[:, None] - 1)
    errors = rewards + discount * jnp.where(ends_here, 0.0, values[:, 1:]) - values[:, :-1]
    errors = jnp.where(played_steps(lengths, horizon), errors, 0.0)
    return discounted_sums(errors, discount * gae_lambda)


def mean_and_std(values: jax.Array, played: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean = jnp.mean(values, where=played)
    return mean, jnp.sqrt(jnp.mean((values - mean) ** 2, where=played)) + 1e-8


def explained_variance(values: jax.Array, targets: jax.Array, played: jax.Array) -> jax.Array:
    return 1 - jnp.var(targets - values, where=played) / (jnp.var(targets, where=played) + 1e-12)


def popart_scale(scale: jax.Array, targets: jax.Array, played: jax.Array, rate: Array) -> jax.Array:
    """The critic's (mean, std), moved toward the targets' (van Hasselt et al., 2016)."""
    scale = scale + rate * (jnp.stack(mean_and_std(targets, played)) - scale)
    return scale.at[1].max(1e-3 * jnp.abs(scale[0]) + 1e-6)


def popart_rescale(critic: MLP, weights: jax.Array, old: jax.Array, new: jax.Array) -> jax.Array:
    """Rewrite the last layer so that the critic predicts the same under a new (mean, std)."""
    last_layer = critic.widths[-2] + 1
    weights = weights.at[-last_layer:].multiply(old[1] / new[1])
    return weights.at[-1].add((old[0] - new[0]) / new[1])
