"""Scaling of observations by their running mean and standard deviation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from epic_rl.nn.distributions import Array

_CLIP = 10.0


class Normaliser(NamedTuple):
    shift: Array
    scale: Array
    limit: Array

    def apply(self, xp: Any, values: Array) -> Array:
        return xp.minimum(xp.maximum((values - self.shift) * self.scale, -self.limit), self.limit)

    def leading(self, entries: int) -> "Normaliser":
        return Normaliser(*(part[:entries] for part in self))


@dataclass(frozen=True)
class Moments:
    count: float
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def empty(cls, size: int) -> "Moments":
        return cls(0.0, np.zeros(size), np.ones(size))

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Moments":
        return cls(float(array[0]), *np.split(array[1:], 2))

    def to_array(self) -> np.ndarray:
        return np.concatenate([[self.count], self.mean, self.variance])

    def including(self, rows: np.ndarray) -> "Moments":
        # Reducing along the contiguous axis is several times faster for narrow rows.
        columns = np.ascontiguousarray(rows.T, dtype=np.float64)
        count = self.count + len(rows)
        new = len(rows) / count
        gap = columns.mean(axis=1) - self.mean
        variance = (1 - new) * self.variance + new * columns.var(axis=1) + new * (1 - new) * gap**2
        return Moments(count, self.mean + new * gap, variance)

    def normaliser(self, scaled: np.ndarray | bool = True) -> Normaliser:
        """Entries where `scaled` is false pass through untouched."""
        return Normaliser(
            np.where(scaled, self.mean, 0.0).astype(np.float32),
            np.where(scaled, 1 / np.sqrt(self.variance + 1e-8), 1.0).astype(np.float32),
            np.where(scaled, _CLIP, np.inf).astype(np.float32),
        )
