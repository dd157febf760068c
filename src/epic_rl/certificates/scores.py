"""Returns as scores in [0, 1], against a range that was declared beforehand."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from epic_rl.errors import InputError


class ReturnRange(NamedTuple):
    low: float
    high: float

    @classmethod
    def checked(cls, ends: Sequence[float]) -> "ReturnRange":
        if len(ends) != 2 or not (ends[0] < ends[1] and math.isfinite(ends[1] - ends[0])):
            raise InputError(
                f"The return range cannot be {list(ends)}: give two finite numbers, the lower first."
            )
        return cls(float(ends[0]), float(ends[1]))

    @classmethod
    def spanning(cls, ranges: Sequence["ReturnRange"]) -> "ReturnRange":
        return cls(min(each.low for each in ranges), max(each.high for each in ranges))

    @property
    def width(self) -> float:
        return self.high - self.low

    def scores(self, returns: np.ndarray) -> np.ndarray:
        """NaN stands for a broken episode, which scores the bottom of the range."""
        clipped = np.clip(np.nan_to_num(returns, nan=self.low), self.low, self.high)
        return (clipped - self.low) / self.width

    def to_score(self, value: float) -> float:
        return (value - self.low) / self.width

    def to_return(self, score: float) -> float:
        return self.low + self.width * score

    def clipped(self, returns: np.ndarray) -> tuple[int, int]:
        """How many returns lie below the range, and how many above."""
        return int(np.sum(returns < self.low)), int(np.sum(returns > self.high))

    def __str__(self) -> str:
        return f"[{self.low:.10g}, {self.high:.10g}]"
