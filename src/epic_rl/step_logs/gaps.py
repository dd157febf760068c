"""Telling rows that are missing from timestamps that jitter."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LONG_INTERVAL = 1.4  # in periods
_NEIGHBOURS = 5


class Clock(NamedTuple):
    period: float
    tolerance: float  # how far the rows may fall behind before one must be missing

    @classmethod
    def of(cls, episodes: Sequence[np.ndarray]) -> "Clock":
        """From the rising times of each episode."""
        intervals = np.concatenate([np.diff(times) for times in episodes])
        if not intervals.any():
            return cls(np.inf, np.inf)
        if np.mean(intervals == 0) < 0.1:
            period = float(np.median(intervals))
            return cls(period, period / 2)
        # The clock ticks more slowly than rows are written.
        tick = float(np.median(intervals[intervals > 0]))
        return cls(float(intervals[intervals < 1.5 * tick].mean()), tick)

    def gaps(self, times: np.ndarray) -> list[int]:
        """The rows that follow a gap. Unlike a late timestamp, a gap delays all later rows."""
        long_intervals = (
            np.flatnonzero(np.diff(times) > _LONG_INTERVAL * max(self.period, self.tolerance)) + 1
        )
        if not len(long_intervals):
            return []
        lateness = times - self.period * np.arange(len(times))

        def shift_at(row: int) -> float:
            before = lateness[max(row - _NEIGHBOURS, 0) : row]
            return float(np.median(lateness[row : row + _NEIGHBOURS]) - np.median(before))

        return [row for row in long_intervals.tolist() if shift_at(row) > self.tolerance]
