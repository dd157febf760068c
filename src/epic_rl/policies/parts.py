"""What the model-based controllers share: named parts of one weight vector, and units."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from epic_rl.policies.heads import Array, CategoricalHead, Head


def split(weights: Array, sizes: Mapping[str, int]) -> dict[str, Array]:
    ends = accumulate(sizes.values())
    return {name: weights[end - size : end] for (name, size), end in zip(sizes.items(), ends, strict=True)}


def joined(parts: Mapping[str, Array], sizes: Mapping[str, int]) -> np.ndarray:
    return np.concatenate([np.ravel(parts[name]) for name in sizes], dtype=np.float32)


def action_code(xp: Any, head: Head, choice: Array) -> Array:
    """An action as a model takes it: one-hot, or within the bounds of ±1."""
    return head.code(xp, choice) if isinstance(head, CategoricalHead) else xp.clip(choice, -1.0, 1.0)


def random_choice(head: Head, noise: Array, mask: Array) -> np.ndarray:
    return head.choose(np, np.zeros((1, head.outputs), np.float32), 0.0, noise, mask)[0]


def rng_from(noise: Array) -> np.random.Generator:
    """A controller's own randomness follows from its episode's, so that the episode can be repeated."""
    return np.random.default_rng(np.frombuffer(np.float32(noise).tobytes(), np.uint32))


class Units(NamedTuple):
    """Of the inputs, and of a step's outcome: the change of each input, and then the reward."""

    shift: Array
    spread: Array
    outcome_shift: Array
    outcome_spread: Array

    @staticmethod
    def sizes(inputs: int) -> dict[str, int]:
        return dict(zip(Units._fields, (inputs, inputs, inputs + 1, inputs + 1), strict=True))

    @classmethod
    def of(cls, parts: Mapping[str, Array]) -> "Units":
        return cls(*(parts[name] for name in cls._fields))

    @classmethod
    def fitted(cls, inputs: np.ndarray, outcomes: np.ndarray) -> "Units":
        def spread(rows: np.ndarray) -> np.ndarray:
            deviation = rows.std(axis=0, dtype=np.float64)
            return np.where(deviation > 1e-6, deviation, 1.0).astype(np.float32)

        return cls(inputs.mean(axis=0), spread(inputs), outcomes.mean(axis=0), spread(outcomes))

    def scaled(self, xp: Any, inputs: Array) -> Array:
        """Squashed and not clipped: a trained agent goes far beyond the random play that set the units."""
        standard = (inputs - self.shift) / self.spread
        return standard / xp.sqrt(1 + xp.abs(standard) / 2)
