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
        return cls(count=0.0, mean=np.zeros(size), variance=np.ones(size))

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Moments":
        mean, variance = np.split(array[1:], 2)
        return cls(float(array[0]), mean, variance)

    def to_array(self) -> np.ndarray:
        return np.concatenate([[self.count], self.mean, self.variance])

    def including(self, rows: np.ndarray) -> "Moments":
        # Reducing along the contiguous axis is several times faster for narrow rows.
        columns = np.ascontiguousarray(rows.T, dtype=np.float64)
        count = self.count + len(rows)
        share = len(rows) / count
        gap = columns.mean(axis=1) - self.mean
        variance = (1 - share) * self.variance + share * columns.var(axis=1) + share * (1 - share) * gap**2
        return Moments(count, self.mean + share * gap, variance)

    def normaliser(self, scaled: np.ndarray | bool = True) -> Normaliser:
        """Entries where `scaled` is false pass through untouched."""
        return Normaliser(
            shift=np.where(scaled, self.mean, 0.0).astype(np.float32),
            scale=np.where(scaled, 1 / np.sqrt(self.variance + 1e-8), 1.0).astype(np.float32),
            limit=np.where(scaled, _CLIP, np.inf).astype(np.float32),
        )
