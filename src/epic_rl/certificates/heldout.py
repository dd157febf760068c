"""The held-out certificate: the mean and the tails, from i.i.d. episodes of a frozen procedure."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from scipy.special import bdtr, betainccinv

from epic_rl.certificates.kl import largest_refuted
from epic_rl.certificates.lifetime import BETS, LOG_WEIGHTS

_MOST_STAKE = 0.95
_MOST_TASKS = 10**12
_FALSE_GOOD = 0.1  # the chance that a machine which is not good passes its own test


def mean_lower(scores: np.ndarray, delta: float) -> float:
    """The betting bound. The scores must be in the order in which they were drawn."""
    threshold, seen = -math.log(delta), np.arange(2, len(scores) + 2)
    means = (0.5 + np.cumsum(scores)) / seen
    variances = (0.25 + np.cumsum((scores - means) ** 2)) / seen
    bets = np.sqrt(2 * threshold / (len(scores) * np.concatenate([[0.25], variances[:-1]])))

    def refuted(mean: float) -> bool:
        wealth = np.cumsum(np.log1p(np.minimum(bets, _MOST_STAKE / mean) * (scores - mean)))
        return bool(wealth.max() >= threshold)

    # A lucky start can refute more than the whole sample bears out. Lowering a bound keeps it valid.
    return min(largest_refuted(refuted), float(np.mean(scores)))


def mixture_refutes(scores: np.ndarray, delta: float) -> Callable[[float], bool]:
    """Whether the scores show that their mean is above a given one, by a mixture of constant bets."""
    values, counts = np.unique(scores, return_counts=True)

    def refuted(mean: float) -> bool:
        gains = values / mean - 1
        wealth = LOG_WEIGHTS + [np.sum(counts * np.log1p(bet * gains)) for bet in BETS]
        return bool(np.logaddexp.reduce(wealth) >= -math.log(delta))

    return refuted


def order_free_mean_lower(scores: np.ndarray, delta: float) -> float:
    """Bound M. It is the same in any order, and holds at any stopping time."""
    return largest_refuted(mixture_refutes(scores, delta))


def failure_upper(failures: float, episodes: int, delta: float) -> float:
    """Clopper and Pearson's bound."""
    return 1.0 if failures >= episodes else float(betainccinv(failures + 1, episodes - failures, delta))


def quantile_rank(episodes: int, share: float, delta: float) -> int | None:
    """A new return is below the rank-th smallest one with probability at most `share`."""
    return bisect_left(range(episodes), True, key=lambda k: bdtr(k, episodes, share) > delta) or None


def anytime_quantile_rank(episodes: int, share: float, delta: float) -> int | None:
    """As `quantile_rank`, at any stopping time."""

    def too_many(below: int) -> bool:
        return not mixture_refutes(1.0 * (np.arange(episodes) >= below), delta)(1 - share)

    return bisect_left(range(episodes), True, key=too_many) or None


def is_good(scores: np.ndarray, threshold: float) -> bool:
    """Whether one machine's episodes show that its expected score reaches the threshold."""
    return threshold <= 0 or mixture_refutes(scores, _FALSE_GOOD)(threshold)


def good_share_lower(passed: np.ndarray, delta: float, anytime: bool = False) -> float:
    """The share of machines that are good, from which ones passed `is_good`."""
    exact = 1 - failure_upper(len(passed) - passed.sum(), len(passed), delta)
    rate = order_free_mean_lower(1.0 * passed, delta) if anytime else exact
    return max(0.0, (rate - _FALSE_GOOD) / (1 - _FALSE_GOOD))


def cvar_lower(
    scores: np.ndarray, share: float, delta: float, threshold: float, order_free: bool = False
) -> float:
    """The mean of the worst `share`, given a threshold in (0, 1] that was fixed beforehand."""
    bound = order_free_mean_lower if order_free else mean_lower
    capped = bound(np.minimum(scores / threshold, 1.0), delta)
    return max(0.0, threshold * (1 - (1 - capped) / share))


def dkw_cvar_lower(scores: np.ndarray, share: float, delta: float) -> float:
    """The same with no threshold, and much looser."""
    count = len(scores)
    slack = math.sqrt(-math.log(min(delta, 0.5)) / (2 * count))
    weights = np.clip(share - slack - np.arange(count) / count, 0, 1 / count)
    return float(np.sum(np.sort(scores) * weights) / share)


def tasks_for_failure_rate(wanted: float, delta: float, observed: float = 0.0) -> int | None:
    """How many tasks bring the failure bound to `wanted`, if a share `observed` of them fail."""
    enough = bisect_left(
        range(_MOST_TASKS), True, lo=1, key=lambda n: failure_upper(observed * n, n, delta) <= wanted
    )
    return enough if observed < wanted and enough < _MOST_TASKS else None
