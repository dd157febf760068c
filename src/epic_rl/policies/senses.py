"""What a network takes in: the observation, the episode's history, and the task's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from epic_rl.errors import InputError
from epic_rl.policies.gru import Recall
from epic_rl.policies.heads import Array, Head


class Sums(NamedTuple):
    """For the running correlations. Signals are [reward, observation, action]."""

    steps: Array
    action: Array
    means: Array
    squares: Array
    products: Array  # of each signal with the reward


class GruState(NamedTuple):
    steps: Array
    action: Array
    state: Array


Memory = Sums | GruState  # all zero at an episode's start


@dataclass(frozen=True)
class Senses:
    observed: int  # how many leading entries of the flattened observation are used
    head: Head
    history: bool
    task_inputs: tuple[str, ...]
    units: int = 0  # of the GRU that takes the place of the correlations; its state comes last

    @property
    def size(self) -> int:
        return self.observed + self._signals + len(self.task_inputs) + self.units

    @property
    def _signals(self) -> int:
        return 1 + (0 if self.units else self.observed) + self.head.outputs if self.history else 0

    def scaled(self, continuous: np.ndarray) -> np.ndarray:
        """Which inputs the normaliser scales, given which entries of the observation are continuous."""
        added = np.arange(self.observed, self.size) < self.size - self.units
        return np.concatenate([continuous[: self.observed], added])

    def task_values(self, task: Mapping[str, Any]) -> np.ndarray:
        for name in self.task_inputs:
            value = task.get(name)
            if not (isinstance(value, int | float | np.number) and np.isfinite(value)):
                raise InputError(
                    f"The policy sees the task's {name!r}, which must be a number, not {value!r}."
                )
        return np.array([task[name] for name in self.task_inputs], np.float32)

    def begin(self, xp: Any, *batch: int) -> Memory:
        kind, own = (GruState, [self.units]) if self.units else (Sums, [self._signals] * 3)
        return kind._make(xp.zeros((*batch, width), np.float32) for width in (1, self.head.outputs, *own))

    def sense(
        self, xp: Any, memory: Memory, observation: Array, reward: Array, task: Array, recall: Recall | None
    ) -> tuple[Array, Memory]:
        """The inputs for an observation. `reward` came with it, and is ignored at an episode's start."""
        observed, known = observation[..., : self.observed], [task] if self.task_inputs else []
        if not self.history:
            return (xp.concatenate([observed, task], axis=-1) if known else observed), memory
        observed, stepped = xp.asarray(observed, np.float32), xp.minimum(memory.steps, 1)
        reward = stepped * xp.asarray(reward, np.float32)[..., None]
        if isinstance(memory, GruState):
            assert recall
            sensed = xp.concatenate([observed, reward, memory.action, *known], axis=-1)
            memory = memory._replace(state=recall(sensed, memory.state))
            return xp.concatenate([sensed, memory.state], axis=-1), memory
        signals = xp.concatenate([reward, observed, memory.action], axis=-1)
        before = stepped * (signals - memory.means)
        means = memory.means + before / xp.maximum(memory.steps, 1)
        after = signals - means
        squares, products = memory.squares + before * after, memory.products + before * after[..., :1]
        correlations = products[..., 1:] / xp.sqrt(xp.abs(squares[..., 1:] * squares[..., :1]) + 1e-12)
        memory = memory._replace(means=means, squares=squares, products=products)
        return xp.concatenate([observed, reward, correlations, *known], axis=-1), memory

    def acted(self, xp: Any, memory: Memory, choice: Array) -> Memory:
        if not self.history:
            return memory
        return memory._replace(steps=memory.steps + 1, action=self.head.code(xp, choice))
