"""Generalised advantage estimation over padded episodes."""

import jax
import jax.numpy as jnp


def played_steps(lengths: jax.Array, horizon: int) -> jax.Array:
    return jnp.arange(horizon) < lengths[:, None]


def discounted_sums(terms: jax.Array, factor: float) -> jax.Array:
    """For each step of each row, the discounted sum of the terms from there on."""

    def step(later: jax.Array, term: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = term + factor * later
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(terms[:, 0]), terms.T, reverse=True)[1].T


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
    return discounted_sums(jnp.where(played_steps(lengths, horizon), errors, 0.0), discount * gae_lambda)


def mean_and_spread(values: jax.Array, played: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean = jnp.mean(values, where=played)
    return mean, jnp.sqrt(jnp.mean((values - mean) ** 2, where=played)) + 1e-8
