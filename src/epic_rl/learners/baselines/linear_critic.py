"""A critic that is a least-squares fit of the returns, on each input, its square, and powers of time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from epic_rl.compiling import compiled
from epic_rl.learners.advantages import discounted_sums, generalised_advantages, mean_and_spread, played_steps
from epic_rl.policies.heads import Array

_RIDGE = 1e-3


class Rollouts(NamedTuple):
    inputs: Array
    rewards: Array
    lengths: Array


@compiled()
def advantages(now: Rollouts, earlier: Rollouts, discount: float, gae_lambda: float) -> jax.Array:
    """Of `now`, by a critic fitted to `earlier`. Fitted to a few episodes, it explains their luck away."""
    horizon = now.rewards.shape[1]
    fitted, played = (played_steps(each.lengths, horizon) for each in (earlier, now))
    centre = jnp.mean(earlier.inputs[:, :-1], axis=(0, 1), where=fitted[..., None])
    spread = jnp.std(earlier.inputs[:, :-1], axis=(0, 1), where=fitted[..., None]) + 1e-6
    times = jnp.broadcast_to((jnp.arange(horizon)[:, None] / horizon) ** jnp.arange(4), (*played.shape, 4))

    def features(inputs: jax.Array, played: jax.Array) -> jax.Array:
        standard = jnp.clip((inputs[:, :-1] - centre) / spread, -5, 5)
        return played[..., None] * jnp.concatenate([standard, standard**2, times], axis=-1)

    rows = features(earlier.inputs, fitted).reshape(fitted.size, -1)
    returns = discounted_sums(fitted * earlier.rewards, discount).ravel()
    gram = rows.T @ rows + _RIDGE * fitted.sum() * jnp.eye(rows.shape[1])
    values = jnp.pad(
        features(now.inputs, played) @ jnp.linalg.solve(gram, rows.T @ returns), ((0, 0), (0, 1))
    )
    estimates = generalised_advantages(
        now.rewards, values, now.lengths, now.lengths > 0, discount, gae_lambda
    )
    centre, spread = mean_and_spread(estimates, played)
    return (estimates - centre) / spread
