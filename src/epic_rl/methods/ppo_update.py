"""PPO's losses (Schulman et al., 2017), and its compiled update on one block."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from epic_rl.compiling import compiled
from epic_rl.methods.penalty import ActorPenalty
from epic_rl.nn.distributions import Array
from epic_rl.nn.network import MLP, Network
from epic_rl.nn.normaliser import Normaliser
from epic_rl.rl.advantages import (
    explained_variance,
    generalised_advantages,
    mean_and_std,
    played_steps,
    popart_rescale,
    popart_scale,
)
from epic_rl.rl.losses import clipped_surrogate_loss, poisson_loss, positive, squared_error
from epic_rl.rl.optimisers import Arrays, adam_step, clip_norm, global_norm, update_loop

MINIBATCH_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction", "grad_norm")
_MAX_GRAD_NORM = 0.5
_MAX_IMPORTANCE_WEIGHT = 2.0
_COST_SCALE = 5.0  # a cost critic's output times this is a value


@dataclass(frozen=True)
class PpoObjective:
    """What the compiled update is specialised to."""

    network: Network
    critic: MLP
    settings: Any
    constrained: bool  # it has a cost critic too
    penalty: ActorPenalty | None  # a plug-in's
    actor_params: ClassVar[tuple[str, ...]] = ("mean",)

    @property
    def critics(self) -> tuple[str, ...]:
        return ("critic", "cost_critic") if self.constrained else ("critic",)

    def actor(self, params: Arrays, noise: Array, priors: Any, per_return: Array) -> tuple[Array, Array]:
        """The weights that go with each row of `noise`, and what the priors add to the loss."""
        return jnp.broadcast_to(params["mean"], noise.shape), 0.0

    def values(self, weights: Array, observations: Array, carries: Array, tasks: Array) -> jax.Array:
        # The critic only trains, so it may see the parameters that the policy does not.
        # With those it has no need of a GRU's state, and the policy learns far sooner without.
        context = carries
        if tasks.size:
            context = jnp.broadcast_to(tasks[:, None], (*carries.shape[:2], tasks.shape[-1]))
        rows = jnp.concatenate([observations, context], axis=-1).reshape(-1, self.critic.widths[0])
        return self.critic.apply(jnp, self.critic.unpack(weights), rows).reshape(observations.shape[:2])

    def loss(
        self, params: Arrays, minibatch: Arrays, priors: Any, per_return: Array
    ) -> tuple[jax.Array, Arrays]:
        network = self.network
        observations = minibatch["observations"]
        weights, prior_loss = self.actor(params, minibatch["weight_noise"], priors, per_return)
        inputs = network.unroll(jnp, weights, observations, minibatch["first_carry"], minibatch["steps"])
        log_probs, entropies = network.evaluate_actions(
            jnp, weights, inputs, minibatch["actions"], minibatch["masks"]
        )
        log_ratios = log_probs - minibatch["log_probs"]
        policy_loss, metrics = clipped_surrogate_loss(log_ratios, minibatch["advantages"], self.settings.clip)

        values = self.values(params["critic"], observations, minibatch["carries"], minibatch["task"])
        value_loss = squared_error(values, minibatch["targets"]) / 2
        entropy = jnp.mean(entropies)
        loss = prior_loss + policy_loss - self.settings.entropy_weight * entropy + value_loss
        metrics |= {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}

        if self.constrained:
            costs = self.values(params["cost_critic"], observations, minibatch["carries"], minibatch["task"])
            metrics["cost_loss"] = poisson_loss(positive(costs), minibatch["cost_targets"])
            loss += metrics["cost_loss"]
        if self.penalty:
            metrics["penalty"] = self.penalty(network, params["mean"], inputs, minibatch["raw_observations"])
            loss += metrics["penalty"]
        return loss, metrics


class UpdateInputs(NamedTuple):
    """The numbers that change from one block to the next without a new compilation."""

    played_with: Normaliser
    normaliser: Normaliser
    task_normaliser: Normaliser
    priors: Any
    lr_scale: float
    popart_rate: float
    cost_weight: float  # in units of reward


class Minibatches(NamedTuple):
    """Each is some sequences of steps, and each sequence is from one episode."""

    episodes: Array  # (minibatch, sequence)
    steps: Array  # (minibatch, sequence, step)
    used: int  # how many of the minibatches are real


@compiled("objective")
def ppo_update(
    objective: PpoObjective,
    state: Arrays,
    batch: Arrays,
    update_inputs: UpdateInputs,
    minibatches: Minibatches,
) -> tuple[Arrays, Arrays]:
    settings = objective.settings
    carries = batch["carries"]
    lengths = batch["lengths"]
    played = played_steps(lengths, batch["rewards"].shape[1])
    observations = update_inputs.normaliser.apply(jnp, batch["observations"])
    tasks = update_inputs.task_normaliser.apply(jnp, batch["task"])

    def advantages_of(signal: Array, values: Array) -> jax.Array:
        return generalised_advantages(
            signal, values, lengths, batch["terminated"], settings.discount, settings.gae_lambda
        )

    old_scale = state["value_scale"]  # the mean and standard deviation of the critic's targets
    values = old_scale[0] + old_scale[1] * objective.values(state["critic"], observations, carries, tasks)
    advantages = advantages_of(batch["rewards"], values)
    targets = advantages + values[:, :-1]
    scale = popart_scale(old_scale, targets, played, update_inputs.popart_rate)

    columns = {name: batch[name] for name in ("carries", "actions", "masks")}
    columns["observations"] = observations
    columns["targets"] = (targets - scale[0]) / scale[1]
    metric_names = list(MINIBATCH_METRICS)
    if objective.constrained:
        costs = _COST_SCALE * positive(objective.values(state["cost_critic"], observations, carries, tasks))
        cost_advantages = advantages_of(batch["costs"], costs)
        columns["cost_targets"] = (cost_advantages + costs[:, :-1]) / _COST_SCALE
        advantages -= update_inputs.cost_weight * cost_advantages
        metric_names.append("cost_loss")
    if objective.penalty:
        columns["raw_observations"] = batch["observations"]
        metric_names.append("penalty")

    centre, std = mean_and_std(advantages, played)
    # The surrogate is a mean over steps of standardised advantages; this many of its units
    # make one unit of an episode's return.
    per_return = 1 / (std * jnp.mean(lengths, where=lengths > 0))
    columns["log_probs"] = _current_log_probs(objective, state, batch, update_inputs, per_return)
    columns["advantages"] = (advantages - centre) / std
    if "behaviour_log_probs" in batch:
        # Decoupled PPO (Hilton et al., 2022): the clip stays centred on the current policy.
        log_weights = columns["log_probs"] - batch["behaviour_log_probs"]
        columns["advantages"] *= jnp.minimum(jnp.exp(log_weights), _MAX_IMPORTANCE_WEIGHT)

    rates = dict.fromkeys(objective.actor_params, settings.learning_rate * update_inputs.lr_scale)
    rates |= dict.fromkeys(objective.critics, settings.critic_learning_rate)

    def update(state: Arrays, places: tuple[Array, Array]) -> tuple[Arrays, Arrays]:
        episodes, steps = places
        minibatch = jax.tree.map(lambda column: column[episodes[:, None], steps], columns)
        minibatch["steps"] = steps
        minibatch["first_carry"] = carries[episodes, steps[:, 0] - 1]
        minibatch["weight_noise"] = batch["weight_noise"][episodes]
        minibatch["task"] = tasks[episodes]
        params = {name: state[name] for name in rates}
        gradient_of = jax.grad(objective.loss, has_aux=True)
        gradients, metrics = gradient_of(params, minibatch, update_inputs.priors, per_return)
        clipped = clip_norm(gradients, objective.actor_params, _MAX_GRAD_NORM)
        for name in objective.critics:
            clipped |= clip_norm(gradients, [name], _MAX_GRAD_NORM)
        state = adam_step(state, clipped, rates)
        return state, metrics | {"grad_norm": global_norm(gradients, objective.actor_params)}

    critic = popart_rescale(objective.critic, state["critic"], old_scale, scale)
    state = state | {"critic": critic, "value_scale": scale}
    places = (minibatches.episodes, minibatches.steps)
    state, metrics = update_loop(update, state, places, minibatches.used, metric_names)
    return state, metrics | {"explained_variance": explained_variance(values[:, :-1], targets, played)}


def _current_log_probs(
    objective: PpoObjective, state: Arrays, batch: Arrays, update_inputs: UpdateInputs, per_return: Array
) -> Array:
    """Computed again and not read from the batch, so that the first ratio is 1 however NumPy rounded."""
    weights, _ = objective.actor(state, batch["weight_noise"], update_inputs.priors, per_return)
    observations = update_inputs.played_with.apply(jnp, batch["observations"][:, :-1])
    inputs = jnp.concatenate([observations, batch["carries"][:, :-1]], axis=-1)
    log_probs, _ = objective.network.evaluate_actions(jnp, weights, inputs, batch["actions"], batch["masks"])
    return log_probs
