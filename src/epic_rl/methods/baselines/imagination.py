"""Dreamer's compiled update: fit the latent model to replay, then the behaviour to its dreams."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from pydantic import Field

from epic_rl.compiling import compiled
from epic_rl.methods.baselines.latent import Belief, LatentModel
from epic_rl.methods.baselines.model_based import ReplaySettings, descend, stepped
from epic_rl.methods.baselines.sequential import Count
from epic_rl.methods.baselines.world_model import Units, action_code
from epic_rl.nn.network import MLP
from epic_rl.rl.optimisers import Arrays, adam_step, global_norm, update_loop
from epic_rl.schema import NonNegative, Positive, Share, Whole

DREAMER_METRICS = ("model_loss", "grad_norm", "actor_critic_loss")
MODEL_PARTS = ("gru", "posterior", "prior", "decoder")
_PRIOR_SHARE = 0.8  # of the KL's gradient
_FREE_NATS = 1.0
_LAMBDA = 0.95
_TARGET_RATE = 0.02
_EXPLORER_SHARE = 0.9  # of both the disagreement and the reward


class DreamerSettings(ReplaySettings):
    minibatch: Count = 16
    updates_per_step: Annotated[Positive, Field(le=100)] = 0.2
    sequence: Annotated[Whole, Field(ge=2, le=1000)] = 16
    dreams: Count = 96
    dream_steps: Annotated[Whole, Field(ge=2, le=100)] = 12
    actor_learning_rate: Positive = 3e-4
    critic_learning_rate: Positive = 2e-3
    discount: Annotated[Share, Field(lt=1)] = 0.99
    entropy_weight: NonNegative = 3e-4
    kl_weight: NonNegative = 0.1
    explorers: Annotated[Whole, Field(ge=0, le=100)] = 0


class DreamerObjective(NamedTuple):
    model: LatentModel
    settings: DreamerSettings

    @property
    def purposes(self) -> tuple[str, ...]:
        """Each has an actor and a critic. The last gathers the data."""
        return ("task", "explore") if self.settings.explorers else ("task",)

    @property
    def networks(self) -> dict[str, MLP]:
        model = self.model
        return model.networks | {
            "prior": model.mlp(model.settings.recurrent, model.latent_width),
            "decoder": model.mlp(model.features, model.inputs + 2),  # inputs, reward, logit of termination
            "critic": model.mlp(model.features, 1),
            "ensemble": model.mlp(model.features + model.distribution.outputs, model.latent_width),
        }

    def run(self, name: str, weights: jax.Array, inputs: jax.Array) -> jax.Array:
        """Weights with a leading axis give outputs with that axis."""
        network = self.networks[name]
        outputs = network.apply(jnp, network.unpack(weights), inputs.reshape(-1, inputs.shape[-1]))
        return outputs.reshape(*weights.shape[:-1], *inputs.shape[:-1], -1)

    def advance(self, weights: Arrays, belief: Belief, actions: jax.Array) -> jax.Array:
        return self.model.advance(jnp, self.networks["gru"].unpack(weights["gru"]), belief, actions)

    def prior(self, weights: Arrays, recurrent: jax.Array) -> jax.Array:
        return self.model.probabilities(jnp, self.run("prior", weights["prior"], recurrent))

    def sample(self, probabilities: jax.Array, uniform: jax.Array) -> jax.Array:
        """With straight-through gradients."""
        fixed = stop_gradient(probabilities)
        return (self.model.sample(jnp, fixed, uniform) + probabilities - fixed).reshape(len(uniform), -1)


def balanced_kl(posterior: jax.Array, prior: jax.Array) -> jax.Array:
    """The KL's value, with most of its gradient going to the prior."""

    def kl(q: jax.Array, p: jax.Array) -> jax.Array:
        return jnp.sum(q * jnp.log(q / p), axis=(-2, -1))

    to_prior = kl(stop_gradient(posterior), prior)
    to_posterior = kl(posterior, stop_gradient(prior))
    return _PRIOR_SHARE * to_prior + (1 - _PRIOR_SHARE) * to_posterior


def lambda_returns(rewards: jax.Array, discounts: jax.Array, values: jax.Array) -> jax.Array:
    """Along axis 0. Each reward, discount and value is that of the state which a step arrives at."""

    def step(later: jax.Array, step_inputs: Any) -> tuple[jax.Array, jax.Array]:
        reward, discount, value = step_inputs
        target = reward + discount * ((1 - _LAMBDA) * value + _LAMBDA * later)
        return target, target

    _, targets = jax.lax.scan(step, values[-1], (rewards, discounts, values), reverse=True)
    return targets


def _model_loss(
    weights: Arrays, objective: DreamerObjective, units: Units, seen: Arrays
) -> tuple[jax.Array, Belief]:
    """`seen` has time on axis 0."""
    model = objective.model
    inputs = units.scaled(jnp, seen["inputs"])
    layers = objective.networks["posterior"].unpack(weights["posterior"])

    def observe(belief: Belief, step_inputs: Any) -> Any:
        scaled, actions, first, uniform = step_inputs
        belief = jax.tree.map(lambda part: part * (1 - first[:, None]), belief)
        recurrent = objective.advance(weights, belief, actions)
        probabilities = model.posterior(jnp, layers, recurrent, scaled)
        belief = Belief(recurrent, objective.sample(probabilities, uniform))
        return belief, (belief, probabilities)

    steps = (inputs, seen["actions"], seen["first"], seen["uniform"])
    _, (beliefs, posteriors) = jax.lax.scan(observe, model.blank(jnp, inputs.shape[1]), steps)
    decoded = objective.run("decoder", weights["decoder"], beliefs.features(jnp))
    rewards = (seen["rewards"] - units.outcome_shift[-1]) / units.outcome_std[-1]
    errors = jnp.sum((decoded[..., :-2] - inputs) ** 2, axis=-1)
    errors += (1 - seen["first"]) * (decoded[..., -2] - rewards) ** 2
    ending = optax.sigmoid_binary_cross_entropy(decoded[..., -1], seen["ended"])
    priors = objective.prior(weights, beliefs.recurrent)
    kl = jnp.maximum(balanced_kl(posteriors, priors).mean(), _FREE_NATS)
    return jnp.mean(errors / 2 + ending) + objective.settings.kl_weight * kl, beliefs


def _imagine(
    objective: DreamerObjective, weights: Arrays, actor: jax.Array, starts: Belief, batch: Arrays
) -> Any:
    """The features of every state, and for each step its choice, action code and distribution."""
    model = objective.model
    layers = objective.networks["actor"].unpack(actor)

    def step(belief: Belief, step_inputs: Any) -> Any:
        action_noise, uniform = step_inputs
        dist_params = model.dist_params(jnp, layers, stop_gradient(belief.features(jnp)))
        choice = model.distribution.sample(jnp, *dist_params, action_noise, None)
        actions = action_code(jnp, model.distribution, choice)
        if model.distribution.log_stds:
            actions = choice + stop_gradient(actions - choice)  # the bound passes gradients
        recurrent = objective.advance(weights, belief, actions)
        belief = Belief(recurrent, objective.sample(objective.prior(weights, recurrent), uniform))
        return belief, (belief.features(jnp), choice, actions, dist_params)

    _, steps = jax.lax.scan(step, starts, (batch["dream_noise"], batch["dream_uniform"]))
    later_features, choices, actions, dist_params = steps
    features = jnp.concatenate([starts.features(jnp)[None], later_features])
    return features, choices, actions, dist_params


def _actor_critic_step(
    objective: DreamerObjective,
    units: Units,
    weights: Arrays,
    state: Arrays,
    starts: Belief,
    alive: jax.Array,
    batch: Arrays,
    shaped: Callable[[jax.Array, jax.Array, jax.Array], jax.Array],
) -> tuple[Arrays, jax.Array]:
    """One step of an actor and its critic. `shaped` maps rewards, features and actions to what is sought."""
    distribution = objective.model.distribution
    settings = objective.settings
    is_continuous = distribution.log_stds > 0
    reward_shift = units.outcome_shift[-1]
    reward_std = units.outcome_std[-1]
    value_scale = (1 - settings.discount) ** -0.5

    def loss(trained: Arrays) -> jax.Array:
        features, choices, actions, (outputs, log_std) = _imagine(
            objective, weights, trained["actor"], starts, batch
        )
        if not is_continuous:
            features = stop_gradient(features)
        decoded = objective.run("decoder", weights["decoder"], features[1:])
        rewards = (reward_shift + reward_std * decoded[..., -2]) / jnp.hypot(reward_shift, reward_std)
        rewards = shaped(rewards, features[:-1], actions)
        discounts = settings.discount * jax.nn.sigmoid(-decoded[..., -1])
        target_values = value_scale * objective.run("critic", state["target"], features)[..., 0]
        returns = lambda_returns(rewards, discounts, target_values[1:])
        targets = stop_gradient(returns)
        step_weights = stop_gradient(jnp.cumprod(jnp.concatenate([alive[None], discounts[:-1]]), axis=0))
        values = objective.run("critic", trained["critic"], stop_gradient(features[:-1]))[..., 0]

        # A continuous action's gradient passes through the model. A discrete one needs REINFORCE.
        if is_continuous:
            gain = returns
        else:
            log_probs = distribution.log_prob(jnp, outputs, log_std, choices, None)
            gain = stop_gradient(targets - value_scale * values) * log_probs
        entropy = distribution.entropy(jnp, outputs, log_std, None)
        gain = gain / jnp.maximum(targets.std(), 1.0) + settings.entropy_weight * entropy
        critic_loss = (values - targets / value_scale) ** 2 / 2
        return jnp.mean(step_weights * (critic_loss - gain))

    rates = {"actor": settings.actor_learning_rate, "critic": settings.critic_learning_rate}
    value, gradients = jax.value_and_grad(loss)({name: state[name] for name in rates})
    state = adam_step(state, gradients, rates)
    target = state["target"] + _TARGET_RATE * (state["critic"] - state["target"])
    return state | {"target": target}, value


def _predictions(
    objective: DreamerObjective, members: jax.Array, features: jax.Array, actions: jax.Array
) -> jax.Array:
    """Each member's prediction of the next latent."""
    return objective.run("ensemble", members, jnp.concatenate([features, actions], axis=-1))


def disagreement(
    objective: DreamerObjective, members: jax.Array, features: jax.Array, actions: jax.Array
) -> jax.Array:
    variances = _predictions(objective, members, features, actions).var(axis=0)
    return jnp.sqrt(variances + 1e-12).mean(axis=-1)


def _update(
    objective: DreamerObjective, units: Units, groups: Arrays, batch: Arrays
) -> tuple[Arrays, Arrays]:
    seen = {name: rows.swapaxes(0, 1) for name, rows in batch.items() if not name.startswith("dream")}
    weights = {name: groups["model"][name] for name in MODEL_PARTS}
    rate = objective.settings.learning_rate
    loss_and_gradient = jax.value_and_grad(_model_loss, has_aux=True)
    (loss, beliefs), gradients = loss_and_gradient(weights, objective, units, seen)
    metrics = {"model_loss": loss, "grad_norm": global_norm(gradients, MODEL_PARTS)}
    updated = {"model": stepped(groups["model"], gradients, rate)}

    def at_dream_starts(rows: jax.Array) -> jax.Array:
        return rows.reshape(-1, *rows.shape[2:])[batch["dream_starts"]]

    starts = jax.tree.map(at_dream_starts, beliefs)
    alive = at_dream_starts(1 - seen["ended"])

    def ensemble_loss(trained: Arrays) -> jax.Array:
        predictions = _predictions(
            objective, trained["members"], beliefs.features(jnp)[:-1], seen["actions"][1:]
        )
        return jnp.mean((1 - seen["first"][1:, :, None]) * (predictions - beliefs.latent[1:]) ** 2)

    def curious(rewards: jax.Array, features: jax.Array, actions: jax.Array) -> jax.Array:
        novelty = disagreement(objective, groups["ensemble"]["members"], features, actions)
        return _EXPLORER_SHARE * (rewards + novelty)

    aims: dict[str, Callable[..., jax.Array]] = {"task": lambda rewards, *_: rewards, "explore": curious}
    for purpose in reversed(objective.purposes):  # so that the loss kept is the task's
        updated[purpose], metrics["actor_critic_loss"] = _actor_critic_step(
            objective, units, weights, groups[purpose], starts, alive, batch, aims[purpose]
        )
    if "ensemble" in groups:
        updated["ensemble"], _ = descend(groups["ensemble"], ensemble_loss, rate, "members")
    return updated, metrics


@compiled("objective")
def run_updates(
    objective: DreamerObjective, units: Units, groups: Arrays, batches: Arrays, count: jax.Array
) -> Any:
    return update_loop(partial(_update, objective, units), groups, batches, count, DREAMER_METRICS)
