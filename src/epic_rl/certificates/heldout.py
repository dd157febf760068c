"""The held-out certificate: the mean and the tails, from i.i.d. episodes of a frozen procedure."""

import math
from bisect import bisect_left

import numpy as np
from scipy.special import bdtr, betainccinv

from epic_rl.certificates.kl import largest_refuted
from epic_rl.certificates.lifetime import BETS, LOG_WEIGHTS

_MOST_STAKE = 0.95
_MOST_TASKS = 10**12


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


def order_free_mean_lower(scores: np.ndarray, delta: float) -> float:
    """Bound M: a mixture of constant bets, whose final wealth is the same in any order."""
    values, counts = np.unique(scores, return_counts=True)

    def refuted(mean: float) -> bool:
        gains = values / mean - 1
        wealth = LOG_WEIGHTS + [np.sum(counts * np.log1p(bet * gains)) for bet in BETS]
        return bool(np.logaddexp.reduce(wealth) >= -math.log(delta))

    return largest_refuted(refuted)


def failure_upper(failures: float, episodes: int, delta: float) -> float:
    """Clopper and Pearson's bound."""
    return 1.0 if failures >= episodes else float(betainccinv(failures + 1, episodes - failures, delta))


def quantile_rank(episodes: int, share: float, delta: float) -> int | None:
    """A new return is below the rank-th smallest one with probability at most `share`."""
    return bisect_left(range(episodes), True, key=lambda k: bdtr(k, episodes, share) > delta) or None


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


def tasks_for_mean(scores: np.ndarray, wanted: float, delta: float) -> int | None:
    """A rough count of the tasks that would certify `wanted`, from the best bet's rate of growth."""
    stakes = _MOST_STAKE / wanted * 0.7 ** np.arange(40)
    growth = max(float(np.mean(np.log1p(stake * (scores - wanted)))) for stake in stakes)
    return math.ceil(-math.log(delta) / growth) if growth > 1 / _MOST_TASKS else None
