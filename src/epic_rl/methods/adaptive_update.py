"""The compiled update of `epic-adaptive`: SAC on a Gaussian over the weights, and the belief's own loss."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.methods.sac import CRITICS, SacObjective, drift, settled
from epic_rl.nn.distributions import Array, Categorical
from epic_rl.nn.network import MLP
from epic_rl.nn.normaliser import Normaliser
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.policies.posterior import Gaussian
from epic_rl.rl.losses import poisson_loss, positive, prior_penalty, std_of, weights_kl
from epic_rl.rl.optimisers import Arrays, adam_step, global_norm, update_loop

COST_CRITIC = "cost_critic"
CRITIC_STEPS = 2  # for each step of the actor and the encoder
METRICS = ("critic_loss", "actor_loss", "belief_loss", "entropy", "temperature", "q_value", "grad_norm")
_CODE_STD = 0.03  # a code counts as known only this well, which keeps the belief's precision finite
_LEAST_LOG_TEMPERATURE = -10.0  # with no floor it sinks while entropy is ample, and returns too late
_FACTOR_WEIGHT = 0.03
_KL_WEIGHT = 0.01  # of a learned code, against the decoder's error on standardised outcomes


class UpdateInputs(NamedTuple):
    normaliser: Normaliser
    rates: dict[str, float]
    target_rate: float
    reward_scale: float
    value_scale: float  # a critic's output times this is a value, in units of `reward_scale`
    exploration: float
    actor_weight: float
    encoder_weight: float
    penalties: Any  # the `Priors` of a life, or the `Anchor` of an adaptation
    multiplier: float = 0.0  # of the cost critic's value


class Priors(NamedTuple):
    evolving: Gaussian
    tasks: float
    weight: float
    snapshot: Gaussian
    kl_coef: float  # in units of `reward_scale` for each step


class Anchor(NamedTuple):
    weights: np.ndarray
    pull: float


def belief_nll(mean: Array, precision: Array, codes: Array) -> jax.Array:
    """The negative log-likelihood of the true codes, for each entry and up to a constant."""
    return (precision * ((mean - codes) ** 2 + _CODE_STD**2) - jnp.log(precision)) / 2


class AdaptiveObjective(NamedTuple):
    """What the compiled update is specialised to."""

    model: BeliefPolicy
    sac: SacObjective
    decoder: MLP | None  # if the tasks' codes are learned, and not given
    constrained: bool = False

    @property
    def critics(self) -> tuple[str, ...]:
        return (*CRITICS, COST_CRITIC) if self.constrained else CRITICS

    def _cost_value(
        self, critic: Array, dist_params: Any, inputs: Array, masks: Array, noise: Array
    ) -> jax.Array:
        return self.sac.soft_value(dist_params, [critic], inputs, masks, noise, positive)[0]

    def _inputs(self, now: UpdateInputs, batch: Arrays, when: str = "") -> tuple[Array, Array]:
        """The actor's, with the belief that it had then, and the critics', with the task's code."""
        model = self.model
        own = model.actor_inputs(jnp, now.normaliser, batch[f"{when}observations"], batch[f"{when}carries"])
        return own, jnp.concatenate([own[:, : model.encoder.size], batch["codes"]], axis=-1)

    def _dist_params(self, weights: Array, inputs: Array) -> tuple[Array, Array]:
        return self.model.network.dist_params(jnp, weights[: self.model.network.size], inputs)

    def critic_loss(
        self, params: Arrays, state: Arrays, batch: Arrays, now: UpdateInputs
    ) -> tuple[jax.Array, Arrays]:
        (own, later), slow = self._inputs(now, batch, "next_"), [state[f"{name}_target"] for name in CRITICS]
        dist_params = self._dist_params(state["mean"], own)
        value, entropy = self.sac.soft_value(
            dist_params, slow, later, batch["next_masks"], batch["next_noise"]
        )
        soft = now.value_scale * value + jnp.exp(state["log_temperature"]) * entropy
        targets = (batch["rewards"] / now.reward_scale + batch["discounts"] * soft) / now.value_scale
        inputs = self._inputs(now, batch)[1]
        losses = {"critic_loss": self.sac.critic_loss(params, inputs, batch["actions"], targets)}
        if self.constrained:
            target = state[f"{COST_CRITIC}_target"]
            value = self._cost_value(target, dist_params, later, batch["next_masks"], batch["next_noise"])
            targets = batch["costs"] / now.value_scale + batch["discounts"] * value
            values = self.sac.q_value(params[COST_CRITIC], inputs, self.sac.taken(batch["actions"]), positive)
            losses["cost_loss"] = poisson_loss(values, targets)
        return jnp.asarray(sum(losses.values())), losses

    def belief_loss(self, weights: Array, decoder: Array, batch: Arrays, now: UpdateInputs) -> jax.Array:
        """Of the belief after each step of a sequence, starting from the prior."""
        model, params = self.model, self.model.unpack(weights, now.normaliser)

        def coded(steps: Arrays) -> tuple[Array, Array]:
            transition = model.transition(
                jnp, steps["observations"], steps["rewards"], steps["next_observations"]
            )
            return transition, model.distribution.code(jnp, steps["actions"])

        factor = model.factor(jnp, params, *coded(batch["seen"]))
        mean, precision = model.belief(jnp, jnp.cumsum(model.evidence(jnp, *factor), axis=1))
        if self.decoder is None:
            # A wrong factor loses its precision, and with it all its gradient. Its own error lets it recover.
            own_error = _FACTOR_WEIGHT * (factor[0] - batch["codes"]) ** 2
            losses = jnp.sum(params.gate * (belief_nll(mean, precision, batch["codes"]) + own_error), axis=-1)
            return jnp.mean(losses, where=batch["valid"])
        # A code is good if it explains steps from elsewhere in the episode, which share only the task.
        (transition, actions), seen = coded(batch["others"]), model.encoder.size
        scaled, drawn = now.normaliser.apply(jnp, transition), mean + batch["noise"] * precision**-0.5
        inputs = jnp.concatenate([scaled[..., :seen], actions, drawn], axis=-1)
        errors = (self.decoder.apply(jnp, self.decoder.unpack(decoder), inputs) - scaled[..., seen:]) ** 2
        kl = jnp.sum(mean**2 + 1 / precision - 1 + jnp.log(precision), axis=-1) / 2
        return jnp.mean(
            errors[..., 0] + errors[..., 1:].mean(axis=-1) + _KL_WEIGHT * kl, where=batch["valid"]
        )

    def _target_entropy(self, now: UpdateInputs, outputs: Array, masks: Array) -> Array:
        """That of a standard deviation of `exploration`, or that share of a uniform choice's."""
        distribution = self.model.distribution
        if isinstance(distribution, Categorical):
            return now.exploration * jnp.mean(distribution.entropy(jnp, 0 * outputs, None, masks))
        return distribution.width * distribution.entropy(jnp, None, jnp.log(now.exploration)[None], None)

    def actor_loss(
        self, params: Arrays, state: Arrays, batch: Arrays, step: Arrays, now: UpdateInputs
    ) -> tuple[jax.Array, Arrays]:
        """The actor's, the encoder's and the temperature's together. `state` has no gradient."""
        mean, (own, known), given = params["mean"], self._inputs(now, batch), now.penalties
        if isinstance(given, Anchor):
            dist_params, belief_loss = self._dist_params(mean, own), jnp.zeros(())
            penalty = given.pull * drift(dist_params, self._dist_params(given.weights, own))
        else:
            std = std_of(jnp, mean, params["rho"], self.model.settings.noise)
            weights = mean + std * step["weight_noise"]
            dist_params, belief_loss = self._dist_params(weights, own), jnp.zeros(())
            if self.model.code:
                belief_loss = self.belief_loss(weights, params["decoder"], step["sequences"], now)
            penalty = given.weight * prior_penalty(mean, std, given.evolving, given.tasks)
            penalty += given.kl_coef * weights_kl(mean, std, given.snapshot)
        critics, temperature = [state[name] for name in CRITICS], jnp.exp(state["log_temperature"])
        value, entropy = map(
            jnp.mean, self.sac.soft_value(dist_params, critics, known, batch["masks"], batch["noise"])
        )
        actor_loss = -(now.value_scale * value + temperature * entropy)
        if self.constrained:
            costs = self._cost_value(state[COST_CRITIC], dist_params, known, batch["masks"], batch["noise"])
            actor_loss += now.multiplier * now.value_scale * jnp.mean(costs)
        surplus = jax.lax.stop_gradient(entropy - self._target_entropy(now, dist_params[0], batch["masks"]))
        loss = now.actor_weight * (actor_loss + params["log_temperature"] * surplus)
        found = {
            "actor_loss": actor_loss,
            "belief_loss": belief_loss,
            "entropy": entropy,
            "temperature": temperature,
        }
        q_value = value * now.value_scale * now.reward_scale
        return loss + now.encoder_weight * belief_loss + penalty, found | {"q_value": q_value}


@compiled("objective")
def run_updates(
    objective: AdaptiveObjective, now: UpdateInputs, state: Arrays, steps: Arrays, count: Array
) -> Any:
    def critic_step(state: Arrays, batch: Arrays) -> tuple[Arrays, Arrays]:
        params = {name: state[name] for name in objective.critics}
        gradients, losses = jax.grad(objective.critic_loss, has_aux=True)(params, state, batch, now)
        return settled(adam_step(state, gradients, now.rates), now.target_rate, objective.critics), losses

    def update(state: Arrays, step: Arrays) -> tuple[Arrays, Arrays]:
        state, losses = jax.lax.scan(critic_step, state, step["transitions"])
        batch = jax.tree.map(lambda column: column[0], step["transitions"])
        params = {name: state[name] for name in now.rates if name not in objective.critics}
        gradients, metrics = jax.grad(objective.actor_loss, has_aux=True)(params, state, batch, step, now)
        metrics |= jax.tree.map(jnp.mean, losses) | {"grad_norm": global_norm(gradients, ["mean"])}
        state = adam_step(state, gradients, now.rates)
        return state | {
            "log_temperature": jnp.maximum(state["log_temperature"], _LEAST_LOG_TEMPERATURE)
        }, metrics

    return update_loop(update, state, steps, count, METRICS + ("cost_loss",) * objective.constrained)
