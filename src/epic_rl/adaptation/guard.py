"""Whether a new policy should replace the best so far, judged by returns and failures together."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from epic_rl.certificates.claims import Evidence
from epic_rl.certificates.heldout import failure_upper, tasks_for_failure_rate
from epic_rl.certificates.requirement import FailureRule

Decision = Literal["accept", "continue", "revert"]

_SETBACK = 0.15  # the share of the incumbent's return whose loss is more than noise
_DELTA = 0.05  # the chance that a candidate's failure rate is above its upper bound


@dataclass(frozen=True)
class KeepBest:
    """Accepts a candidate that returned more and failed no more often."""

    rule: FailureRule = FailureRule()  # noqa: RUF009 (immutable)
    # A few clean episodes prove little. With a margin, the candidate's failure rate must also have an
    # upper confidence bound that is within that margin of the incumbent's rate.
    failure_margin: float | None = None

    @property
    def least_episodes(self) -> int:
        """How many clean episodes a candidate needs to replace an incumbent that never failed."""
        if self.failure_margin is None:
            return 1
        return tasks_for_failure_rate(self.failure_margin, _DELTA) or 1

    def judge(self, incumbent: Evidence, candidate: Evidence) -> Decision:
        """Put the candidate in the incumbent's place, leave both as they are, or give the candidate up."""
        if self.fails_more(incumbent, candidate):
            return "revert"
        bar = mean_return(incumbent)
        achieved = mean_return(candidate)
        if achieved < bar - _SETBACK * abs(bar):
            return "revert"
        if achieved > bar and self._is_within_margin(incumbent, candidate):
            return "accept"
        return "continue"

    def fails_more(self, incumbent: Evidence, candidate: Evidence) -> bool:
        return bool(candidate.failed(self.rule).mean() > incumbent.failed(self.rule).mean())

    def _is_within_margin(self, incumbent: Evidence, candidate: Evidence) -> bool:
        if self.failure_margin is None:
            return True
        episodes = len(candidate.returns)
        upper = failure_upper(int(candidate.failed(self.rule).sum()), episodes, _DELTA)
        # An incumbent that failed in its few episodes must not excuse a candidate that often fails.
        incumbent_rate = incumbent.failed(self.rule).sum() / max(len(incumbent.returns), episodes)
        return bool(upper <= incumbent_rate + self.failure_margin)


def mean_return(evidence: Evidence) -> float:
    """A broken episode has the lowest return that there is."""
    lowest = evidence.return_range.low if evidence.return_range else -np.inf
    return float(np.where(np.isnan(evidence.returns), lowest, evidence.returns).mean())
