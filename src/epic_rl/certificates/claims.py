"""What a user asks to have certified, and the episodes that answer it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from epic_rl.certificates import heldout
from epic_rl.certificates.doubts import Assumption, Doubt
from epic_rl.certificates.growing_log import USUAL_BETS, Bets, GrowingLog
from epic_rl.certificates.kl import largest_refuted
from epic_rl.certificates.requirement import FailureRule, Requirement
from epic_rl.certificates.scores import ReturnRange
from epic_rl.errors import InputError
from epic_rl.schema import NonNegative, OpenShare, Real, parse


class Claims(FailureRule):
    """What to certify. All of it must be fixed before the episodes are played."""

    delta: OpenShare = 0.05
    quantile: OpenShare | None = None
    cvar: OpenShare | None = None
    cvar_threshold: Real | None = None
    require: Real | None = None
    require_failure: OpenShare | None = None
    good_return: Real | None = None
    compares: bool = False
    margin: NonNegative | None = None
    until_decided: bool = False
    assume: tuple[Assumption, ...] = ()
    fail_if_marked: bool = False  # by a log's own column of failures

    @property
    def failures(self) -> list[str]:
        events = super().failures
        if self.fail_if_marked:
            events.append("is marked as failed")
        return events

    @classmethod
    def of(cls, requirement: Requirement, asked: Mapping[str, Any]) -> "Claims":
        """What was asked for overrides the requirement, a value at a time."""
        stated = requirement.model_dump()
        stated |= {"require": stated.pop("return_at_least"), "require_failure": stated.pop("failure_at_most")}
        return parse(cls, stated | {k: v for k, v in asked.items() if v is not None and v is not False})

    def require_consistent(self, return_range: ReturnRange | None, has_machines: bool = False) -> None:
        if self.require_failure is not None and not self.failures:
            raise InputError(
                "A failure rate is required, but no failure is defined. "
                "Add --fail-below, --fail-cost-above, --fail-on-termination or --fail-unless-success."
            )
        if self.cvar_threshold is not None:
            if self.cvar is None:
                raise InputError("A CVaR threshold needs the share of episodes too. Add --cvar.")
            if return_range and not return_range.low < self.cvar_threshold <= return_range.high:
                raise InputError(f"The CVaR threshold must lie in {return_range}, above its lower end.")
        if self.margin is not None and not self.compares:
            raise InputError("--margin needs a controller to compare with. Add --against.")
        if self.compares and return_range is None:
            raise InputError("--against needs a family.return_range. Declare one.")
        if self.good_return is not None and not has_machines:
            raise InputError("--good-return is about machines. It needs --group, or family.holdout.")
        if has_machines and (self.quantile or self.cvar):
            raise InputError("--quantile and --cvar need one episode for each machine. Use --fail-below.")
        if self.until_decided and not (self.compares or self.require_failure or self.require is not None):
            raise InputError(
                "--until-decided needs something to decide: a [requirement], --require or --against."
            )


@dataclass(frozen=True)
class Evidence:
    """Episodes on i.i.d. tasks or machines, in the order of drawing unless `order_free`."""

    returns: np.ndarray  # NaN for a broken episode
    return_range: ReturnRange | None
    scope: str  # whole sentences: which weights, actions, tasks and episode
    terminated: np.ndarray | None = None
    costs: np.ndarray | None = None
    order_free: bool = False  # nobody can vouch for the order
    doubts: tuple[Doubt, ...] = ()
    sees_breaks: bool = True  # whether a broken episode can be told from a whole one
    machines: np.ndarray | None = None  # each episode's, numbered from 0, where one may have several
    old_returns: np.ndarray | None = None  # another controller's, on the same tasks and seeds
    old_description: str = ""
    successes: np.ndarray | None = None
    marked: np.ndarray | None = None  # as failed, by a log
    # What each episode had earned when it ended or broke, where that is known.
    seen_returns: np.ndarray | None = None
    old_seen_returns: np.ndarray | None = None
    growing: GrowingLog | None = (
        None  # if these are the finished episodes of a log that is read again and again
    )

    @property
    def known_returns(self) -> np.ndarray:
        """A broken episode has NaN, unless it had already sunk below the range: a break hides no loss."""
        if self.seen_returns is None or self.return_range is None:
            return self.returns
        return np.where(self.seen_returns < self.return_range.low, self.seen_returns, self.returns)

    @property
    def unit(self) -> str:
        """What is independent."""
        return "task" if self.machines is None else "machine"

    @property
    def units(self) -> int:
        return len(self.returns) if self.machines is None else int(self.machines.max()) + 1

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """A machine's episodes are one sample: their mean."""
        if self.machines is None:
            return 1.0 * values
        return np.bincount(self.machines, values) / np.bincount(self.machines)

    def mean_lower(self, scores: np.ndarray, claims: Claims) -> float:
        if self.order_free or claims.until_decided:
            return self.anytime_mean_lower(scores, claims.delta)
        return heldout.mean_lower(self.by_unit(scores), claims.delta)

    def anytime_mean_lower(self, scores: np.ndarray, delta: float) -> float:
        return largest_refuted(self.refutes(scores, delta))

    def refutes(self, scores: np.ndarray, delta: float, bets: Bets = USUAL_BETS) -> Callable[[float], bool]:
        """Whether the scores show a new unit's mean to be above a given one. `bets` are for a log."""
        if self.growing:
            return self.growing.refutes(scores, delta, bets)
        return heldout.mixture_refutes(self.by_unit(scores), delta)

    def failed(self, rule: FailureRule) -> np.ndarray:
        failed = rule.failed(self.returns, self.terminated, self.costs, self.successes)
        return failed if self.marked is None else failed | self.marked
