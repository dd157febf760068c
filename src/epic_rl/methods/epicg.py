"""The paper's Algorithm 2: one gradient step for each block, from draws that its tasks share."""

from dataclasses import replace
from typing import Literal

import jax
import jax.numpy as jnp

from epic_rl.compiling import compiled
from epic_rl.methods.base import MethodSpec, Tuned, UpdateContext
from epic_rl.methods.gradient_settings import PriorSettings
from epic_rl.methods.on_policy import PAPER_PRIOR, PAPER_SETTINGS, PosteriorLearner
from epic_rl.nn.network import Network
from epic_rl.nn.normaliser import Normaliser
from epic_rl.policies.posterior import Gaussian
from epic_rl.rl.advantages import discounted_sums, mean_and_std, played_steps
from epic_rl.rl.losses import prior_penalty, std_of
from epic_rl.rl.optimisers import Arrays, adam_step, global_norm, trained_entries
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import Layer, Positive


class EpicgSettings(PriorSettings):
    learning_rate: Positive = 0.01
    optimiser: Literal["adam", "sgd"] = "adam"
    standardise: bool = True


class Epicg(PosteriorLearner):
    redraws = "each update"
    metrics = ("policy_loss", "entropy", "grad_norm", "prior_kl", "sigma")

    def _learn(
        self, batch: Trajectory, normaliser: Normaliser, context: UpdateContext
    ) -> tuple[Arrays, Arrays]:
        state, metrics = _update(
            network=self.network,
            noise=self.model.settings.noise,
            settings=self.settings,
            state=trained_entries(self.state, ["mean", "rho"]),
            batch=self._padded(batch),
            normaliser=self.posterior.normaliser.leading(self.model.encoder.size),
            prior=self.prior,
            tasks=len(batch.lengths) / self.setup.draws,
            lr_scale=self.settings.lr_scale(context.progress),
        )
        return state, metrics


def _advantages(batch: Arrays, played: jax.Array, discount: float) -> jax.Array:
    """Rewards to go, less those of the other episodes at that step, which adds no bias."""
    to_go = discounted_sums(jnp.where(played, batch["rewards"], 0.0), discount)
    others = (to_go.sum(axis=0) - to_go) / jnp.maximum(played.sum(axis=0) - 1, 1)
    return jnp.where(played, to_go - others, 0.0)


@compiled("network", "noise", "settings")
def _update(
    network: Network,
    noise: str,
    settings: EpicgSettings,
    state: Arrays,
    batch: Arrays,
    normaliser: Normaliser,
    prior: Gaussian,
    tasks: jax.Array,
    lr_scale: jax.Array,
) -> tuple[Arrays, Arrays]:
    played = played_steps(batch["lengths"], batch["rewards"].shape[1])
    observations = normaliser.apply(jnp, batch["observations"][:, :-1])
    advantages = _advantages(batch, played, settings.discount)
    if settings.standardise:
        advantages /= played.sum() * mean_and_std(advantages, played)[1]
    else:
        advantages /= jnp.sum(batch["lengths"] > 0)

    def loss(params: Arrays) -> tuple[jax.Array, Arrays]:
        mean = params["mean"]
        std = std_of(jnp, mean, params["rho"], noise)
        weights = mean + std * batch["weight_noise"]
        steps = jnp.indices(played.shape)[1]
        inputs = network.unroll(jnp, weights, observations, batch["carries"][:, 0], steps)
        log_probs, entropy = network.evaluate_actions(jnp, weights, inputs, batch["actions"], batch["masks"])
        penalty = settings.prior_weight * prior_penalty(mean, std, prior, tasks)
        policy_loss = -jnp.sum(advantages * log_probs)
        entropy = jnp.sum(entropy * played) / played.sum()
        return penalty + policy_loss, {"policy_loss": policy_loss, "entropy": entropy}

    params = {"mean": state["mean"], "rho": state["rho"]}
    gradients, metrics = jax.grad(loss, has_aux=True)(params)
    metrics["grad_norm"] = global_norm(gradients, params)
    rate = settings.learning_rate * lr_scale
    if settings.optimiser == "sgd":
        return state | {name: state[name] - rate * gradient for name, gradient in gradients.items()}, metrics
    return adam_step(state, gradients, dict.fromkeys(gradients, rate)), metrics


_PLAIN_STEPS: Layer = {"learner": {"optimiser": "sgd", "standardise": False, "prior_weight": 1.0}}
EPICG = MethodSpec(
    Epicg,
    EpicgSettings,
    defaults=[{"cartpole": {"learner": {"learning_rate": 0.03}}}],
    paper=[{"all": layer} for layer in (PAPER_SETTINGS, PAPER_PRIOR, _PLAIN_STEPS)],
    has_posterior=True,
)
# Algorithm 3: each task also gets a policy of its own.
_WITH_SAC: Tuned = {
    "all": {
        "train": {"tasks": 500},
        "adapt": {"method": "sac", "steps": 2000, "pull": 0.1, "learning_rate": 1e-3, "minibatch": 64},
        "certificate": {"tasks": 100, "snapshots": []},
    },
    "cartpole": {"train": {"memory": 10}},
}
EPICG_SAC = replace(EPICG, defaults=[*EPICG.defaults, _WITH_SAC], adapts=True)
