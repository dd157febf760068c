"""KL divergences, and the inversion that turns one into a bound."""

from collections.abc import Callable

import numpy as np
from scipy.special import rel_entr

_HALVINGS = 44  # leaves an interval of 6e-14


def largest_refuted(refuted: Callable[[float], bool], high: float = 1.0) -> float:
    """The largest mean below `high` that the data refute, or 0.

    A root finder may land on either side of the boundary; this returns the safe side.
    """
    low = 0.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if refuted(middle) else (low, middle)
    return low


def binary_kl(p: float, q: float) -> float:
    return float(rel_entr(p, q) + rel_entr(1 - p, 1 - q))


def kl_lower(p: float, budget: float) -> float:
    """The least q with kl(p, q) ≤ budget."""
    return largest_refuted(lambda q: binary_kl(p, q) > budget, high=p)


def gaussian_kl(mean: np.ndarray, std: np.ndarray, prior_mean: np.ndarray, prior_std: np.ndarray) -> float:
    """KL(Q‖prior) of diagonal Gaussians."""
    ratio = np.asarray(std, np.float64) / prior_std
    distance = (np.asarray(mean, np.float64) - prior_mean) / prior_std
    return float(np.sum(np.maximum((ratio**2 - 1) / 2 - np.log(ratio), 0.0) + distance**2 / 2))
