"""A Shiryaev–Roberts detector of a fall in the mean score, as a sum of bets begun at every step."""

import math

import numpy as np

from epic_rl.certificates.lifetime import BETS, LOG_WEIGHTS


def first_alarm(scores: np.ndarray, certified: float, period: int, delta: float) -> int | None:
    """How many scores were read at the alarm, for a certified mean in (0, 1).

    While that mean holds, an alarm comes within `period` scores with probability at most `delta`.
    """
    total = np.full(len(scores), -np.inf)
    for bet, weight in zip(BETS, LOG_WEIGHTS, strict=True):
        gains = np.log1p(bet * (certified - scores) / (1 - certified))
        wealth = np.cumsum(gains)
        total = np.logaddexp(total, weight + wealth + np.logaddexp.accumulate(gains - wealth))
    alarms = np.flatnonzero(total >= math.log(period / delta))
    return int(alarms[0]) + 1 if len(alarms) else None
