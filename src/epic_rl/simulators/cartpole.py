"""Whole CartPole episodes, policy included, as one compiled scan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.policies.network import Network
from epic_rl.policies.normaliser import Normaliser
from epic_rl.policies.senses import Senses
from epic_rl.simulators.episodes import Actors, Episodes
from epic_rl.tasks import cartpole
from epic_rl.tasks.parameters import CARTPOLE
from epic_rl.tasks.task import Trial

# Episodes in one call. A fixed number compiles once, and makes an episode's bits
# independent of how many others are played with it.
_LANES = 50


@compiled("network", "senses", "reward")
def _rollout(
    network: Network,
    senses: Senses,
    reward: str,
    normaliser: Normaliser,
    weights: jax.Array,
    starts: jax.Array,
    noise: jax.Array,
    tasks: jax.Array,
    task_values: jax.Array,
) -> Any:
    unpacked, recall = network.unpack(weights), network.recall(jnp, weights, normaliser)
    task = dict(zip(CARTPOLE, tasks.T, strict=True))

    def step(carry: Any, step_noise: jax.Array) -> Any:
        state, alive, inputs, memory = carry
        choice = network.choose(
            jnp, unpacked, normaliser.apply(jnp, inputs)[:, None], step_noise[:, None], None
        )[:, 0]
        state = jnp.where(alive[:, None], cartpole.advance(jnp, state, choice[:, 0] == 1, task), state)
        paid, ended = cartpole.outcome(jnp, state, task, reward)
        memory = senses.acted(jnp, memory, choice)
        inputs, memory = senses.sense(jnp, memory, state, paid, task_values, recall)
        return (state, alive & ~ended, inputs, memory), (inputs, choice, paid, alive)

    blank = senses.begin(jnp, _LANES)
    first, memory = senses.sense(jnp, blank, starts, jnp.zeros(_LANES), task_values, recall)
    carry = (starts, jnp.ones(_LANES, bool), first, memory)
    (_, survived, _, _), steps = jax.lax.scan(step, carry, noise.swapaxes(0, 1))
    later, choices, rewards, alive = (column.swapaxes(0, 1) for column in steps)
    return jnp.concatenate([first[:, None], later], axis=1), choices, rewards, alive.sum(axis=1), ~survived


class CartPoleSimulator:
    def __init__(self, horizon: int, reward: str) -> None:
        self.horizon, self._reward = horizon, reward

    def play(self, trials: Sequence[Trial], actors: Actors) -> Episodes:
        # JAX plays one group on its own thread while the next group's randomness is drawn.
        groups = (slice(first, first + _LANES) for first in range(0, len(trials), _LANES))
        calls = [self._begin(trials[group], actors, actors.weights[group]) for group in groups]
        inputs, choices, rewards, lengths, terminated = (
            np.concatenate(column)[: len(trials)] for column in zip(*calls, strict=True)
        )
        episodes = replace(
            Episodes.blank(len(trials), self.horizon, actors.blueprint),
            inputs=inputs,
            choices=choices.astype(np.float32),
            rewards=rewards.astype(np.float64),
            lengths=lengths,
            terminated=terminated,
        )
        episodes.faults[~np.isfinite(inputs[:, -1]).all(axis=1)] = (
            "the environment reached a state that is not finite"
        )
        return episodes

    def _begin(self, trials: Sequence[Trial], actors: Actors, weights: np.ndarray) -> Any:
        seeds, noises = zip(*(actors.randomness(trial, self.horizon) for trial in trials), strict=True)
        starts = [cartpole.start(seed) for seed in seeds]
        tasks = [
            [trial.task.parameters.get(name, known.nominal) for name, known in CARTPOLE.items()]
            for trial in trials
        ]
        lanes = np.minimum(np.arange(_LANES), len(trials) - 1)
        columns = (weights, starts, noises, tasks, actors.task_values(trials))
        shared = (actors.blueprint.network, actors.blueprint.senses, self._reward, actors.normaliser)
        return _rollout(*shared, *(np.asarray(rows, np.float32)[lanes] for rows in columns))
