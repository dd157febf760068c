"""The Gaussian over weights as trainable parameters, and its differentiable KL."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from epic_rl.policies.heads import Array
from epic_rl.policies.world import LEAST_STD, Gaussian

_PENALTY_DELTA = 0.05


def std_of(xp: Any, mean: Array, rho: Array, noise: str) -> Array:
    spread = xp.logaddexp(rho, 0.0)
    return xp.maximum(spread * xp.abs(mean) if noise == "multiplicative" else spread, LEAST_STD)


def rho_of(weights: Gaussian, noise: str) -> np.ndarray:
    spread = weights.std.astype(np.float64)
    if noise == "multiplicative":
        spread = spread / np.maximum(np.abs(weights.mean), LEAST_STD)
    return (spread + np.log(-np.expm1(-spread))).astype(np.float32)


def kl(mean: jax.Array, std: jax.Array, prior: Gaussian) -> jax.Array:
    ratio = std / prior.std
    return jnp.sum((ratio**2 - 1) / 2 - jnp.log(ratio) + ((mean - prior.mean) / prior.std) ** 2 / 2)


def prior_penalty(mean: jax.Array, std: jax.Array, prior: Gaussian, tasks: Array) -> jax.Array:
    """The paper's Eq. 2, on the true KL."""
    return jnp.sqrt((kl(mean, std, prior) + jnp.log(2 * jnp.sqrt(tasks) / _PENALTY_DELTA)) / (2 * tasks))


def fresh_adam(trained: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Adam's state under our own names, so that a checkpoint outlives Optax's."""
    moments = {f"{name}.{m}": np.zeros_like(value) for name, value in trained.items() for m in ("m1", "m2")}
    return moments | {"adam_steps": np.zeros((), np.int32)}


def adam_step(
    state: dict[str, jax.Array], gradients: dict[str, jax.Array], rates: Mapping[str, Array]
) -> dict[str, jax.Array]:
    first, second = ({name: state[f"{name}.{m}"] for name in gradients} for m in ("m1", "m2"))
    before = optax.ScaleByAdamState(state["adam_steps"], first, second)
    directions, after = optax.scale_by_adam(eps=1e-5).update(gradients, before)
    stepped = state | {"adam_steps": after.count}
    for name in gradients:
        stepped[name] = state[name] - rates[name] * directions[name]
        stepped[f"{name}.m1"], stepped[f"{name}.m2"] = after.mu[name], after.nu[name]
    return stepped
