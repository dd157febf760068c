"""From the outcomes of held-out episodes to the certificates that a user asked for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from epic_rl.certificates import heldout
from epic_rl.certificates.scores import ReturnRange
from epic_rl.certificates.wording import (
    CAUTION,
    NO_RANGE,
    Certificate,
    at_least,
    at_most,
    bound_on_returns,
    confidence,
    withheld,
)
from epic_rl.errors import InputError
from epic_rl.schema import OpenShare, Real, Section

_USUAL_FAILURE_RATE = 0.01


class Claims(Section):
    """What to certify. All of it must be fixed before the episodes are played."""

    delta: OpenShare = 0.05
    fail_below: Real | None = None
    fail_on_termination: bool = False
    fail_cost_above: Real | None = None
    quantile: OpenShare | None = None
    cvar: OpenShare | None = None
    cvar_threshold: Real | None = None
    require: Real | None = None
    require_failure: OpenShare | None = None

    @property
    def failures(self) -> list[str]:
        """The events that count as a failure, in words."""
        events = [] if self.fail_below is None else [f"returns less than {self.fail_below:.10g}"]
        if self.fail_on_termination:
            events.append("is terminated by the environment")
        if self.fail_cost_above is not None:
            events.append(f"has a total cost above {self.fail_cost_above:.10g}")
        return events

    def require_consistent(self, return_range: ReturnRange | None) -> None:
        if self.require_failure is not None and not self.failures:
            raise InputError("A failure rate is required, but no failure is defined. Add --fail-below.")
        if self.cvar_threshold is not None:
            if self.cvar is None:
                raise InputError("A CVaR threshold needs the share of episodes too. Add --cvar.")
            if return_range and not return_range.low < self.cvar_threshold <= return_range.high:
                raise InputError(f"The CVaR threshold must lie in {return_range}, above its lower end.")


@dataclass(frozen=True)
class Evidence:
    """One episode for each of some i.i.d. tasks, in the order of drawing unless `order_free`."""

    returns: np.ndarray  # NaN for a broken episode
    return_range: ReturnRange | None
    scope: str  # whole sentences: which weights, actions, tasks and episode
    terminated: np.ndarray | None = None
    costs: np.ndarray | None = None
    order_free: bool = False  # nobody can vouch for the order
    obstacle: str | None = None  # why the episodes are not i.i.d. after all
    sees_breaks: bool = True  # whether a broken episode can be told from a whole one


def certify(evidence: Evidence, claims: Claims) -> dict[str, Any]:
    wanted = {
        "heldout": (True, _mean),
        "failure": (claims.failures, _failure),
        "quantile": (claims.quantile, _quantile),
        "cvar": (claims.cvar, _cvar),
    }
    certificates = {
        name: withheld(evidence.obstacle, "upper" if name == "failure" else "lower")
        if evidence.obstacle
        else build(evidence, claims)
        for name, (asked, build) in wanted.items()
        if asked
    }
    unmet = [*_unmet_mean(evidence, claims, certificates), *_unmet_failure(claims, certificates)]
    return {"certificates": certificates, "passed": not unmet, "unmet": unmet, "caution": CAUTION}


def _mean(evidence: Evidence, claims: Claims) -> Certificate:
    if evidence.return_range is None:
        return withheld(NO_RANGE)
    bound = heldout.order_free_mean_lower if evidence.order_free else heldout.mean_lower
    score = bound(evidence.return_range.scores(evidence.returns), claims.delta)
    return _on_returns(score, evidence, claims, "the expected return on a new task")


def _cvar(evidence: Evidence, claims: Claims) -> Certificate:
    return_range, share = evidence.return_range, claims.cvar
    if return_range is None or share is None:
        return withheld(NO_RANGE)
    scores = return_range.scores(evidence.returns)
    guess = return_range.low if claims.cvar_threshold is None else claims.cvar_threshold
    threshold = (guess - return_range.low) / return_range.width
    if threshold > 0:
        score = heldout.cvar_lower(scores, share, claims.delta, threshold, evidence.order_free)
    else:
        score = heldout.dkw_cvar_lower(scores, share, claims.delta)
    subject = f"the mean return of the worst {100 * share:g}% of episodes on new tasks"
    return _on_returns(score, evidence, claims, subject) | {
        "share": share,
        "threshold": claims.cvar_threshold,
    }


def _on_returns(score: float, evidence: Evidence, claims: Claims, subject: str) -> Certificate:
    assert evidence.return_range is not None
    broken, scope = int(np.isnan(evidence.returns).sum()), evidence.scope
    if broken:
        scope += f" {broken} episodes broke, and score the bottom of the range."
    clipped = evidence.return_range.clipped(evidence.returns)
    certificate = bound_on_returns(score, claims.delta, evidence.return_range, clipped, subject, scope)
    return certificate | {"tasks": len(evidence.returns), "broken": broken}


def _or_breaks(evidence: Evidence) -> str:
    return " or breaks" if evidence.sees_breaks else ""


def _failure(evidence: Evidence, claims: Claims) -> Certificate:
    failed, counted = np.isnan(evidence.returns), ""
    if claims.fail_below is not None:
        failed |= evidence.returns < claims.fail_below
    if claims.fail_on_termination:
        failed |= np.asarray(evidence.terminated)
    if claims.fail_cost_above is not None:
        costs = np.asarray(evidence.costs)
        if np.isnan(costs).all():
            return withheld("The environment never reported a cost in info. Check family.cost_key.", "upper")
        if silent := int(np.sum(np.isnan(costs) & ~np.isnan(evidence.returns))):
            counted = f" Of those, {silent} reported no cost: put a cost of 0 in info where there is none."
        failed |= ~(costs <= claims.fail_cost_above)
    failures, count = int(failed.sum()), len(failed)
    upper = heldout.failure_upper(failures, count, claims.delta)
    statement = (
        f"{confidence(claims.delta)}, the chance that one episode on a new task "
        f"{', '.join(claims.failures)}{_or_breaks(evidence)} is at most {at_most(upper)}. "
        f"{failures} of {count} episodes failed.{counted} {evidence.scope}"
    )
    certificate = {"upper": upper, "delta": claims.delta, "statement": statement}
    certificate |= {"failures": failures, "tasks": count}
    wanted = claims.require_failure or _USUAL_FAILURE_RATE
    if upper > wanted:
        certificate |= _failure_advice(wanted, claims.delta, failures / count)
    return certificate


def _failure_advice(wanted: float, delta: float, observed: float) -> dict[str, Any]:
    needed = heldout.tasks_for_failure_rate(wanted, delta, observed)
    flawless = heldout.tasks_for_failure_rate(wanted, delta) or "countless"
    advice = f"To claim a failure rate below {100 * wanted:g}% takes {flawless} tasks with no failure"
    if observed:
        advice += f"; at the rate seen here, {f'about {needed}' if needed else 'no number is enough'}"
    return {"tasks_needed": needed, "advice": advice + "."}


def _quantile(evidence: Evidence, claims: Claims) -> Certificate:
    share, count = claims.quantile, len(evidence.returns)
    assert share is not None
    rank = heldout.quantile_rank(count, share, claims.delta)
    if rank is None:
        needed = heldout.tasks_for_failure_rate(share, claims.delta)
        reason = f"The {100 * share:g}% quantile needs {needed or 'countless'} tasks, and there were {count}."
        return withheld(reason) | {"tasks_needed": needed}
    lower = float(np.sort(np.where(np.isnan(evidence.returns), -np.inf, evidence.returns))[rank - 1])
    if lower == -np.inf:
        return withheld(f"Too many episodes broke to bound the {100 * share:g}% quantile.")
    statement = (
        f"{confidence(claims.delta)}, one episode on a new task returns less than {at_least(lower)}"
        f"{_or_breaks(evidence)} with probability at most {100 * share:g}%. "
        f"Returns are not clipped. {evidence.scope}"
    )
    return {"lower": lower, "delta": claims.delta, "statement": statement, "share": share, "tasks": count}


def _unmet_mean(evidence: Evidence, claims: Claims, certificates: dict[str, Certificate]) -> list[str]:
    lower, wanted, return_range = certificates["heldout"]["lower"], claims.require, evidence.return_range
    if wanted is None:
        return []
    unmet = f"The required mean return of {wanted:.10g} is not certified."
    if lower is None or return_range is None:
        return [unmet]
    if below := certificates["heldout"]["clipped_below"]:
        return [
            f"{unmet} {below} returns lie below the range {return_range}, down to "
            f"{np.nanmin(evidence.returns):.10g}, so the bound is on the clipped mean only. "
            "Declare a range that holds the worst possible return."
        ]
    if lower >= wanted:
        return []
    needed = heldout.tasks_for_mean(
        return_range.scores(evidence.returns), (wanted - return_range.low) / return_range.width, claims.delta
    )
    if needed is None:
        return [f"{unmet} The measured mean is no higher, so more tasks are unlikely to help."]
    needed = max(2 * needed, 2 * len(evidence.returns))  # the estimate is for the best bet in hindsight
    return [f"{unmet} With returns like these, about {needed} new tasks should be enough."]


def _unmet_failure(claims: Claims, certificates: dict[str, Certificate]) -> list[str]:
    if claims.require_failure is None:
        return []
    upper = certificates["failure"]["upper"]
    if upper is not None and upper <= claims.require_failure:
        return []
    return [f"The required failure rate of {100 * claims.require_failure:g}% is not certified."]
