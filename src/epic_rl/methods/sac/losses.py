"""SAC's losses (Haarnoja et al., 2018): the critics', the actor's and the temperature's.

In each of them `params` has a gradient, and `state` has none.
"""

import jax
import jax.numpy as jnp

from epic_rl.methods.sac.critics import COST_CRITIC, REWARD_CRITICS, target_of
from epic_rl.methods.sac.objective import SacObjective, UpdateInputs
from epic_rl.nn.distributions import ActionDistribution, Array, Categorical, DistParams
from epic_rl.nn.normaliser import Normaliser
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.policies.model import PolicyModel
from epic_rl.rl.losses import poisson_loss, positive, squared_error
from epic_rl.rl.optimisers import Arrays

_BARRIER_WEIGHT = 0.1  # as a share of the temperature


def with_network_inputs(model: PolicyModel, normaliser: Normaliser, transitions: Arrays) -> Arrays:
    """A minibatch for the losses: the transitions, with what the actor and the critics read at both ends."""
    batch = dict(transitions)
    for prefix in ("", "next_"):
        inputs = model.actor_inputs(
            jnp, normaliser, batch[f"{prefix}observations"], batch[f"{prefix}carries"]
        )
        batch[f"{prefix}actor_inputs"] = inputs
        if isinstance(model, BeliefPolicy):
            # The critics only train, so they may read the task's code, which the actor has to infer.
            inputs = jnp.concatenate([inputs[:, : model.encoder.size], batch["codes"]], axis=-1)
        batch[f"{prefix}critic_inputs"] = inputs
    return batch


def actor_outputs(model: PolicyModel, weights: Array, inputs: Array) -> DistParams:
    return model.network.dist_params(jnp, weights[: model.network.size], inputs)


def critic_loss(
    params: Arrays, objective: SacObjective, update_inputs: UpdateInputs, state: Arrays, batch: Arrays
) -> tuple[jax.Array, Arrays]:
    """Each critic's error against the soft Bellman target. The cost critic's target has no entropy."""
    model = objective.model
    critic = objective.critic
    value_scale = update_inputs.value_scale

    next_inputs = batch["next_critic_inputs"]
    next_dist_params = actor_outputs(model, state["mean"], batch["next_actor_inputs"])
    next_noise = jnp.zeros_like(batch["next_noise"]) if objective.noise_free else batch["next_noise"]
    next_actions = (next_dist_params, batch["next_masks"], next_noise)
    target_critics = [state[target_of(name)] for name in REWARD_CRITICS]
    next_value, next_entropy = critic.value_and_entropy(target_critics, next_inputs, *next_actions)
    soft_value = value_scale * next_value
    if not objective.noise_free:
        soft_value += jnp.exp(state["log_temperature"]) * next_entropy
    targets = (batch["rewards"] / update_inputs.reward_scale + batch["discounts"] * soft_value) / value_scale

    inputs = batch["critic_inputs"]
    actions = critic.encode(batch["actions"])
    errors = [
        squared_error(critic.q_value(params[name], inputs, actions), targets) for name in REWARD_CRITICS
    ]
    losses = {"critic_loss": sum(errors)}

    if objective.constrained:
        target_critic = state[target_of(COST_CRITIC)]
        next_cost, _ = critic.value_and_entropy([target_critic], next_inputs, *next_actions, link=positive)
        cost_targets = batch["costs"] / value_scale + batch["discounts"] * next_cost
        costs = critic.q_value(params[COST_CRITIC], inputs, actions, link=positive)
        losses["cost_loss"] = poisson_loss(costs, cost_targets)
    return jnp.asarray(sum(losses.values())), losses


def actor_loss(
    dist_params: DistParams,
    objective: SacObjective,
    update_inputs: UpdateInputs,
    state: Arrays,
    batch: Arrays,
) -> tuple[jax.Array, Arrays]:
    """The negated soft value of the actor's actions, plus their cost times the multiplier."""
    critic = objective.critic
    value_scale = update_inputs.value_scale
    temperature = jnp.exp(state["log_temperature"])
    inputs = batch["critic_inputs"]
    actions = (dist_params, batch["masks"], batch["noise"])

    critics = [state[name] for name in REWARD_CRITICS]
    values, entropies = critic.value_and_entropy(critics, inputs, *actions)
    value = jnp.mean(values)
    entropy = jnp.mean(entropies)
    loss = -(value_scale * value + temperature * entropy)
    if objective.noise_free and isinstance(critic.distribution, Categorical):
        loss += _BARRIER_WEIGHT * temperature * _log_barrier(critic.distribution, dist_params, batch["masks"])
    if objective.constrained:
        costs, _ = critic.value_and_entropy([state[COST_CRITIC]], inputs, *actions, link=positive)
        loss += update_inputs.multiplier * value_scale * jnp.mean(costs)

    q_value = value * value_scale * update_inputs.reward_scale
    return loss, {"actor_loss": loss, "entropy": entropy, "temperature": temperature, "q_value": q_value}


def _log_barrier(distribution: Categorical, dist_params: DistParams, masks: Array) -> jax.Array:
    """It keeps every option in use (Agarwal et al., 2021).

    The entropy's gradient vanishes with an option's probability, so a greedy actor can lose one for good.
    """
    uniform = (jnp.zeros_like(dist_params[0]), None)
    return jnp.mean(distribution.divergence(jnp, uniform, dist_params, masks))


def temperature_loss(log_temperature: Array, entropy: Array, target_entropy: Array) -> jax.Array:
    """It raises the temperature while the entropy is below its target, and lowers it otherwise."""
    return log_temperature * jax.lax.stop_gradient(entropy - target_entropy)


def target_entropy(
    distribution: ActionDistribution, exploration: Array, outputs: Array, masks: Array
) -> Array:
    """That of a standard deviation of `exploration`, or that share of a uniform choice's."""
    if isinstance(distribution, Categorical):
        return exploration * jnp.mean(distribution.entropy(jnp, 0 * outputs, None, masks))
    return distribution.width * distribution.entropy(jnp, None, jnp.log(exploration)[None], None)


def imitation_loss(model: PolicyModel, weights: Array, normaliser: Normaliser, rows: Arrays) -> jax.Array:
    """How far the actor's outputs are from those that the rows hold."""
    inputs = model.actor_inputs(jnp, normaliser, rows["observations"], rows["carries"])
    outputs, _ = actor_outputs(model, weights, inputs)
    return jnp.mean(jnp.mean((outputs - rows["outputs"]) ** 2, axis=-1), where=rows.get("valid"))


def drift(own: DistParams, anchor: DistParams) -> jax.Array:
    """How far one action distribution's parameters are from another's."""
    outputs, log_std = own
    anchor_outputs, anchor_log_std = anchor
    return (
        squared_error(outputs, anchor_outputs) + jnp.sum((log_std - anchor_log_std) ** 2) / outputs.shape[-1]
    )
