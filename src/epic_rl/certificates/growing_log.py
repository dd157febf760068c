"""Bounds that hold however often a growing log is read.

Such a log is no fair sample at any one moment. Failed episodes often finish first, and a machine's mean
changes with each of its episodes. So a machine scores the mean of its first K episodes, and an episode that
is running, or yet to start, scores whatever is worst for the claim at hand. The wealth of a bet on those
scores is never above its wealth on the true scores, in the order of starting. That is a martingale, to which
Ville's inequality applies at all times at once. The wealth is averaged over several K.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from epic_rl.certificates.lifetime import BETS, LOG_WEIGHTS

# Each K, with its share of the stake.
_FIRST_EPISODES = {1: 0.5, 2: 0.15, 4: 0.15, 8: 0.08, 16: 0.05, 64: 0.04, 256: 0.03}
_MOST_PREFIXES = 8
# How many times too often a controller may be failing, with the share of the stake that bets on it.
_EXCESSES = {1.3: 0.05, 2.0: 0.05, 4.0: 0.15, 10.0: 0.6, 30.0: 0.15}


class Bets(NamedTuple):
    sizes: np.ndarray
    log_weights: np.ndarray
    are_on_rare_events: bool = False

    def on_means_of(self, episodes: int) -> np.ndarray:
        """A mean of several episodes is less often zero, so the best bet on it is larger."""
        return np.minimum(self.sizes * episodes, BETS[0]) if self.are_on_rare_events else self.sizes


USUAL_BETS = Bets(BETS, LOG_WEIGHTS)


def bets_on_failures(limit: float) -> Bets:
    """Each is the best bet against one true failure rate. The usual ones waste most of their stake on it."""
    sizes = (np.array(list(_EXCESSES)) - 1) * limit / (1 - limit)
    return Bets(np.minimum(sizes, BETS[0]), np.log(list(_EXCESSES.values())), are_on_rare_events=True)


@dataclass(frozen=True)
class GrowingLog:
    """A unit is a machine, or else an episode. The arrays have an entry for each finished episode."""

    units: np.ndarray
    turns: np.ndarray  # how many episodes its unit had started before it
    started: int  # units, finished or not
    is_ordered: bool  # the units are numbered in the order in which they started
    has_machines: bool
    running: int  # episodes

    def refutes(self, scores: np.ndarray, delta: float, bets: Bets = USUAL_BETS) -> Callable[[float], bool]:
        """Whether the scores, which lie in [0, 1], show a new unit's mean to be above a given one."""
        stakes = _FIRST_EPISODES if self.has_machines else {1: 1.0}
        means = [
            np.bincount(self.units, scores * (self.turns < count), self.started) / count for count in stakes
        ]
        prefixes = [
            [np.unique(each[:end], return_counts=True) for each in means] for end in self._prefix_ends()
        ]
        sizes = [bets.on_means_of(count)[:, None] for count in stakes]
        log_stakes = np.log(list(stakes.values()))[:, None] + bets.log_weights

        def log_wealth(tallies: list[tuple[np.ndarray, np.ndarray]], mean: float) -> float:
            pairs = zip(sizes, tallies, strict=True)
            gains = [np.log1p(own * (values / mean - 1)) @ counts for own, (values, counts) in pairs]
            return float(np.logaddexp.reduce(log_stakes + gains, axis=None))

        return lambda mean: any(log_wealth(tallies, mean) >= -math.log(delta) for tallies in prefixes)

    def _prefix_ends(self) -> list[int]:
        """The units that started before one that still runs are a fair sample too."""
        unfinished = np.flatnonzero(np.bincount(self.units, self.turns == 0, self.started) == 0)
        if not (self.is_ordered and len(unfinished)):
            return [self.started]
        ranks = np.unique(np.geomspace(1, len(unfinished), _MOST_PREFIXES).astype(int)) - 1
        return [*unfinished[ranks].tolist(), self.started]
