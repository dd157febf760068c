"""Soft actor-critic on one task, with the world policy's own network as the actor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.errors import InputError
from epic_rl.methods.base import AdaptSettings, Learner, Metrics, Setup, State, UpdateContext
from epic_rl.nn.distributions import Array, Categorical
from epic_rl.nn.network import MLP, Network, require_weights_fit
from epic_rl.nn.normaliser import Moments, Normaliser
from epic_rl.policies.actions import BoxActions
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.policies.model import PolicyModel, network_of
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rl.episode_replay import require_memory_for
from epic_rl.rl.losses import squared_error, squashed_log_prob
from epic_rl.rl.optimisers import Arrays, adam_step, global_norm, in_calls, update_loop, with_adam
from epic_rl.rl.replay import Replay
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.seeding import Use

Link = Callable[[Array], jax.Array]  # from a critic's output to its value

CRITICS = ("critic1", "critic2")
_UPDATES_PER_CALL = 50
_TEMPERATURE_RATE = 1e-3
_DISCRETE_ENTROPY_SHARE = 0.2  # of a uniform choice's entropy


class _UpdateInputs(NamedTuple):
    normaliser: Normaliser
    start: np.ndarray  # the weights that the actor is pulled toward
    pull: float
    reward_scale: float
    # A critic predicts value_offset + value_scale × its output, so it starts near the truth.
    value_offset: float
    value_scale: float
    target_entropy: float
    target_rate: float
    rates: dict[str, float]


class SacObjective(NamedTuple):
    """What the compiled update is specialised to."""

    network: Network
    critic: MLP
    squashed: tuple[bool, ...]  # for each continuous action; empty for discrete ones

    def q_value(self, critic: Array, inputs: Array, actions: Array, link: Link = jnp.asarray) -> jax.Array:
        """Discrete `actions` are a weight for each option, and a critic has a value for each."""
        if not self.squashed:
            return jnp.sum(
                actions * link(self.critic.apply(jnp, self.critic.unpack(critic), inputs)), axis=-1
            )
        bounded = jnp.where(np.array(self.squashed), jnp.tanh(actions), actions)
        both = jnp.concatenate([inputs, bounded], axis=-1)
        return link(self.critic.apply(jnp, self.critic.unpack(critic), both)[:, 0])

    def taken(self, actions: Array) -> Array:
        return actions if self.squashed else self.network.distribution.code(jnp, actions)

    def critic_loss(self, params: Arrays, inputs: Array, actions: Array, targets: Array) -> Array:
        taken = self.taken(actions)
        return sum(squared_error(self.q_value(params[name], inputs, taken), targets) for name in CRITICS)

    def soft_value(
        self,
        dist_params: Any,
        critics: Sequence[Array],
        inputs: Array,
        masks: Array,
        noise: Array,
        link: Link = jnp.asarray,
    ) -> tuple[jax.Array, jax.Array]:
        """The smaller critic's value of the actor's action, and the actor's entropy."""
        distribution, (outputs, log_std) = self.network.distribution, dist_params
        if isinstance(distribution, Categorical):
            actions = distribution.probabilities(jnp, outputs, masks)
            entropy = distribution.entropy(jnp, outputs, log_std, masks)
        else:
            actions = outputs + jnp.exp(log_std) * noise
            entropy = -squashed_log_prob(jnp, actions, log_std, noise, np.array(self.squashed))
        values = (self.q_value(critic, inputs, actions, link) for critic in critics)
        return reduce(jnp.minimum, values), entropy

    def loss(
        self, params: Arrays, state: Arrays, batch: Arrays, now: _UpdateInputs
    ) -> tuple[jax.Array, Arrays]:
        """The critics', the actor's and the temperature's together. `state` has no gradient."""
        network, temperature = self.network, jnp.exp(state["log_temperature"])
        inputs, later = (now.normaliser.apply(jnp, batch[name]) for name in ("inputs", "next_inputs"))
        slow, frozen = ([state[name + ending] for name in CRITICS] for ending in ("_target", ""))
        next_params = network.dist_params(jnp, state["actor"], later)
        value, entropy = self.soft_value(next_params, slow, later, batch["next_masks"], batch["next_noise"])
        value = now.value_offset + now.value_scale * value
        targets = batch["rewards"] / now.reward_scale + batch["discounts"] * (value + temperature * entropy)
        targets = (targets - now.value_offset) / now.value_scale
        critic_loss = self.critic_loss(params, inputs, batch["actions"], targets)

        own, start = (network.dist_params(jnp, weights, inputs) for weights in (params["actor"], now.start))
        value, entropy = self.soft_value(own, frozen, inputs, batch["masks"], batch["noise"])
        value = now.value_offset + now.value_scale * value
        actor_loss = now.pull * drift(own, start) - jnp.mean(value + temperature * entropy)
        surplus = jax.lax.stop_gradient(jnp.mean(entropy) - now.target_entropy)
        found = (critic_loss, actor_loss, jnp.mean(entropy), temperature, jnp.mean(value) * now.reward_scale)
        return critic_loss + actor_loss + params["log_temperature"] * surplus, dict(
            zip(Sac.metrics, found, strict=False)
        )


def drift(own: tuple[Array, Array], anchor: tuple[Array, Array]) -> jax.Array:
    """How far one action distribution's parameters are from another's."""
    return squared_error(own[0], anchor[0]) + jnp.sum((own[1] - anchor[1]) ** 2) / own[0].shape[-1]


def sac_objective(
    model: PolicyModel, inputs: int, hidden: Sequence[int], rms_norm: bool = False
) -> SacObjective:
    squashed = tuple(model.codec.squashed.tolist()) if isinstance(model.codec, BoxActions) else ()
    outputs = 1 if squashed else model.distribution.outputs
    critic = MLP((inputs + len(squashed), *hidden, outputs), relu=True, rms_norm=rms_norm)
    require_weights_fit(critic.size, "critic_hidden")
    return SacObjective(network_of(model), critic, squashed)


def settled(state: Arrays, target_rate: Array, critics: Sequence[str] = CRITICS) -> Arrays:
    """After a step: the target networks follow the critics."""
    moved = {
        f"{n}_target": state[f"{n}_target"] + target_rate * (state[n] - state[f"{n}_target"]) for n in critics
    }
    # The temperature would grow without end where masks put the entropy target out of reach.
    return state | moved | {"log_temperature": jnp.minimum(state["log_temperature"], 2.0)}


@compiled("objective")
def _run_updates(
    objective: SacObjective, now: _UpdateInputs, state: Arrays, batches: Arrays, count: Array
) -> Any:
    def update(state: Arrays, batch: Arrays) -> tuple[Arrays, Arrays]:
        params = {name: state[name] for name in now.rates}
        gradients, metrics = jax.grad(objective.loss, has_aux=True)(params, state, batch, now)
        state = settled(adam_step(state, gradients, now.rates), now.target_rate)
        return state, metrics | {"grad_norm": global_norm(gradients, ["actor"])}

    return update_loop(update, state, batches, count, Sac.metrics)


def require_can_adapt(model: PolicyModel, settings: AdaptSettings) -> None:
    numbers = 2 * model.input_size + model.distribution.width + model.distribution.outputs + 2
    if settings.method == "sac":
        require_memory_for(settings.steps, 4 * numbers, "adapt.steps, or adapt by fine-tuning")
    elif isinstance(model, BeliefPolicy):
        raise InputError("A policy that infers its task adapts by SAC, and not by fine-tuning. Use sac.")


class Sac(Learner):
    """It lives for one block, and checkpoints fall between blocks, so only its actor is stored."""

    metrics = ("critic_loss", "actor_loss", "entropy", "temperature", "q_value", "grad_norm")
    step_setting = "adapt.learning_rate"

    def __init__(self, setup: Setup) -> None:
        super().__init__(replace(setup, settings=setup.adapt))
        model, settings = self.model, self.settings
        self.objective = sac_objective(model, model.input_size, settings.critic_hidden)
        rng = setup.seeds.rng(Use.INITIAL, episode=1)
        critics = {name: self.objective.critic.initial(rng, output_gain=0.1) for name in CRITICS}
        log_temperature = np.array(math.log(settings.temperature), np.float32)
        self.state = with_adam(
            critics | {"actor": setup.posterior.weights.mean, "log_temperature": log_temperature}
        )
        self.state |= {f"{name}_target": weights for name, weights in critics.items()}
        self.state["moments"] = setup.posterior.moments.to_array()
        self._replay = Replay(settings.steps, settings.discount, settings.return_steps)
        self._rng, self._updates = setup.seeds.rng(Use.UPDATE), 0
        self.scales: dict[str, float] = {}

    @property
    def posterior(self) -> WeightPosterior:
        moments = Moments.from_array(self.state["moments"])
        return replace(self.setup.posterior.collapsed(self.state["actor"]), moments=moments)

    def update(self, batch: Trajectory, context: UpdateContext) -> Metrics:
        settings, start, remaining = self.settings, self.setup.posterior, 1 - context.progress
        # An untrained critic would ruin a good actor, so at first only the critics learn.
        warm = context.progress >= settings.warm_share
        if start.moments.count == 0 and not (warm and self.scales):
            moments = self.posterior.moments.including(batch.inputs[:, :-1][batch.played])
            self.state = self.state | {"moments": moments.to_array()}
        self.scales = self.scales or self._first_scales(batch)
        self._replay.add(batch, 0 if self.objective.squashed else self.model.distribution.outputs)
        rates = dict.fromkeys(CRITICS, settings.critic_learning_rate)
        rates |= {
            "actor": warm * settings.learning_rate * remaining,
            "log_temperature": warm * _TEMPERATURE_RATE,
        }
        now = _UpdateInputs(
            normaliser=self.posterior.normaliser,
            start=start.weights.mean,
            pull=settings.pull * remaining,
            target_rate=settings.target_rate,
            rates=rates,
            **self.scales,
        )

        def call(state: Arrays, count: int) -> Any:
            shape = (_UPDATES_PER_CALL, settings.minibatch)
            noise = self._rng.standard_normal((2, *shape, len(self.objective.squashed)), np.float32)
            batches = self._replay.sample(self._rng, *shape) | {"noise": noise[0], "next_noise": noise[1]}
            return _run_updates(self.objective, now, state, batches, count)

        due = math.ceil(settings.updates_per_step * self._replay.size)
        trained = {name: value for name, value in self.state.items() if name != "moments"}
        trained, metrics = in_calls(call, trained, due - self._updates, _UPDATES_PER_CALL)
        self.commit(trained, batch)
        self._updates = due
        return metrics

    def _first_scales(self, batch: Trajectory) -> dict[str, float]:
        """Units taken from the first episodes, so that the settings suit any size of reward."""
        rewards, discount = batch.rewards[batch.played], self.settings.discount
        reward_scale = float(np.sqrt(np.mean(rewards**2))) or 1.0
        lookahead = 1 / (1 - discount + batch.terminated.sum() / len(rewards))
        return {
            "reward_scale": reward_scale,
            "value_offset": float(rewards.mean() / reward_scale * lookahead),
            "value_scale": 1 / math.sqrt(1 - discount),
            "target_entropy": self._target_entropy(batch),
        }

    def _target_entropy(self, batch: Trajectory) -> float:
        """SAC's usual target, or the start's entropy if lower, so that a hand-over adds no noise."""
        posterior, played, distribution = self.posterior, batch.played, self.model.distribution
        inputs, actions = posterior.normaliser.apply(np, batch.inputs[:, :-1][played]), batch.actions[played]
        outputs, log_std = self.objective.network.dist_params(np, posterior.weights.mean, inputs)
        if isinstance(distribution, Categorical):
            masks = batch.masks[played] if batch.masks.size else None
            uniform, own = (
                distribution.entropy(np, logits, None, masks).mean() for logits in (0 * outputs, outputs)
            )
            return float(min(_DISCRETE_ENTROPY_SHARE * uniform, own))
        noise = (actions - outputs) * np.exp(-log_std)
        log_probs = squashed_log_prob(np, actions, log_std, noise, np.array(self.objective.squashed))
        return float(min(-distribution.width, -log_probs.mean()))

    def checkpoint(self) -> State:
        return {name: self.state[name] for name in ("actor", "moments")}
