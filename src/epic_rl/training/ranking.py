"""Which of two checkpoints is better: the nearer to the requirement, and then the one that returns more."""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from epic_rl.certificates.scores import ReturnRange
from epic_rl.config.settings import Config

_LEAST_GAIN = 0.01  # as a share of the return, or of the way to the requirement
_SLIGHT_GAIN = 0.005
_LARGE_GAIN = 0.05
# A certificate's bound lies below the mean by about so many standard errors, and so many worst episodes.
_STANDARD_ERRORS = 3
_WORST_EPISODES = 4


class Score(NamedTuple):
    """Of one checkpoint, on the validation episodes that it played."""

    tasks: int  # that it had learned from
    episodes: int
    failures: int
    mean_return: float
    return_std: float

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Score":
        tasks, episodes, failures, mean_return, return_std = array.tolist()
        return cls(int(tasks), int(episodes), int(failures), mean_return, return_std)

    @property
    def failure_rate(self) -> float:
        return self.failures / self.episodes


class Ranking:
    """A checkpoint meets the requirement by its figures, and clears it if a certificate has room too."""

    def __init__(self, config: Config, return_range: ReturnRange | None, episodes: int) -> None:
        """`episodes` is how many a whole validation has."""
        self._return_range = return_range
        self._episodes = episodes
        self._certificate_tasks = config.certificate.tasks
        self._required_return = config.requirement.return_at_least
        self._failure_limit = config.requirement.failure_at_most or 0.0
        self._failures_aimed_at = math.floor(self._failure_limit * config.train.failure_aim * episodes)
        self._return_to_keep = -math.inf

    def starting_from(self, start: Score) -> "Ranking":
        """A start that meets the requirement is never traded for a safer policy that returns less."""
        ranking = copy(self)
        if self.meets(start):
            ranking._return_to_keep = start.mean_return
        return ranking

    def meets(self, score: Score) -> bool:
        return self._shortfall(score) == 0

    def clears(self, score: Score) -> bool:
        return self.meets(score) and self._missing_room(score) == 0

    def is_at_least(self, score: Score, other: Score) -> bool:
        return self._rank(score) >= self._rank(other)

    def is_gain(self, score: Score, earlier: Score) -> bool:
        """Whether it is better by enough to have been worth the wait."""
        if not self.is_at_least(score, earlier):
            return False
        if not self.meets(earlier):
            return self.meets(score) or self._shortfall(score) < self._shortfall(earlier) - _LEAST_GAIN
        if not self.clears(earlier):
            return self._missing_room(score) < self._missing_room(earlier)
        return score.mean_return > earlier.mean_return + _LEAST_GAIN * abs(earlier.mean_return)

    def gains_little(self, score: Score, best: Score) -> bool:
        """Whether it is not worth a whole validation, where the best is already good enough."""
        return self.clears(best) and score.mean_return < best.mean_return + _SLIGHT_GAIN * abs(
            best.mean_return
        )

    def is_tempting(self, score: Score, best: Score) -> bool:
        """Whether it returns far more, and only fails too often. A larger multiplier may yet mend that."""
        return score.mean_return > best.mean_return + _LARGE_GAIN * abs(best.mean_return)

    def _rank(self, score: Score) -> tuple[bool, float, float, float]:
        keeps_return = score.mean_return >= self._return_to_keep
        return keeps_return, -self._shortfall(score), -self._missing_room(score), score.mean_return

    def _shortfall(self, score: Score) -> float:
        excess_failures = max(score.failure_rate - self._failure_limit, 0.0)
        return excess_failures + self._missing_return(score.mean_return)

    def _missing_room(self, score: Score) -> float:
        excess_failures = max(score.failures - self._failures_aimed_at, 0) / self._episodes
        if self._return_range is None:
            return excess_failures
        tasks = self._certificate_tasks
        margin = _STANDARD_ERRORS * score.return_std / math.sqrt(tasks)
        margin += _WORST_EPISODES * max(score.mean_return - self._return_range.low, 0.0) / tasks
        return excess_failures + self._missing_return(score.mean_return - margin)

    def _missing_return(self, mean_return: float) -> float:
        """As a share of the required return's size, so that it can be added to a failure rate."""
        required = self._required_return
        if required is None or self._return_range is None:
            return 0.0
        return max(required - mean_return, 0.0) / max(abs(required), self._return_range.high - required)
