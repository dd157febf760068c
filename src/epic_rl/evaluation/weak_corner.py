"""Where in a family a controller does worst. This is a description of the episodes, and no bound."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_MOST_PARAMETERS = 2
_LEAST_EPISODES = 10
_LEAST_Z = 3.0  # a smaller difference, in standard errors, is put down to chance
_MOST_CHOICES = 8


def weak_corner(parameters: Mapping[str, Sequence[Any]], badness: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Conditions on up to two parameters, in words, and a flag for each episode that meets them all."""
    inside = np.ones(len(badness), bool)
    conditions = []
    unused = dict(parameters)
    for _ in range(_MOST_PARAMETERS):
        candidates = [
            (_z_score(badness[inside], holds[inside]), name, words, holds)
            for name, values in unused.items()
            for words, holds in _conditions(values)
        ]
        best = max(candidates, key=lambda candidate: candidate[0], default=None)
        if best is None or best[0] < _LEAST_Z:
            break
        _, name, words, holds = best
        conditions.append(f"{name} {words}")
        inside &= holds
        del unused[name]
    return conditions, inside


def _conditions(values: Sequence[Any]) -> list[tuple[str, np.ndarray]]:
    shown = np.array([repr(value) for value in values])
    if len(choices := np.unique(shown)) <= _MOST_CHOICES:
        return [(f"is {choice}", shown == choice) for choice in choices]
    if not all(isinstance(value, int | float) for value in values):
        return []
    numbers = np.array(values)
    low, high = np.quantile(numbers, (0.25, 0.75))
    return [(f"is at most {low:.4g}", numbers <= low), (f"is at least {high:.4g}", numbers >= high)]


def _z_score(badness: np.ndarray, holds: np.ndarray) -> float:
    count = int(holds.sum())
    others = len(holds) - count
    if min(count, others) < _LEAST_EPISODES or badness.std() == 0:
        return 0.0
    gap = badness[holds].mean() - badness[~holds].mean()
    return float(gap / (badness.std() * np.sqrt(1 / count + 1 / others)))
