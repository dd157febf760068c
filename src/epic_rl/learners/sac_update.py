"""Soft actor-critic's losses, and a compiled run of its updates."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.learners import posterior
from epic_rl.policies.heads import Array, CategoricalHead
from epic_rl.policies.network import Layers, Network, Perceptron
from epic_rl.policies.normaliser import Normaliser

CRITICS = ("critic1", "critic2")


class Design(NamedTuple):
    """What the compiled update is specialised to."""

    network: Network
    critic: Perceptron
    squashed: tuple[bool, ...]  # for each continuous action; empty for discrete ones


class Situation(NamedTuple):
    """What holds still during a run of updates."""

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


def squash(xp: Any, choices: Array, log_std: Array, noise: Array, squashed: Array) -> tuple[Array, Array]:
    """Actions in [-1, 1], and their log-density there.

    The bounds' width would only add a constant, so leaving it out gives every environment
    the same entropy target. This form of log(1 − tanh²) stays finite when tanh saturates.
    """
    gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
    stretch = 2 * (math.log(2) - choices - xp.logaddexp(-2 * choices, 0.0))
    return _unit(xp, choices, squashed), xp.sum(gaussian - xp.where(squashed, stretch, 0.0), axis=-1)


def _unit(xp: Any, choices: Array, squashed: Array) -> Array:
    return xp.where(squashed, xp.tanh(choices), choices)


def _soft_value(
    design: Design,
    now: Situation,
    actor: Array,
    critics: list[Layers],
    inputs: Array,
    masks: Array,
    noise: Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The smaller critic's value of the actor's action, the actor's entropy, and its outputs."""
    network = design.network
    layers, log_std = network.unpack(actor)
    outputs = network.body.apply(jnp, layers, inputs)
    if isinstance(network.head, CategoricalHead):
        # With several choices at once, a critic is the sum of one value for each.
        probabilities = network.head.probabilities(jnp, outputs, masks)
        values = [
            jnp.sum(probabilities * design.critic.apply(jnp, critic, inputs), axis=-1) for critic in critics
        ]
        entropy = network.head.entropy(jnp, outputs, log_std, masks)
    else:
        actions, log_prob = squash(
            jnp, outputs + jnp.exp(log_std) * noise, log_std, noise, np.array(design.squashed)
        )
        joined = jnp.concatenate([inputs, actions], axis=-1)
        values, entropy = [design.critic.apply(jnp, critic, joined)[:, 0] for critic in critics], -log_prob
    return now.value_offset + now.value_scale * jnp.minimum(*values), entropy, outputs


def _taken_value(design: Design, critic: Layers, inputs: Array, choices: Array) -> jax.Array:
    head = design.network.head
    if isinstance(head, CategoricalHead):
        return jnp.sum(head.code(jnp, choices) * design.critic.apply(jnp, critic, inputs), axis=-1)
    joined = jnp.concatenate([inputs, _unit(jnp, choices, np.array(design.squashed))], axis=-1)
    return jnp.asarray(design.critic.apply(jnp, critic, joined)[:, 0])


def _update(
    design: Design, now: Situation, state: dict[str, Array], batch: dict[str, Array]
) -> dict[str, Array]:
    network, unpack = design.network, design.critic.unpack
    inputs, next_inputs = (now.normaliser.apply(jnp, batch[name]) for name in ("inputs", "next_inputs"))
    temperature = jnp.exp(state["log_temperature"])
    slow = [unpack(state[f"{name}_target"]) for name in CRITICS]
    value, entropy, _ = _soft_value(
        design, now, state["actor"], slow, next_inputs, batch["next_masks"], batch["next_noise"]
    )
    wanted = batch["rewards"] / now.reward_scale + batch["discounts"] * (value + temperature * entropy)
    wanted = (wanted - now.value_offset) / now.value_scale
    judges = [unpack(state[name]) for name in CRITICS]
    start_layers, start_log_std = network.unpack(now.start)
    start_outputs = network.body.apply(jnp, start_layers, inputs)

    def loss(trained: dict[str, Array]) -> jax.Array:
        taken = (_taken_value(design, unpack(trained[name]), inputs, batch["choices"]) for name in CRITICS)
        critic_loss = sum(jnp.mean((predicted - wanted) ** 2) for predicted in taken)
        value, entropy, outputs = _soft_value(
            design, now, trained["actor"], judges, inputs, batch["masks"], batch["noise"]
        )
        widened = jnp.sum((network.unpack(trained["actor"])[1] - start_log_std) ** 2) / outputs.shape[-1]
        drift = jnp.mean((outputs - start_outputs) ** 2) + widened
        actor_loss = now.pull * drift - jnp.mean(value + temperature * entropy)
        surplus = jax.lax.stop_gradient(jnp.mean(entropy) - now.target_entropy)
        return critic_loss + actor_loss + trained["log_temperature"] * surplus

    state = posterior.adam_step(state, jax.grad(loss)({name: state[name] for name in now.rates}), now.rates)
    for name in CRITICS:
        state[f"{name}_target"] += now.target_rate * (state[name] - state[f"{name}_target"])
    # The temperature would grow without end where masks put the entropy target out of reach.
    state["log_temperature"] = jnp.minimum(state["log_temperature"], 2.0)
    return state


@compiled("design")
def run_updates(
    design: Design, now: Situation, state: dict[str, Array], batches: dict[str, Array], count: Array
) -> Any:
    """Update on the first `count` minibatches."""

    def step(index: jax.Array, state: dict[str, Array]) -> dict[str, Array]:
        return _update(design, now, state, {name: column[index] for name, column in batches.items()})

    return jax.lax.fori_loop(0, count, step, state)
