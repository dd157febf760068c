"""What the model-based baselines share: random play at first, replay, and a count of updates."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.learners import posterior
from epic_rl.learners.baselines.reservoir import admitted, appended, rows_of, transitions
from epic_rl.learners.baselines.sequential import Sequential
from epic_rl.learners.protocol import Experience, Setup, State, part_of, prefixed
from epic_rl.policies.parts import Units, split
from epic_rl.simulators.episodes import Episodes

UPDATES_PER_CALL = 20


class ModelBased(Sequential):
    def __init__(self, setup: Setup, sizes: Mapping[str, int]) -> None:
        super().__init__(setup)
        self._first_parts = split(setup.world.weights.mean, sizes)
        self._own = self._rows(Episodes.blank(1, 1, self._blueprint))
        most = limits.MODEL_REPLAY_BYTES // (8 + sum(4 * math.prod(c.shape[1:]) for c in self._own.values()))
        if setup.settings.replay_steps > most:
            raise InputError(f"learner.replay_steps is too large: {most:,} steps fit the limit.")
        self._state |= {name: self._first_parts[name] for name in (*Units._fields, "ready")}
        self._state |= prefixed("replay", self._own | {"tickets": np.empty(0)})
        self._state |= {"bar": np.array(1.0), "steps": np.array(0), "updates": np.array(0)}

    def _rows(self, episodes: Episodes) -> State:
        return rows_of(episodes, self._blueprint.network.head)

    def _train(self, replay: State, count: int, rng: np.random.Generator) -> State:
        """Make `count` updates. `self._own` holds the current task's rows."""
        raise NotImplementedError

    def _begin(self, rng: np.random.Generator) -> State:
        self._own = {name: column[:0] for name, column in self._own.items()}
        return {}

    def _learn(self, experience: Experience, rng: np.random.Generator) -> State:
        settings, state, rows = self._setup.settings, self._state, self._rows(experience.episodes)
        self._own = appended(self._own, rows)
        if (surplus := len(self._own["first"]) - settings.replay_steps) > 0:
            start = np.flatnonzero(self._own["first"][: surplus + 1])[-1]
            self._own = {name: column[start:] for name, column in self._own.items()}
        replay, bar = admitted(
            part_of("replay", state), float(state["bar"]), rows, settings.replay_steps, rng
        )
        steps = int(state["steps"] + experience.episodes.lengths.sum())
        changed = prefixed("replay", replay) | {"bar": np.array(bar), "steps": np.array(steps)}
        if steps < settings.random_steps:
            return changed
        if not len(replay["first"]):
            replay = self._own  # no episode fits the reservoir
        if not state["ready"][0]:
            seen = transitions(replay, np.flatnonzero(replay["first"] == 0))
            units = Units.fitted(seen["inputs"], seen["outcomes"])
            self._state = state | units._asdict() | {"ready": np.ones(1, np.float32)}
        due = int(settings.updates_per_step * steps)
        return changed | self._train(replay, due - int(state["updates"]), rng) | {"updates": np.array(due)}


def in_calls(state: Any, count: int, call: Callable[[Any, int], Any]) -> Any:
    """`count` updates, in compiled calls of a fixed size."""
    for done in range(0, count, UPDATES_PER_CALL):
        state = call(state, min(UPDATES_PER_CALL, count - done))
    return state


def through(batches: Any, count: jax.Array, state: Any, update: Callable[[Any, Any], Any]) -> Any:
    """One compiled call's updates, on the first `count` of the batches."""
    return jax.lax.fori_loop(
        0, count, lambda index, state: update(state, jax.tree.map(lambda rows: rows[index], batches)), state
    )


def trainable(parameters: State) -> State:
    return parameters | posterior.fresh_adam(parameters)


def stepped(
    state: dict[str, jax.Array], gradients: dict[str, jax.Array], rate: float
) -> dict[str, jax.Array]:
    """One step of Adam. A rare surprise has a huge gradient, so that is limited."""
    limited = optax.clip_by_global_norm(100.0).update(gradients, ())[0]
    return posterior.adam_step(state, limited, dict.fromkeys(gradients, rate))


def descend(state: dict[str, jax.Array], loss: Any, rate: float, *names: str) -> dict[str, jax.Array]:
    return stepped(state, jax.grad(loss)({name: state[name] for name in names}), rate)
