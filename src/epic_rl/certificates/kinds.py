"""Every kind of certificate, in one table: its title, its statement, and the test that decides it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from epic_rl.certificates import heldout
from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.scores import ReturnRange
from epic_rl.certificates.wording import (
    NO_RANGE,
    Certificate,
    at_least,
    at_most,
    bound_on_returns,
    confidence,
    share_at_least,
    withheld,
)

_USUAL_FAILURE_RATE = 0.01


class MeanTest(NamedTuple):
    """Is the mean of these scores at least the threshold? Each array has an entry for each episode."""

    scores: np.ndarray
    threshold: float
    # Clipping can hide a loss, and then nothing passes, or a gain, and then nothing fails.
    hides_loss: np.ndarray
    hides_gain: np.ndarray


class Kind(NamedTuple):
    title: str
    subject: str = ""  # of a requirement or an alarm
    is_asked: Callable[[Evidence, Claims], Any] = lambda evidence, claims: False
    build: Callable[[Evidence, Claims], Certificate] | None = None  # from held-out episodes
    required: Callable[[Claims], float | None] = lambda claims: None
    test: Callable[[Evidence, Claims], MeanTest] | None = None
    side: str = "lower"
    is_share: bool = False
    needs_range: bool = True

    def figure(self, value: float) -> str:
        return f"{100 * value:.3g}%" if self.is_share else f"{value:.5g}"

    def wanted(self, value: float) -> str:
        shown = f"{100 * value:.10g}%" if self.is_share else f"{value + 0.0:.10g}"
        return f"{'at least' if self.side == 'lower' else 'at most'} {shown}"

    def headline(self, certificate: Certificate) -> str:
        if (bound := certificate[self.side]) is None:
            return "withheld"
        if self.side == "upper":
            return f"at most {at_most(bound)}"
        words = f"at least {share_at_least(bound) if self.is_share else at_least(bound)}"
        return f"withheld (clipped mean only: {words})" if certificate.get("clipped_below") else words


def _range_of(evidence: Evidence) -> ReturnRange:
    assert evidence.return_range is not None
    return evidence.return_range


def measured_mean(evidence: Evidence, returns: np.ndarray) -> float:
    units = evidence.by_unit(np.nan_to_num(returns, nan=_range_of(evidence).low))
    return math.fsum(units / evidence.units)  # exact, so that the order of a log cannot show


def _on_returns(score: float, evidence: Evidence, claims: Claims, subject: str) -> Certificate:
    broken = int(np.isnan(evidence.returns).sum())
    scope = evidence.scope
    return_range = _range_of(evidence)
    if broken:
        scope += f" {broken} episodes broke, and score the bottom of the range."
    clipped = return_range.clipped(evidence.known_returns)
    certificate = bound_on_returns(score, claims.delta, return_range, clipped, subject, scope)
    return certificate | {"tasks": evidence.units, "broken": broken}


def _mean(evidence: Evidence, claims: Claims) -> Certificate:
    score = evidence.mean_lower(_range_of(evidence).scores(evidence.returns), claims)
    certificate = _on_returns(score, evidence, claims, f"the expected return on a new {evidence.unit}")
    return certificate | {"measured": measured_mean(evidence, evidence.known_returns)}


def _mean_test(evidence: Evidence, claims: Claims) -> MeanTest:
    span = _range_of(evidence)
    returns = evidence.known_returns
    return MeanTest(
        span.scores(returns),
        threshold=span.to_score(claims.require or 0),
        hides_loss=returns < span.low,
        hides_gain=returns > span.high,
    )


def _cvar(evidence: Evidence, claims: Claims) -> Certificate:
    return_range = _range_of(evidence)
    share = claims.cvar
    assert share is not None
    scores = return_range.scores(evidence.returns)
    threshold = 0 if claims.cvar_threshold is None else return_range.to_score(claims.cvar_threshold)
    if threshold > 0:
        order_free = evidence.order_free or claims.until_decided
        score = heldout.cvar_lower(scores, share, claims.delta, threshold, order_free)
    else:  # this one needs a number of episodes that was fixed beforehand
        score = 0.0 if claims.until_decided else heldout.dkw_cvar_lower(scores, share, claims.delta)
    subject = f"the mean return of the worst {100 * share:g}% of episodes on new tasks"
    return _on_returns(score, evidence, claims, subject) | {
        "share": share,
        "threshold": claims.cvar_threshold,
    }


def _or_breaks(evidence: Evidence) -> str:
    return " or breaks" if evidence.sees_breaks else ""


def _failure(evidence: Evidence, claims: Claims) -> Certificate:
    failed = evidence.failed(claims)
    counted = ""
    if claims.fail_cost_above is not None:
        costs = np.asarray(evidence.costs)
        if np.isnan(costs).all():
            return withheld("The environment never reported a cost in info. Check family.cost_key.", "upper")
        if silent := int(np.sum(np.isnan(costs) & ~np.isnan(evidence.returns))):
            counted = f" Of those, {silent} reported no cost: put a cost of 0 in info where there is none."
    if claims.fail_unless_success and np.isnan(np.asarray(evidence.successes)).all():
        return withheld("No episode's last step had is_success in its info.", "upper")
    failures = int(failed.sum())
    count = len(failed)
    is_binomial = evidence.machines is None and not claims.until_decided
    upper = (
        heldout.failure_upper(failures, count, claims.delta)
        if is_binomial
        else 1 - evidence.mean_lower(1.0 - failed, claims)
    )
    statement = (
        f"{confidence(claims.delta)}, the chance that one episode on a new {evidence.unit} "
        f"{', '.join(claims.failures)}{_or_breaks(evidence)} is at most {at_most(upper)}. "
        f"{failures} of {count} episodes failed.{counted} {evidence.scope}"
    )
    certificate = {"upper": upper, "delta": claims.delta, "statement": statement, "failures": failures}
    certificate |= {"tasks": evidence.units, "measured": float(evidence.by_unit(failed).mean())}
    wanted = claims.require_failure or _USUAL_FAILURE_RATE
    if upper > wanted and is_binomial:
        certificate |= _failure_advice(wanted, claims.delta, failures / count)
    return certificate


def _failure_advice(wanted: float, delta: float, observed: float) -> dict[str, Any]:
    needed = heldout.tasks_for_failure_rate(wanted, delta, observed)
    flawless = heldout.tasks_for_failure_rate(wanted, delta) or "countless"
    advice = f"To claim a failure rate below {100 * wanted:g}% takes {flawless} tasks with no failure"
    if observed:
        advice += f"; at the rate seen here, {f'about {needed}' if needed else 'no number is enough'}"
    return {"tasks_needed": needed, "advice": advice + "."}


def _failure_test(evidence: Evidence, claims: Claims) -> MeanTest:
    never = np.zeros(len(evidence.returns), bool)
    return MeanTest(1.0 - evidence.failed(claims), 1 - (claims.require_failure or 0), never, never)


def _quantile(evidence: Evidence, claims: Claims) -> Certificate:
    share = claims.quantile
    count = len(evidence.returns)
    assert share is not None
    rank_of = heldout.anytime_quantile_rank if claims.until_decided else heldout.quantile_rank
    if (rank := rank_of(count, share, claims.delta)) is None:
        needed = heldout.tasks_for_failure_rate(share, claims.delta)
        least = f"{'over ' if claims.until_decided else ''}{max(needed, count) if needed else 'countless'}"
        reason = f"The {100 * share:g}% quantile needs {least} tasks, and there were {count}."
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


def _good_return(claims: Claims) -> float | None:
    return claims.require if claims.good_return is None else claims.good_return


def _asks_good_share(evidence: Evidence, claims: Claims) -> bool:
    return evidence.machines is not None and _good_return(claims) is not None and not evidence.growing


def _good_share(evidence: Evidence, claims: Claims) -> Certificate:
    span = _range_of(evidence)
    good = _good_return(claims)
    machines = evidence.machines
    assert good is not None
    assert machines is not None
    if below := span.clipped(evidence.known_returns)[0]:
        return withheld(
            f"{below} returns lie below the range {span}. Declare one that holds the worst return."
        )
    scores = span.scores(evidence.returns)[np.argsort(machines, kind="stable")]
    each = np.split(scores, np.cumsum(np.bincount(machines))[:-1])
    passed = np.array([heldout.is_good(own, span.to_score(good)) for own in each])
    lower = heldout.good_share_lower(passed, claims.delta, claims.until_decided)
    statement = (
        f"{confidence(claims.delta)}, at least {share_at_least(lower)} of new machines have an expected "
        f"return of {good:.10g} or more, clipped to {span}. {passed.sum()} of {len(passed)} machines "
        f"showed that in their own episodes, which must be independent of one another. {evidence.scope}"
    )
    certificate = {"lower": lower, "delta": claims.delta, "statement": statement, "good_return": good}
    return certificate | {"tasks": len(passed), "measured": float(passed.mean())}


def _old_at_its_best(evidence: Evidence) -> np.ndarray:
    """Where the old controller broke it scores the top of the range, so that no break raises the gain."""
    old = np.asarray(evidence.old_returns)
    seen = old if evidence.old_seen_returns is None else evidence.old_seen_returns
    return np.where(np.isnan(old), np.fmax(seen, _range_of(evidence).high), old)


def _improvement_test(evidence: Evidence, claims: Claims) -> MeanTest:
    span = _range_of(evidence)
    new = evidence.known_returns
    old = _old_at_its_best(evidence)
    return MeanTest(
        (1 + span.scores(new) - span.scores(old)) / 2,
        threshold=(1 - (claims.margin or 0) / span.width) / 2,
        hides_loss=(new < span.low) | (old > span.high),
        hides_gain=(new > span.high) | (old < span.low) | np.isnan(np.asarray(evidence.old_returns)),
    )


def _improvement(evidence: Evidence, claims: Claims) -> Certificate:
    span = _range_of(evidence)
    old = np.asarray(evidence.old_returns)
    test = _improvement_test(evidence, claims)
    if np.isnan(old).all():
        return withheld("Every episode of the old controller broke, so there is nothing to compare with.")
    lower = span.width * (2 * evidence.anytime_mean_lower(test.scores, claims.delta) - 1)
    statement = (
        f"{confidence(claims.delta)}, on a new {evidence.unit} the new controller's expected return minus "
        f"the old one's is at least {at_least(lower)}, with returns clipped to {span}. {evidence.scope} "
        f"It is compared with {evidence.old_description}."
    )
    if broken := int(np.isnan(old).sum()):
        statement += f" {broken} of the old controller's episodes broke, and score the top of the range."
    if broken := int(np.isnan(evidence.returns).sum()):
        statement += f" {broken} of the new controller's episodes broke, and score the bottom of the range."
    if hidden := int(test.hides_loss.sum()):
        statement += (
            f" Clipping favoured the new controller in {hidden} pairs, so the true gain may be lower."
        )
    certificate = {"lower": lower, "delta": claims.delta, "statement": statement, "range": list(span)}
    measured = measured_mean(evidence, evidence.known_returns) - measured_mean(
        evidence, _old_at_its_best(evidence)
    )
    return certificate | {"tasks": evidence.units, "measured": measured, "clipped_below": hidden}


KINDS = {
    "heldout": Kind(
        "Mean return on a new task (held-out)",
        "mean return",
        is_asked=lambda evidence, claims: True,
        build=_mean,
        required=lambda claims: claims.require,
        test=_mean_test,
    ),
    "failure": Kind(
        "Chance of failure on a new task (held-out)",
        "failure rate",
        is_asked=lambda evidence, claims: claims.failures,
        build=_failure,
        required=lambda claims: claims.require_failure,
        test=_failure_test,
        side="upper",
        is_share=True,
        needs_range=False,
    ),
    "improvement": Kind(
        "Gain over the old controller (held-out)",
        "gain",
        is_asked=lambda evidence, claims: claims.compares,
        build=_improvement,
        required=lambda claims: 0.0 - (claims.margin or 0) if claims.compares else None,
        test=_improvement_test,
    ),
    "good_share": Kind(
        "Share of new machines that are good (held-out)",
        "share of good machines",
        is_asked=_asks_good_share,
        build=_good_share,
        is_share=True,
    ),
    "quantile": Kind(
        "Low quantile on a new task (held-out)",
        "quantile",
        is_asked=lambda evidence, claims: claims.quantile,
        build=_quantile,
        needs_range=False,
    ),
    "cvar": Kind(
        "Mean of the worst episodes (held-out)",
        "mean of the worst episodes",
        is_asked=lambda evidence, claims: claims.cvar,
        build=_cvar,
    ),
    "retention": Kind("Mean return on every phase (retention)", "mean return on every phase"),
    "lifetime": Kind("Mean return over the life (lifetime)"),
    "pac_bayes": Kind("Mean return on a new task (PAC-Bayes)"),
}


def certificates_of(evidence: Evidence, claims: Claims, obstacle: str | None) -> dict[str, Certificate]:
    certificates = {}
    for name, kind in KINDS.items():
        if kind.build and kind.is_asked(evidence, claims):
            reason = obstacle or (kind.needs_range and not evidence.return_range and NO_RANGE)
            certificates[name] = withheld(reason, kind.side) if reason else kind.build(evidence, claims)
    return certificates
