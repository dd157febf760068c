"""Algorithm 2: one gradient step on U for each block, from draws that its tasks share."""

from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp

from epic_rl.compiling import compiled
from epic_rl.learners import posterior
from epic_rl.learners.advantages import discounted_sums, mean_and_spread, played_steps
from epic_rl.learners.gaussian import GaussianLearner
from epic_rl.learners.protocol import BoundTarget, Experience
from epic_rl.learners.settings import EpicgSettings
from epic_rl.policies.network import Network
from epic_rl.policies.normaliser import Moments, Normaliser
from epic_rl.policies.world import Gaussian


class Epicg(GaussianLearner):
    unit: Literal["task", "block"] = "block"
    settings: EpicgSettings

    def _learn(
        self, experience: Experience, moments: Moments, pace: float, target: BoundTarget | None
    ) -> Mapping[str, Any]:
        learned: Mapping[str, Any] = _step(
            self.blueprint.network,
            self.blueprint.settings.noise,
            self.settings,
            self._trained("mean", "rho"),
            self._batch(experience),
            self.world.normaliser,
            self.prior,
            len(experience.weight_noise) / self.setup.draws,
            pace,
        )
        return learned


def _advantages(batch: dict[str, Any], played: jax.Array, discount: float) -> jax.Array:
    """Rewards to go, less those of the other episodes at that step, which adds no bias."""
    to_go = discounted_sums(jnp.where(played, batch["rewards"], 0.0), discount)
    others = (to_go.sum(axis=0) - to_go) / jnp.maximum(played.sum(axis=0) - 1, 1)
    return jnp.where(played, to_go - others, 0.0)


@compiled("network", "noise", "settings")
def _step(
    network: Network,
    noise: str,
    settings: EpicgSettings,
    state: dict[str, jax.Array],
    batch: dict[str, Any],
    normaliser: Normaliser,
    prior: Gaussian,
    tasks: jax.Array,
    pace: jax.Array,
) -> dict[str, jax.Array]:
    played = played_steps(batch["lengths"], batch["rewards"].shape[1])
    inputs = normaliser.apply(jnp, batch["inputs"][:, :-1])
    advantages = _advantages(batch, played, settings.discount)
    if settings.standardise:
        advantages /= played.sum() * mean_and_spread(advantages, played)[1]
    else:
        advantages /= jnp.sum(batch["lengths"] > 0)

    def objective(trained: dict[str, jax.Array]) -> jax.Array:
        mean = trained["mean"]
        std = posterior.std_of(jnp, mean, trained["rho"], noise)
        weights = mean + std * batch["weight_noise"]
        sensed = network.replayed(weights, inputs, inputs[:, 0], jnp.indices(played.shape)[1])
        log_probs, _ = network.judge(jnp, weights, sensed, batch["choices"], batch["masks"])
        penalty = settings.prior_weight * posterior.prior_penalty(mean, std, prior, tasks)
        return penalty - jnp.sum(advantages * log_probs)

    gradients = jax.grad(objective)({name: state[name] for name in ("mean", "rho")})
    rate = settings.learning_rate * pace
    if settings.optimiser == "sgd":
        return state | {name: state[name] - rate * gradient for name, gradient in gradients.items()}
    return posterior.adam_step(state, gradients, dict.fromkeys(gradients, rate))
