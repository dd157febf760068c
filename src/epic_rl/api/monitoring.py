"""Watching a deployed controller's returns for a sign that its certificate or requirement no longer holds."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from epic_rl.api.arguments import checked
from epic_rl.api.returns import (
    GivenReturns,
    evidence_of,
    given_returns,
    label_doubts,
    machines_of,
    missing_outcomes,
    warnings_of,
)
from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.doubts import Assumption, Doubt, review
from epic_rl.certificates.kinds import KINDS
from epic_rl.certificates.scores import ReturnRange
from epic_rl.certificates.watches import Source, Watch, trusts_range, watches_of
from epic_rl.certificates.wording import Certificate
from epic_rl.errors import InputError
from epic_rl.schema import OpenShare, Section, Whole, parse
from epic_rl.storage.records import Record
from epic_rl.storage.returns_file import COST, FAILED, SUCCESS, TERMINATED, Returns

Alarms = dict[str, int | None]  # by kind of certificate: how many returns were read at the alarm


class _Request(Section):
    period: Annotated[Whole, Field(ge=1, le=10**12)]
    delta: OpenShare
    assume: tuple[Assumption, ...]


@checked
def monitor(
    record: str | Path,
    *,
    returns: GivenReturns,
    column: str | None = None,
    group: str | Sequence[Any] | np.ndarray | None = None,
    missing_as_broken: bool = False,
    period: int = 1000,
    delta: float = 0.05,
    assume: Sequence[str] = (),
) -> dict[str, Any]:
    """Alarm if a certificate or its requirement no longer holds. Returns what `epic monitor --json` prints.

    Args:
        record: The folder that `certify` wrote with `out`.
        returns: A CSV file or a sequence, with every return since deployment, oldest first.
        column: The file's column of returns. By default, one with a usual name such as "return".
        group: If a machine has several episodes: the file's column that names it, or a label for each.
        missing_as_broken: Count None, NaN and empty cells as broken episodes, and do not refuse them.
        period: The number of returns over which `delta` holds. With `group`, half of it is spent on those.
        delta: The chance of a false alarm.
        assume: What you know better than the checks, such as "independent:day".
    """
    request = parse(_Request, {"period": period, "delta": delta, "assume": assume})
    stored = Record(Path(record)).read()
    certificates = stored["certificates"]
    claims = parse(Claims, stored["claims"], "claims.")
    span = ReturnRange.checked(stored["return_range"]) if stored["return_range"] else None
    given = given_returns(returns, span, column=column, missing_as_broken=missing_as_broken, group=group)
    evidence = evidence_of(given, span, machines=machines_of(given))
    watches = watches_of(certificates, claims, evidence, _visible_failures(evidence, given, claims))
    doubts = [*label_doubts(given, request.assume), *_blind_spots(stored, given, claims)]
    if not watches:
        causes = (doubt.message for doubt in doubts)
        raise InputError(
            " ".join([f"{record} certifies nothing that these returns could contradict.", *causes])
        )

    each_delta = request.delta / len({watch.quantity for watch in watches})
    alarms: dict[Source, Alarms] = {"certificate": {}, "requirement": {}}
    for watch in watches:
        alarms[watch.source][watch.kind] = watch.alarm(evidence.machines, request.period, each_delta)
    unmet = _alarm_messages(alarms)
    if loss := _first_loss(certificates, evidence):
        alarms["certificate"]["heldout"] = min(loss, alarms["certificate"].get("heldout") or loss)
        unmet.append(
            f"Alarm after {loss:,} returns: {evidence.returns[loss - 1]:.10g} lies below the range {span}, "
            "and the certified mean return does not cover such losses."
        )
    if not unmet:
        doubts += _too_few_machines(watches, evidence.machines, request.period, each_delta)
    reviewed = review(doubts, request.assume)
    unmet += reviewed.doubts
    return {
        "alarm_at": min((rows for each in alarms.values() for rows in each.values() if rows), default=None),
        "alarms": alarms["certificate"],
        "requirement_alarms": alarms["requirement"],
        "broke": [source for source, each in alarms.items() if any(each.values())],
        "certified": {kind: KINDS[kind].headline(certificates[kind]) for kind in alarms["certificate"]},
        "required": {
            kind: KINDS[kind].wanted(certificates[kind]["required"]) for kind in alarms["requirement"]
        },
        "returns": len(given.values),
        "statement": _statement(request, evidence, certificates) + reviewed.notes,
        "passed": not unmet,
        "unmet": unmet,
        "doubts": reviewed.doubts,
        "assumed": reviewed.assumed,
        "read": given.read,
        "warnings": warnings_of(given),
    }


def _visible_failures(evidence: Evidence, given: Returns, claims: Claims) -> np.ndarray | None:
    """By the column of failures, and by as much of the record's rule as the log has columns for."""
    visible = Claims(
        fail_below=claims.fail_below,
        fail_cost_above=claims.fail_cost_above if COST in given.outcomes else None,
        fail_on_termination=claims.fail_on_termination and TERMINATED in given.outcomes,
        fail_unless_success=claims.fail_unless_success and SUCCESS in given.outcomes,
        fail_if_marked=FAILED in given.outcomes,
    )
    return evidence.failed(visible) if visible.failures else None


def _blind_spots(stored: dict[str, Any], given: Returns, claims: Claims) -> Iterator[Doubt]:
    """What the record speaks of, and the log does not show."""
    if FAILED not in given.outcomes and (missing := missing_outcomes(given, claims)):
        columns = "" if FAILED in missing else f", or else {' and '.join(map(repr, missing))}"
        yield Doubt(
            "Failures are not watched in full, because the log does not show them.",
            f"Give a file with a column {FAILED!r}{columns}.",
        )
    if stored["unit"] == "machine" and given.groups is None and not given.shared_labels:
        yield Doubt(
            "The certificate is about a new machine, and no --group says which one played each episode.",
            "Name the machines' column with --group.",
            assumption="independent:machine",
        )


def _first_loss(certificates: Mapping[str, Certificate], evidence: Evidence) -> int | None:
    """How many returns were read at the first below the range, which breaks a condition for certain."""
    if evidence.return_range is None or not trusts_range(certificates):
        return None
    below = np.flatnonzero(evidence.returns < evidence.return_range.low)
    return int(below[0]) + 1 if len(below) else None


def _too_few_machines(
    watches: list[Watch], machines: np.ndarray | None, period: int, delta: float
) -> list[Doubt]:
    """A few poor machines may be bad luck, so they raise no alarm. But silence would mislead."""
    return [
        Doubt(
            f"Every machine in the log misses the {watch.source}'s {KINDS[watch.kind].subject}, "
            "though they are too few to show that a new machine would.",
            "Inspect them.",
        )
        for watch in watches
        if machines is not None and watch.is_missed_by_every(machines, period, delta)
    ]


def _alarm_messages(alarms: Mapping[Source, Alarms]) -> list[str]:
    outcomes = {"certificate": "certified {} no longer holds", "requirement": "required {} is not met"}
    return [
        f"Alarm after {rows:,} returns: the {outcomes[source].format(KINDS[kind].subject)}."
        for source, each in alarms.items()
        for kind, rows in each.items()
        if rows
    ]


def _statement(request: _Request, evidence: Evidence, certificates: Mapping[str, Certificate]) -> str:
    if evidence.machines is None:
        promise = (
            "While all that is watched holds for each task in turn, the chance of an alarm within "
            f"{request.period:,} tasks is at most {request.delta:g}."
        )
    else:
        promise = (
            "While all that is watched holds for a new machine, and no machine declines from its own past "
            f"to below it, the chance of ever raising an alarm is at most {request.delta:g}."
        )
    if "improvement" in certificates:
        promise += " The gain over the old controller is not watched, since that one no longer plays."
    return f"{promise} No alarm certifies nothing."
