"""Watching a deployed controller's returns for a sign that its certificate no longer holds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from epic_rl.api.arguments import checked
from epic_rl.api.returns import GivenReturns, given_returns, machines_of, warnings_of
from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.kinds import KINDS
from epic_rl.certificates.monitor import first_alarm
from epic_rl.certificates.scores import ReturnRange
from epic_rl.errors import InputError
from epic_rl.schema import OpenShare, Section, Whole, parse
from epic_rl.storage.records import Record
from epic_rl.storage.returns_file import Returns


class _Request(Section):
    period: Annotated[Whole, Field(ge=1, le=10**12)]
    delta: OpenShare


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
) -> dict[str, Any]:
    """Alarm if returns show that a certificate no longer holds. Returns what `epic monitor --json` prints.

    Args:
        record: The folder that `certify` wrote with `out`.
        returns: A CSV file or a sequence, with every return since deployment, oldest first.
        column: The file's column of returns. By default, one with a usual name such as "return".
        group: If a machine has several episodes: the file's column that names it, or a label for each.
        missing_as_broken: Count None, NaN and empty cells as broken episodes, and do not refuse them.
        period: The number of returns, or of machines, over which `delta` holds.
        delta: The chance of a false alarm within that period.
    """
    request, stored = parse(_Request, {"period": period, "delta": delta}), Record(Path(record)).read()
    claims = parse(Claims, stored["claims"], "claims.")
    span = ReturnRange.checked(stored["return_range"]) if stored["return_range"] else None
    needed = ["cost"] * (claims.fail_cost_above is not None) + ["terminated"] * claims.fail_on_termination
    needed += ["is_success"] * claims.fail_unless_success
    given = given_returns(
        returns, column, missing_as_broken, None, group, [*needed, "failed"] if needed else []
    )
    evidence, warnings = Evidence(given.values, span, "", machines=machines_of(given)), warnings_of(given)
    certificates, watched = stored["certificates"], {}
    if span and (lower := certificates["heldout"]["lower"]) is not None:
        watched["heldout"] = span.scores(given.values), span.to_score(lower)
    if (upper := certificates.get("failure", {}).get("upper")) is not None:
        if (failed := _failed(given, claims, needed)) is None:
            columns = " and ".join(map(repr, needed))
            warnings.append(f"Failures are not watched: that needs a column 'failed', or else {columns}.")
        else:
            watched["failure"] = 1.0 - failed, 1 - upper
    if not (watched := {name: each for name, each in watched.items() if 0 < each[1] < 1}):
        raise InputError(
            " ".join([f"{record} certifies nothing that these returns could contradict.", *warnings])
        )
    if stored["unit"] == "machine" and group is None:
        warnings.append(
            "The certificate is about a new machine. Unless each row is another one, add --group."
        )
    alarms = {
        name: _rows_read(
            first_alarm(evidence.by_unit(scores), mean, request.period, request.delta / len(watched)),
            evidence,
        )
        for name, (scores, mean) in watched.items()
    }
    unmet = [
        f"Alarm after {rows:,} returns: the certified {KINDS[name].subject} no longer holds."
        for name, rows in alarms.items()
        if rows
    ]
    return {
        "alarm_at": min(filter(None, alarms.values()), default=None),
        "alarms": alarms,
        "certified": {name: KINDS[name].headline(certificates[name]) for name in watched},
        "returns": len(given.values),
        "statement": (
            f"While the certificate holds for each {evidence.unit} in turn, the chance of an alarm within "
            f"{request.period:,} {evidence.unit}s is at most {request.delta:g}. No alarm certifies nothing."
        ),
        "passed": not unmet,
        "unmet": unmet,
        "read": given.read,
        "warnings": warnings,
    }


def _failed(given: Returns, claims: Claims, needed: list[str]) -> np.ndarray | None:
    outcomes = given.outcomes
    if all(name in outcomes for name in needed):
        return claims.failed(given.values, *map(outcomes.get, ("terminated", "cost", "is_success")))
    return outcomes["failed"] | np.isnan(given.values) if "failed" in outcomes else None


def _rows_read(units: int | None, evidence: Evidence) -> int | None:
    if units is None or evidence.machines is None:
        return units
    return int(np.flatnonzero(evidence.machines < units)[-1]) + 1
