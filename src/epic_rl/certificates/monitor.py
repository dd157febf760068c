"""Detectors of a fall in a mean score. Each reads a log in order, so more rows never undo an alarm."""

import math
from typing import NamedTuple

import numpy as np

from epic_rl.certificates.lifetime import BETS, LOG_WEIGHTS

_WINDOW_ROWS = np.unique(np.round(np.sqrt(2) ** np.arange(40))).astype(int).tolist()
FALSE_POOR = 0.1  # the chance that a good machine's own episodes show it to be poor


class MeanClaim(NamedTuple):
    """The expected score is at least `mean`, which lies in (0, 1). Scores may be negative, but not above 1.

    With `good_score`, a machine scores 1 unless its episodes show that its own mean is below that.
    """

    scores: np.ndarray
    mean: float
    good_score: float | None = None


def first_alarm(scores: np.ndarray, certified: float, period: int, delta: float) -> int | None:
    """How many scores were read at the alarm of a Shiryaev–Roberts detector.

    While the certified mean holds, an alarm comes within `period` scores with probability at most `delta`.
    """
    return _first_reaching(_running_wealth(scores, certified, log_stakes=-math.log(period)), delta)


def first_fleet_alarm(claim: MeanClaim, machines: np.ndarray, period: int, delta: float) -> int | None:
    """The same for machines with many episodes each, but `delta` holds however long the log grows.

    `machines` numbers them as they first appear. One test compares machines with the claim, each as one
    sample. A few machines can show little in that way, so the other compares each with its own past.
    """
    alarms = [_first_reaching(_window_wealth(claim, machines, period), delta / 2)]
    if claim.good_score is None:
        scores = np.maximum(claim.scores, 0)
        levels = np.minimum(_proven_means(scores, machines, delta / 4), claim.mean)
        rows = np.arange(len(machines))
        log_stakes = np.log(_stake(rows, rows + 1, period))
        alarms.append(_first_reaching(_running_wealth(scores, levels, log_stakes), delta / 4))
    return min(filter(None, alarms), default=None)


def _first_reaching(log_wealth: np.ndarray, delta: float) -> int | None:
    reached = np.flatnonzero(log_wealth >= -math.log(delta))
    return int(reached[0]) + 1 if len(reached) else None


def _log_gains(scores: np.ndarray, mean: float | np.ndarray, bet: float) -> np.ndarray:
    """Of a bet on a shortfall. It has no edge while the expected score is at least `mean`."""
    return np.log1p(bet * (mean - scores) / (1 - mean))


def _stake(start: np.ndarray, end: np.ndarray, period: int) -> np.ndarray:
    """These rows' share of one coin that must last for ever. The first `period` rows get half of it."""
    return (end - start) * (period / (period + start)) / (period + end)


def _running_wealth(
    scores: np.ndarray, mean: float | np.ndarray, log_stakes: float | np.ndarray
) -> np.ndarray:
    """The log of the wealth after each row, if a new stake is put in at each."""
    total = np.full(len(scores), -np.inf)
    for bet, weight in zip(BETS, LOG_WEIGHTS, strict=True):
        gains = _log_gains(scores, mean, bet)
        growth = np.cumsum(gains)
        total = np.logaddexp(total, weight + growth + np.logaddexp.accumulate(log_stakes + gains - growth))
    return total


def _wealth_by_set(scores: np.ndarray, mean: float, sets: np.ndarray) -> np.ndarray:
    """The log of what one coin becomes on each set's scores, which must be independent."""
    wealth = [np.bincount(sets, _log_gains(scores, mean, bet)) for bet in BETS]
    return np.logaddexp.reduce(LOG_WEIGHTS[:, None] + wealth)


def _window_wealth(claim: MeanClaim, machines: np.ndarray, period: int) -> np.ndarray:
    """The log of the winnings by each row, from a bet on every finished window of every length."""
    winnings = np.full(len(machines), -np.inf)
    fleet_size = int(machines.max()) + 1
    for length in (length for length in _WINDOW_ROWS if length <= len(machines)):
        ends = np.arange(length, len(machines) + 1, length)
        rows = np.arange(ends[-1])
        # A sample is one machine's episodes within one window.
        keys, samples = np.unique(rows // length * fleet_size + machines[rows], return_inverse=True)
        scores = _sample_scores(claim, samples)
        wealth = _wealth_by_set(scores, claim.mean, sets=keys // fleet_size)
        stakes = _stake(ends - length, ends, period) / len(_WINDOW_ROWS)
        winnings[ends - 1] = np.logaddexp(winnings[ends - 1], wealth + np.log(stakes))
    return np.logaddexp.accumulate(winnings)


def _sample_scores(claim: MeanClaim, samples: np.ndarray) -> np.ndarray:
    scores = claim.scores[: len(samples)]
    if claim.good_score is None:
        return np.bincount(samples, scores) / np.bincount(samples)
    return 1.0 * (_wealth_by_set(scores, claim.good_score, samples) < -math.log(FALSE_POOR))


def _proven_means(scores: np.ndarray, machines: np.ndarray, delta: float) -> np.ndarray:
    """For each row, the best mean that its machine's earlier episodes proved, or 0.

    These are lifetime bounds, one for each machine. With probability 1 − δ, all of them hold at all times.
    """
    order = np.argsort(machines, kind="stable")
    scores = scores[order]
    owners = machines[order]
    first_rows = np.searchsorted(owners, owners)

    def sum_of_earlier(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values) - values
        return sums - sums[first_rows]

    episodes = sum_of_earlier(np.ones(len(scores)))
    forecasts = (0.5 + sum_of_earlier(scores)) / (1 + episodes)
    thresholds = np.log((owners + 1.0) * (owners + 2.0) / delta)
    bounds = np.zeros(len(scores))
    for bet, weight in zip(BETS, LOG_WEIGHTS, strict=True):
        wealth = weight + sum_of_earlier(bet * forecasts + np.log1p(bet * (scores - forecasts)))
        bounds = np.maximum(bounds, (wealth - thresholds) / (bet * np.maximum(episodes, 1)))
    proven = np.empty(len(scores))
    # Bounds lie in [0, 1), so adding the machine's number restarts the running maximum for each.
    proven[order] = np.maximum.accumulate(bounds + owners) - owners
    return proven
