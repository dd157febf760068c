"""What a network takes in: the observation, the episode's history, and the task's parameters.

The history is a fixed statistic with no weights, so a policy stays one weight vector.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from epic_rl.errors import InputError
from epic_rl.policies.heads import Array, Head


class Memory(NamedTuple):
    """Running sums, all zero at an episode's start. Signals are [reward, observation, action]."""

    steps: Array
    action: Array
    means: Array
    squares: Array
    products: Array  # of each signal with the reward


@dataclass(frozen=True)
class Senses:
    observed: int  # how many leading entries of the flattened observation are used
    head: Head
    history: bool
    task_inputs: tuple[str, ...]

    @property
    def size(self) -> int:
        return self.observed + self._signals + len(self.task_inputs)

    @property
    def _signals(self) -> int:
        return 1 + self.observed + self.head.outputs if self.history else 0

    def scaled(self, continuous: np.ndarray) -> np.ndarray:
        """Which inputs the normaliser scales, given which entries of the observation are continuous."""
        return np.concatenate([continuous[: self.observed], np.ones(self.size - self.observed, bool)])

    def task_values(self, task: Mapping[str, Any]) -> np.ndarray:
        for name in self.task_inputs:
            value = task.get(name)
            if not (isinstance(value, int | float | np.number) and np.isfinite(value)):
                raise InputError(
                    f"The policy sees the task's {name!r}, which must be a number, not {value!r}."
                )
        return np.array([task[name] for name in self.task_inputs], np.float32)

    def begin(self, xp: Any, *batch: int) -> Memory:
        widths = (1, self.head.outputs, self._signals, self._signals, self._signals)
        return Memory(*(xp.zeros((*batch, width), np.float32) for width in widths))

    def sense(
        self, xp: Any, memory: Memory, observation: Array, reward: Array, task: Array
    ) -> tuple[Array, Memory]:
        """The inputs for an observation. `reward` came with it, and is ignored at an episode's start."""
        parts = [observation[..., : self.observed]]
        if self.history:
            stepped = xp.minimum(memory.steps, 1)
            reward = stepped * xp.asarray(reward, np.float32)[..., None]
            signals = xp.concatenate([reward, xp.asarray(parts[0], np.float32), memory.action], axis=-1)
            before = stepped * (signals - memory.means)
            means = memory.means + before / xp.maximum(memory.steps, 1)
            after = signals - means
            squares, products = memory.squares + before * after, memory.products + before * after[..., :1]
            memory = memory._replace(means=means, squares=squares, products=products)
            correlations = products[..., 1:] / xp.sqrt(xp.abs(squares[..., 1:] * squares[..., :1]) + 1e-12)
            parts += [reward, correlations]
        if self.task_inputs:
            parts.append(task)
        return (xp.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]), memory

    def acted(self, xp: Any, memory: Memory, choice: Array) -> Memory:
        if not self.history:
            return memory
        return memory._replace(steps=memory.steps + 1, action=self.head.code(xp, choice))
