"""The one compiled update of SAC: one step of the actor, for one or more of the critics."""

from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp

from epic_rl.compiling import compiled
from epic_rl.methods.sac import losses
from epic_rl.methods.sac.belief_loss import belief_loss, with_current_beliefs
from epic_rl.methods.sac.critics import target_of
from epic_rl.methods.sac.objective import Anchor, Priors, SacObjective, UpdateInputs, UpdatePlan
from epic_rl.nn.distributions import Array
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.policies.model import PolicyModel
from epic_rl.rl.losses import prior_penalty, std_of, weights_kl
from epic_rl.rl.optimisers import Arrays, adam_step, global_norm, update_loop

METRICS = ("critic_loss", "actor_loss", "belief_loss", "entropy", "temperature", "q_value", "grad_norm")
_SEQUENCES = ("sequences", "kept_sequences", "opening_sequences")  # all that the encoder may learn from
_LEAST_LOG_TEMPERATURE = -10.0  # with no floor it sinks while entropy is ample, and returns too late
_MOST_LOG_TEMPERATURE = 2.0  # it would grow without end where masks put the entropy target out of reach


@compiled("objective")
def run_updates(
    objective: SacObjective, update_inputs: UpdateInputs, state: Arrays, samples: Arrays, count: Array
) -> tuple[Arrays, Arrays]:
    """The state after `count` updates, and their mean metrics. `samples` has a row for each update."""
    rates = update_inputs.plan.rates

    def minibatch(transitions: Arrays) -> Arrays:
        return losses.with_network_inputs(objective.model, update_inputs.plan.normaliser, transitions)

    def critic_gradients(state: Arrays, batch: Arrays) -> tuple[Arrays, Arrays]:
        params = {name: state[name] for name in objective.critics}
        gradient_of = jax.grad(losses.critic_loss, has_aux=True)
        gradients, metrics = gradient_of(params, objective, update_inputs, state, batch)
        return gradients, metrics

    def actor_gradients(state: Arrays, batch: Arrays, sample: Arrays) -> tuple[Arrays, Arrays]:
        params = {name: state[name] for name in rates if name not in objective.critics}
        gradient_of = jax.grad(_actor_objective, has_aux=True)
        gradients, metrics = gradient_of(params, objective, update_inputs, state, batch, sample)
        metrics["belief_loss"] = jnp.zeros(())
        if isinstance(update_inputs.plan.regulariser, Priors):
            gradients, metrics["belief_loss"] = _with_lazy_gradients(
                gradients, params, objective, update_inputs.plan, sample, state["adam_steps"]
            )
        return gradients, metrics | {"grad_norm": global_norm(gradients, ["mean"])}

    def step_with_critics(state: Arrays, gradients: Arrays) -> Arrays:
        state = update_targets(
            adam_step(state, gradients, rates), objective.critics, update_inputs.target_rate
        )
        return state | {"log_temperature": jnp.minimum(state["log_temperature"], _MOST_LOG_TEMPERATURE)}

    def critic_step(state: Arrays, transitions: Arrays) -> tuple[Arrays, Arrays]:
        gradients, metrics = critic_gradients(state, minibatch(transitions))
        return step_with_critics(state, gradients), metrics

    def update(state: Arrays, sample: Arrays) -> tuple[Arrays, Arrays]:
        transitions = sample["transitions"]
        batch = minibatch(jax.tree.map(lambda column: column[0], transitions))
        if len(transitions["rewards"]) == 1:
            # All step together, so the critics' outputs on the minibatch are computed only once.
            of_critics, critic_metrics = critic_gradients(state, batch)
            of_actor, actor_metrics = actor_gradients(state, batch, sample)
            state = step_with_critics(state, of_critics | of_actor)
        else:
            state, critic_metrics = jax.lax.scan(critic_step, state, transitions)
            of_actor, actor_metrics = actor_gradients(state, batch, sample)
            state = adam_step(state, of_actor, rates)
        state["log_temperature"] = jnp.maximum(state["log_temperature"], _LEAST_LOG_TEMPERATURE)
        return state, actor_metrics | jax.tree.map(jnp.mean, critic_metrics)

    metric_names = list(METRICS)
    if objective.constrained:
        metric_names.append("cost_loss")
    if objective.penalty:
        metric_names.append("penalty")
    return update_loop(update, state, samples, count, metric_names)


def update_targets(state: Arrays, critics: Sequence[str], rate: Array) -> Arrays:
    """Each target network moves that share of the way to its critic."""
    moved = {}
    for name in critics:
        target = state[target_of(name)]
        moved[target_of(name)] = target + rate * (state[name] - target)
    return state | moved


def _with_lazy_gradients(
    gradients: Arrays, params: Arrays, objective: SacObjective, plan: UpdatePlan, sample: Arrays, step: Array
) -> tuple[Arrays, jax.Array]:
    """Adds the encoder's and the priors' gradients at every nth step, n times over (Karras et al., 2020).

    It also returns the encoder's loss, weighted in the same way.
    """
    interval = objective.lazy_interval

    def added() -> tuple[Arrays, jax.Array]:
        lazy, encoder_loss = jax.grad(_lazy_objective, has_aux=True)(params, objective, plan, sample)
        return {name: gradients[name] + interval * lazy[name] for name in gradients}, interval * encoder_loss

    if interval == 1:
        return added()
    result: tuple[Arrays, jax.Array] = jax.lax.cond(
        step % interval == 0, added, lambda: (gradients, jnp.zeros(()))
    )
    return result


def _drawn_weights(params: Arrays, model: PolicyModel, sample: Arrays) -> tuple[Array, Array]:
    """The one draw that the actor and the encoder share in an update, and its standard deviations."""
    std = std_of(jnp, params["mean"], params["rho"], model.settings.noise)
    return params["mean"] + std * sample["weight_noise"], std


def _lazy_objective(
    params: Arrays, objective: SacObjective, plan: UpdatePlan, sample: Arrays
) -> tuple[jax.Array, jax.Array]:
    """The losses that no critic has a part in, and the encoder's alone."""
    model = objective.model
    priors = cast(Priors, plan.regulariser)
    mean = params["mean"]
    weights, std = _drawn_weights(params, model, sample)

    encoder_loss = jnp.zeros(())
    for name in _SEQUENCES:
        if isinstance(model, BeliefPolicy) and name in sample:
            encoder_loss += belief_loss(
                weights, params["decoder"], model, objective.decoder, plan.normaliser, sample[name]
            )
    regularisation = priors.weight * prior_penalty(mean, std, priors.evolving, priors.tasks)
    if priors.snapshot:
        regularisation += priors.kl_coef * weights_kl(mean, std, priors.snapshot)
    return plan.encoder_weight * encoder_loss + regularisation, encoder_loss


def _retention_loss(model: PolicyModel, weights: Array, plan: UpdatePlan, sample: Arrays) -> jax.Array:
    loss = losses.imitation_loss(model, weights, plan.normaliser, sample["kept"])
    if isinstance(model, BeliefPolicy) and (sequences := sample.get("kept_sequences")):
        believed = with_current_beliefs(weights, model, plan.normaliser, sequences)
        loss += losses.imitation_loss(model, weights, plan.normaliser, believed)
    return loss


def _actor_objective(
    params: Arrays,
    objective: SacObjective,
    update_inputs: UpdateInputs,
    state: Arrays,
    batch: Arrays,
    sample: Arrays,
) -> tuple[jax.Array, Arrays]:
    """The actor's and the temperature's losses, and what holds the actor's outputs to earlier ones."""
    model = objective.model
    plan = update_inputs.plan
    regulariser = plan.regulariser
    mean = params["mean"]
    actor_inputs = batch["actor_inputs"]

    regularisation: Array = 0.0
    if isinstance(regulariser, Anchor):
        dist_params = losses.actor_outputs(model, mean, actor_inputs)
        anchored = losses.actor_outputs(model, regulariser.weights, actor_inputs)
        regularisation = regulariser.pull * losses.drift(dist_params, anchored)
    else:
        weights, _ = _drawn_weights(params, model, sample)
        dist_params = losses.actor_outputs(model, weights, actor_inputs)
        if "kept" in sample:
            regularisation = plan.retention_pull * _retention_loss(model, weights, plan, sample)

    actor_loss, metrics = losses.actor_loss(dist_params, objective, update_inputs, state, batch)
    if objective.penalty:
        actor_weights = mean[: model.network.size]
        metrics["penalty"] = objective.penalty(
            model.network, actor_weights, actor_inputs, batch["observations"]
        )
        actor_loss += metrics["penalty"]
    target_entropy = losses.target_entropy(
        model.distribution, plan.exploration, dist_params[0], batch["masks"]
    )
    temperature_loss = losses.temperature_loss(params["log_temperature"], metrics["entropy"], target_entropy)

    return plan.actor_weight * (actor_loss + temperature_loss) + regularisation, metrics
