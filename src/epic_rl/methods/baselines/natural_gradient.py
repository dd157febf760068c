"""The natural-gradient step, its least-squares critic, and the curvature of a task's return."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from epic_rl.compiling import compiled
from epic_rl.nn.distributions import Array
from epic_rl.nn.network import Network
from epic_rl.rl.advantages import discounted_sums, generalised_advantages, mean_and_std, played_steps
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import Positive, Section, Share, Whole

DAMPING = 1e-4
_LEAST_CURVATURE = 1e-3
_KL_ROUNDING = 1e-4
_RIDGE = 1e-3  # of the critic's least-squares fit


class NaturalSettings(Section):
    step_size: Positive = 0.3
    discount: Share = 0.995
    gae_lambda: Share = 0.97
    solver_steps: Annotated[Whole, Field(ge=1, le=1000)] = 10


class FlatBatch(NamedTuple):
    """Steps in one row. Those that were not played have a share of zero."""

    inputs: Array
    actions: Array
    masks: Array
    advantages: Array
    shares: Array


def batch_of(episodes: Trajectory, inputs: np.ndarray, advantages: Array) -> FlatBatch:
    """`inputs` are the episodes' own, normalised."""
    count = episodes.rewards.size
    return FlatBatch(
        inputs=inputs[:, :-1].reshape(count, -1),
        actions=episodes.actions.reshape(count, -1),
        masks=episodes.masks.reshape(count, -1) if episodes.masks.size else None,
        advantages=np.ravel(advantages),
        shares=(episodes.played.ravel() / episodes.lengths.sum()).astype(np.float32),
    )


def surrogate(network: Network, weights: Array, batch: FlatBatch) -> jax.Array:
    """Its gradient at the weights that played the batch is the policy gradient."""
    log_probs, _ = network.evaluate_actions(jnp, weights, batch.inputs, batch.actions, batch.masks)
    return jnp.sum(batch.shares * batch.advantages * log_probs)


def mean_kl(network: Network, old: Array, new: Array, batch: FlatBatch, xp: Any = jnp) -> Array:
    before = network.dist_params(xp, old, batch.inputs)
    after = network.dist_params(xp, new, batch.inputs)
    return xp.sum(batch.shares * network.distribution.divergence(xp, before, after, batch.masks))


def _gradient_and_fisher(
    network: Network, weights: jax.Array, moved: Callable[[jax.Array], jax.Array], size: int, batch: FlatBatch
) -> tuple[jax.Array, Callable[[Any], jax.Array]]:
    """With respect to the `size` numbers that `moved` turns into weights, at zero."""
    gradient = jax.grad(lambda step: surrogate(network, moved(step), batch))(jnp.zeros(size))
    kl_gradient = jax.grad(lambda step: mean_kl(network, weights, moved(step), batch))
    _, fisher_times = jax.linearize(kl_gradient, jnp.zeros(size))
    return gradient, fisher_times


@compiled("network", "settings")
def natural_step(
    network: Network,
    settings: NaturalSettings,
    weights: jax.Array,
    basis: Array,
    pull: Array,
    batch: FlatBatch,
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


def _safe_share(
    network: Network, weights: Array, change: Array, batch: FlatBatch, step_size: float
) -> jax.Array:
    """How much of a change of the weights keeps the true KL within the step size.

    A nearly certain softmax has almost no curvature, so the Fisher matrix allows a step that flips it.
    """

    def is_too_far(share: jax.Array) -> Array:
        return mean_kl(network, weights, weights + share * change, batch) > step_size + _KL_ROUNDING

    share: jax.Array = jax.lax.while_loop(is_too_far, lambda share: share / 2, jnp.float32(1))
    return share


_compiled_safe_share = compiled("network")(_safe_share)


@compiled("network")
def _full_fisher(network: Network, weights: jax.Array, batch: FlatBatch) -> tuple[jax.Array, jax.Array]:
    size = network.body.size
    gradient, fisher_times = _gradient_and_fisher(network, weights, weights.at[:size].add, size, batch)
    return gradient, jax.lax.map(fisher_times, jnp.eye(size))


def quadratic_model(
    network: Network, weights: np.ndarray, batch: FlatBatch, step_size: float
) -> tuple[np.ndarray, np.ndarray]:
    """g and H, for a gain of gᵀΔ + ΔᵀHΔ from moving the weights other than the action noise by Δ.

    For discrete actions, g is halved until the peak of that gain is within a step.
    """
    gradient, fisher = _full_fisher(network, weights, batch)
    gradient = np.asarray(gradient, np.float64)
    fisher = np.asarray(fisher, np.float64)
    fisher = (fisher + fisher.T) / 2
    fisher += (_LEAST_CURVATURE - np.linalg.eigvalsh(fisher)[0]) * np.eye(len(fisher))
    direction = np.linalg.solve(fisher, gradient)
    scale = np.sqrt(2 * gradient @ direction / step_size)
    if not network.distribution.log_stds:  # a Gaussian policy keeps the source's model
        to_peak = (direction / (scale + 1e-300)).astype(np.float32)
        gradient = gradient * float(_compiled_safe_share(network, weights, to_peak, batch, step_size))
    return gradient, -scale / 2 * fisher


class Rollouts(NamedTuple):
    inputs: Array
    rewards: Array
    lengths: Array


@compiled()
def linear_advantages(current: Rollouts, earlier: Rollouts, discount: float, gae_lambda: float) -> jax.Array:
    """Of `current`, by a critic on each input, its square, and powers of time.

    It is fitted to `earlier`, since a fit to a few episodes explains their own luck away.
    """
    horizon = current.rewards.shape[1]
    fitted = played_steps(earlier.lengths, horizon)
    played = played_steps(current.lengths, horizon)
    input_mean = jnp.mean(earlier.inputs[:, :-1], axis=(0, 1), where=fitted[..., None])
    input_std = jnp.std(earlier.inputs[:, :-1], axis=(0, 1), where=fitted[..., None]) + 1e-6
    times = jnp.broadcast_to((jnp.arange(horizon)[:, None] / horizon) ** jnp.arange(4), (*played.shape, 4))

    def features(inputs: jax.Array, played: jax.Array) -> jax.Array:
        standard = jnp.clip((inputs[:, :-1] - input_mean) / input_std, -5, 5)
        return played[..., None] * jnp.concatenate([standard, standard**2, times], axis=-1)

    rows = features(earlier.inputs, fitted).reshape(fitted.size, -1)
    returns = discounted_sums(fitted * earlier.rewards, discount).ravel()
    gram = rows.T @ rows + _RIDGE * fitted.sum() * jnp.eye(rows.shape[1])
    values = features(current.inputs, played) @ jnp.linalg.solve(gram, rows.T @ returns)

    # The critic knows the time, so nothing is worth anything after an episode's last step.
    values = jnp.pad(values, ((0, 0), (0, 1)))
    ended = current.lengths > 0
    advantages = generalised_advantages(current.rewards, values, current.lengths, ended, discount, gae_lambda)
    centre, std = mean_and_std(advantages, played)
    return (advantages - centre) / std
