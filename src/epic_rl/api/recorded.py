"""Recorded episodes as evidence: what they are said to cover, and the doubts that they raise."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from epic_rl.api.growing import finished_part
from epic_rl.api.returns import assumption_about, evidence_of, label_doubts, machines_of
from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.doubts import Doubt
from epic_rl.certificates.growing_log import GrowingLog
from epic_rl.certificates.scores import ReturnRange
from epic_rl.errors import InputError
from epic_rl.storage.returns_file import BROKEN, COST, RUNNING, SUCCESS, TERMINATED, Returns


@dataclass(frozen=True)
class Recorded:
    given: Returns
    claims: Claims
    span: ReturnRange
    source: str  # as a statement names it
    old_source: str  # likewise, for returns that are paired with these
    sees_breaks: bool
    has_stated_failures: bool  # a family's requirement has settled what a failure is

    def chosen(self, is_chosen: np.ndarray) -> tuple[Returns, GrowingLog | None]:
        """Of a log that still grows, only the episodes that have finished."""
        return finished_part(self.given, is_chosen) if self.claims.until_decided else (self.given, None)

    def evidence(self, is_chosen: np.ndarray) -> Evidence | None:
        """None if no such episode has finished."""
        own, growing = self.chosen(is_chosen)
        if not len(own.values):
            return None
        machines = machines_of(own) if growing else _fleet(own)
        pairing = "provided that each pair is on one task and chance decided which went first"
        return evidence_of(
            own,
            self.span,
            scope=_scope(own, self.source, machines, growing),
            machines=machines,
            sees_breaks=self.sees_breaks,
            doubts=tuple(
                _doubts(self.given, self.claims, self.span, self.sees_breaks, self.has_stated_failures)
            ),
            old_description=f"{self.old_source}, {pairing}",
            growing=growing,
        )


def _doubts(
    given: Returns, claims: Claims, span: ReturnRange, sees_breaks: bool, is_stated: bool
) -> list[Doubt]:
    doubts = label_doubts(given, claims.assume)
    if claims.require_failure is not None:
        doubts += _uncounted_failures(given, claims, span, sees_breaks, is_stated)
    if given.cut_short:
        cause = (
            f"{given.cut_short:,} episodes were truncated before the horizon, and so had less time to fail."
        )
        doubts.append(Doubt(cause, "Lower family.horizon to match.", "time-limit", voids_bounds=False))
    hides_running = claims.until_decided and given.is_running is None and given.numbers is None
    if hides_running and claims.failures and evidence_of(given, span).failed(claims).all():
        cause = "Every episode in the log failed, and those may only be the first to finish."
        remedy = f"Number the episodes as they start, or give each that has started a row with {RUNNING!r}."
        doubts.append(Doubt(cause, remedy, "all-finished", voids_bounds=False))
    return doubts


def _fleet(given: Returns) -> np.ndarray | None:
    machines = machines_of(given)
    if machines is not None and machines.max() + 1 == len(machines):
        raise InputError(
            "Each group has one return, so that column numbers episodes and not machines. "
            "Name the machines' column, or leave out --group."
        )
    if machines is not None and machines.max() == 0:
        raise InputError(
            "Every return is in one group, and one machine says nothing of a fleet. "
            "To speak of that machine alone, leave out --group."
        )
    return machines


def _uncounted_failures(
    given: Returns, claims: Claims, span: ReturnRange, sees_breaks: bool, is_stated: bool
) -> Iterator[Doubt]:
    """Episodes that look like failures, though the definition of one leaves them out."""
    passes = ~evidence_of(given, span).failed(claims)
    outcomes = given.outcomes
    signs = []
    if COST in outcomes and claims.fail_cost_above is None:
        signs.append((COST, outcomes[COST] > 0, "have a cost", "--fail-cost-above"))
    if TERMINATED in outcomes:
        signs.append((TERMINATED, outcomes[TERMINATED], "were terminated", "--fail-on-termination"))
    if SUCCESS in outcomes:
        signs.append((SUCCESS, ~outcomes[SUCCESS], "did not succeed", "--fail-unless-success"))
    for column, has_sign, description, flag in () if is_stated else signs:
        if count := np.sum(has_sign & passes):
            yield Doubt(
                f"{count:,} episodes {description}, but do not count as failures.",
                f"To count them, add {flag}.",
                assumption=assumption_about("harmless", column, claims.assume),
            )
    if not sees_breaks and (count := np.sum((given.values == span.low) & passes)):
        yield Doubt(
            f"{count:,} returns are at the bottom of the range, but do not count as failures.",
            f"If they stand for episodes that did not finish, write {BROKEN!r} in their place.",
            assumption="lowest-returns",
        )


def _scope(given: Returns, name: str, machines: np.ndarray | None, growing: GrowingLog | None) -> str:
    each = "each is one episode on an independently drawn task"
    if machines is not None:
        each = (
            f"its {machines.max() + 1} machines were drawn independently and played no part in its design, "
            "no machine's number of episodes depended on its results"
        )
    repeated = ""
    if growing:
        repeated = (
            " It holds however often this log is read as it grows, "
            f"and allows for {growing.running} unfinished episodes."
        )
    return (
        f"It covers the policy, tasks and episodes behind these {len(given.values)} returns ({name}), "
        f"provided that the policy was frozen, {each}, and none that was started is left out. "
        f"A log of training does not qualify.{repeated}"
    )
