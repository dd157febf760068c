"""The natural-gradient step, and the curvature of a task's return around a policy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.learners.baselines.settings import NaturalSettings
from epic_rl.policies.heads import Array
from epic_rl.policies.network import Network
from epic_rl.simulators.episodes import Episodes

DAMPING = 1e-4
_LEAST_CURVATURE = 1e-3
_KL_ROUNDING = 1e-4


class Batch(NamedTuple):
    """Steps in one row. Those that were not played have a share of zero."""

    inputs: Array
    choices: Array
    masks: Array
    advantages: Array
    shares: Array


def batch_of(episodes: Episodes, inputs: np.ndarray, advantages: Array) -> Batch:
    """`inputs` are the episodes' own, normalised."""
    count = episodes.rewards.size
    return Batch(
        inputs[:, :-1].reshape(count, -1),
        episodes.choices.reshape(count, -1),
        episodes.masks.reshape(count, -1) if episodes.masks.size else None,
        np.ravel(advantages),
        (episodes.played.ravel() / episodes.lengths.sum()).astype(np.float32),
    )


def surrogate(network: Network, weights: Array, batch: Batch) -> jax.Array:
    """Its gradient at the weights that played the batch is the policy gradient."""
    log_probs, _ = network.judge(jnp, weights, batch.inputs, batch.choices, batch.masks)
    return jnp.sum(batch.shares * batch.advantages * log_probs)


def mean_kl(network: Network, old: Array, new: Array, batch: Batch) -> jax.Array:
    before, after = (network.intent(jnp, weights, batch.inputs) for weights in (old, new))
    return jnp.sum(batch.shares * network.head.divergence(jnp, before, after, batch.masks))


def _gradient_and_fisher(
    network: Network, weights: jax.Array, moved: Callable[[jax.Array], jax.Array], size: int, batch: Batch
) -> tuple[jax.Array, Callable[[Any], jax.Array]]:
    """With respect to the `size` numbers that `moved` turns into weights, at zero."""
    gradient = jax.grad(lambda step: surrogate(network, moved(step), batch))(jnp.zeros(size))
    kl_gradient = jax.grad(lambda step: mean_kl(network, weights, moved(step), batch))
    return gradient, jax.linearize(kl_gradient, jnp.zeros(size))[1]


@compiled("network", "settings")
def natural_step(
    network: Network, settings: NaturalSettings, weights: jax.Array, basis: Array, pull: Array, batch: Batch
) -> jax.Array:
    """The step of the trained numbers. It moves the weights by `basis` times itself, or by itself.

    `pull` is added to the policy gradient before the solve.
    """

    def moved(step: jax.Array) -> jax.Array:
        return weights + (step if basis is None else basis @ step)

    gradient, fisher_times = _gradient_and_fisher(network, weights, moved, len(pull), batch)
    gradient += pull
    gradient /= jnp.abs(gradient).max() + 1e-30  # only its direction counts, and a tiny one would underflow
    direction, _ = jax.scipy.sparse.linalg.cg(
        lambda vector: fisher_times(vector) + DAMPING * vector, gradient, maxiter=settings.solver_steps
    )
    step = jnp.sqrt(settings.step_size / (jnp.abs(gradient @ direction) + 1e-20)) * direction
    return step * _safe_share(network, weights, moved(step) - weights, batch, settings.step_size)


def _safe_share(network: Network, weights: Array, change: Array, batch: Batch, step_size: float) -> jax.Array:
    """How much of a change of the weights keeps the true KL within the step size.

    A nearly certain softmax has almost no curvature, so the Fisher matrix allows a step that flips it.
    """
    share: jax.Array = jax.lax.while_loop(
        lambda share: mean_kl(network, weights, weights + share * change, batch) > step_size + _KL_ROUNDING,
        lambda share: share / 2,
        jnp.float32(1),
    )
    return share


_compiled_safe_share = compiled("network")(_safe_share)


@compiled("network")
def _full_fisher(network: Network, weights: jax.Array, batch: Batch) -> tuple[jax.Array, jax.Array]:
    size = network.body.size
    gradient, fisher_times = _gradient_and_fisher(network, weights, weights.at[:size].add, size, batch)
    return gradient, jax.lax.map(fisher_times, jnp.eye(size))


def quadratic_model(
    network: Network, weights: np.ndarray, batch: Batch, step_size: float
) -> tuple[np.ndarray, np.ndarray]:
    """g and H, for a gain of gᵀΔ + ΔᵀHΔ from moving the weights other than the action noise by Δ.

    For discrete actions, g is halved until the peak of that gain is within a step.
    """
    gradient, fisher = (np.asarray(each, np.float64) for each in _full_fisher(network, weights, batch))
    fisher = (fisher + fisher.T) / 2
    fisher += (_LEAST_CURVATURE - np.linalg.eigvalsh(fisher)[0]) * np.eye(len(fisher))
    direction = np.linalg.solve(fisher, gradient)
    scale = np.sqrt(2 * gradient @ direction / step_size)
    if not network.head.spreads:  # a Gaussian policy keeps the source's model
        to_peak = (direction / (scale + 1e-300)).astype(np.float32)
        gradient = gradient * float(_compiled_safe_share(network, weights, to_peak, batch, step_size))
    return gradient, -scale / 2 * fisher
