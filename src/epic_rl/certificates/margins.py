"""How far one quantity can move while the requirement is still certified.

Values are tested in an order that is fixed beforehand, until one does not pass. A false claim then needs a
pass at the first value that truly falls short, so the whole sequence spends δ once. A second sequence, on new
tasks, looks between the last pass and that value.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

SEQUENCES_A_SIDE = 2
_DOUBLINGS = 8  # of the distance from the start
_LARGEST_FACTOR = 100
_FINE_VALUES = 3
_FIRST_SHARE = 0.1  # by which a constant first moves
_FIRST_FROM_ZERO = 0.005

Passes = Callable[[float, bool], bool]  # of a value, and whether it is of the second sequence


class Sweep(NamedTuple):
    start: float
    sides: dict[str, list[float]]  # "low", "high" or both, each from the start outward
    is_whole: bool

    @classmethod
    def around(cls, stated: Sequence[float], is_whole: bool) -> "Sweep":
        """From the middle of the stated values, by way of their ends. A positive quantity stays positive."""
        low, high = min(stated), max(stated)
        doublings = 2.0 ** np.arange(_DOUBLINGS)
        if low > 0 and not is_whole:
            start = math.sqrt(low) * math.sqrt(high)
            distances = ((math.log(high) - math.log(low)) / 2 or _FIRST_SHARE) * doublings
            distances = distances[(distances <= math.log(_LARGEST_FACTOR)) | (doublings == 1)]
            sides = {"low": start * np.exp(-distances), "high": start * np.exp(distances)}
        else:
            start = (low + high) // 2 if is_whole else (low + high) / 2
            first = (high - low) / 2 or _FIRST_SHARE * abs(start) or _FIRST_FROM_ZERO
            distances = (math.ceil(first) if is_whole else first) * doublings
            sides = {"low": start - distances, "high": start + distances}
            if low > 0:
                sides["low"] = np.maximum(sides["low"], 1)
        (start,) = _rounded([start], is_whole)
        beyond = {side: _rounded(values, is_whole, but=[start]) for side, values in sides.items()}
        return cls(start, beyond, is_whole)

    @classmethod
    def upward(cls, start: float, first: float, most: float, is_whole: bool) -> "Sweep":
        values = np.minimum(start + first * 2.0 ** np.arange(_DOUBLINGS), most)
        return cls(start, {"high": _rounded(values, is_whole, but=[start])}, is_whole)

    def margin(self, side: str, passes: Passes) -> float:
        """The last value that passes on that side, given that the start has."""
        reached, short = _until_short(
            self.start, self.sides.get(side, []), lambda value: passes(value, False)
        )
        if short is None:
            return reached
        between = np.linspace(reached, short, _FINE_VALUES + 2)
        fine = _rounded(between, self.is_whole, but=[reached, short])
        return _until_short(reached, fine, lambda value: passes(value, True))[0]


def _until_short(
    reached: float, values: Sequence[float], passes: Callable[[float], bool]
) -> tuple[float, float | None]:
    for value in values:
        if not passes(value):
            return reached, value
        reached = value
    return reached, None


def _rounded(values: Sequence[float] | np.ndarray, is_whole: bool, but: Sequence[float] = ()) -> list[float]:
    """Each once, in order, and as short as a person would write it."""
    rounded = (round(value) if is_whole else float(f"{value:.4g}") for value in map(float, values))
    return [value for value in dict.fromkeys(rounded) if value not in but]
