"""Certificate A: a bound on the average expected score so far, valid at every moment."""

import math
from typing import NamedTuple

import numpy as np

from epic_rl.guarantees.kl import largest_refuted

_RANKS = np.arange(12)
BETS = 0.95 * 0.5**_RANKS
LOG_WEIGHTS = np.log(13 / (12 * (_RANKS + 1) * (_RANKS + 2)))


class LifetimeBound(NamedTuple):
    units: int = 0
    forecast: float = 0.5
    sums: np.ndarray = np.zeros(len(BETS))

    def including(self, score: float) -> "LifetimeBound":
        units, surprise = self.units + 1, score - self.forecast
        sums = self.sums + BETS * self.forecast + np.log1p(BETS * surprise)
        return LifetimeBound(units, self.forecast + max(1 / units, 0.1) * surprise, sums)

    def lower(self, delta: float) -> float:
        """Never keep a running maximum of this: the average that it bounds can fall."""
        start, slopes = LOG_WEIGHTS + self.sums, BETS * self.units
        return largest_refuted(lambda m: np.logaddexp.reduce(start - slopes * m) >= -math.log(delta))
