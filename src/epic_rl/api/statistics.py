"""Certificates from recorded episodes, which need no simulator."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.api.arguments import checked
from epic_rl.api.growing import is_old_arm
from epic_rl.api.recorded import Recorded
from epic_rl.api.returns import (
    GivenReturns,
    given_returns,
    missing_outcomes,
    source_of,
    warnings_of,
)
from epic_rl.certificates.claims import Claims
from epic_rl.certificates.kinds import measured_mean
from epic_rl.certificates.release import ACTIONS, release_verdict
from epic_rl.certificates.requirement import Requirement
from epic_rl.certificates.scores import ReturnRange
from epic_rl.certificates.verdict import certify
from epic_rl.certificates.wording import CAUTION
from epic_rl.config.resolution import FamilySource
from epic_rl.config.settings import Config
from epic_rl.errors import InputError
from epic_rl.storage.folder import config_of
from epic_rl.storage.returns_file import BROKEN, FAILED, Returns


@checked
def certify_returns(
    returns: GivenReturns,
    return_range: Sequence[float] | None = None,
    *,
    family: FamilySource | None = None,
    column: str | None = None,
    missing_as_broken: bool = False,
    delta: float | None = None,
    fail_below: float | None = None,
    fail_cost_above: float | None = None,
    fail_on_termination: bool = False,
    fail_unless_success: bool = False,
    quantile: float | None = None,
    cvar: float | None = None,
    cvar_threshold: float | None = None,
    require: float | None = None,
    require_failure: float | None = None,
    group: str | Sequence[Any] | np.ndarray | None = None,
    good_return: float | None = None,
    against: GivenReturns | None = None,
    margin: float | None = None,
    until_decided: bool = False,
    arm: str | Sequence[Any] | np.ndarray | None = None,
    assume: Sequence[str] = (),
    out: str | Path | None = None,
) -> dict[str, Any]:
    """The held-out certificate, from recorded returns. Returns what `epic certify --json` prints.

    Args:
        returns: A CSV file or a sequence, with one return for each new task, in any order. "broken" in place
            of a return marks an episode that did not finish. With `family`, also a step log.
        return_range: The lowest and highest return, chosen before the returns were seen.
        family: A TOML file or a run folder that gives the range, the requirement and δ.
        column: The file's column of returns. By default, one with a usual name such as "return".
        missing_as_broken: Count None, NaN and empty cells as broken episodes, and do not refuse them.
        delta: The chance that a statement is false. By default 0.05, or the family's.
        fail_below: A return below this is a failure. So is a row that is true in the file's column "failed".
        fail_cost_above: So is a value above this in the file's column "cost".
        fail_on_termination: So is a row that is true in its column "terminated".
        fail_unless_success: So is a row that is not true in its column "is_success".
        quantile: Also bound this quantile of the return, such as 0.1.
        cvar: Also bound the mean of this worst share of episodes, such as 0.1.
        cvar_threshold: A guess at that share's quantile, made without the certifying episodes.
        require: "passed" is false unless this mean return is certified.
        require_failure: "passed" is false unless this failure rate is certified.
        group: If a machine has several episodes: the file's column that names it, or a label for each.
        good_return: With `group`, also bound the share of machines that reach this expected return.
        against: The old controller's returns on the same tasks: another column of the file, or a sequence.
            With `arm`, the old controller's name.
        margin: The new controller passes if it is no more than this much worse than the old.
        until_decided: The log is still growing, and this call may be repeated on it as often as you like.
        arm: For a staged release: the file's column that names each row's controller, or a label for each.
            It implies `until_decided`.
        assume: What you know better than the checks, such as "independent:day".
        out: A new folder for the record: certificate.json, episodes.csv and report.html.
    """
    config = None if family is None else config_of(family)
    span = _range_of(return_range, config)
    if arm is not None and not isinstance(against, str | int):
        raise InputError("--arm needs --against NAME, the old controller's name in that column.")
    is_growing = until_decided or arm is not None
    asked = {
        "delta": config.certificate.delta if config and delta is None else delta,
        "fail_below": fail_below,
        "fail_cost_above": fail_cost_above,
        "fail_on_termination": fail_on_termination,
        "fail_unless_success": fail_unless_success,
        "quantile": quantile,
        "cvar": cvar,
        "cvar_threshold": cvar_threshold,
        "require": require,
        "require_failure": require_failure,
        "good_return": good_return,
        "compares": against is not None,
        "margin": margin,
        "until_decided": is_growing,
        "assume": [
            *(config.certificate.assume if config else ()),
            *([assume] if isinstance(assume, str) else assume),
        ],
    }
    claims = Claims.of(config.requirement if config else Requirement(), asked)
    if is_growing and (quantile or cvar or good_return is not None):
        raise InputError(
            "--quantile, --cvar and --good-return need a finished log. Leave out --until-decided and --arm."
        )
    given = given_returns(
        returns,
        span,
        column=column,
        missing_as_broken=missing_as_broken,
        against=against if arm is None else None,
        group=group,
        arm=arm,
        config=config,
        is_growing=is_growing,
    )
    claims = _with_marked_failures(claims, given)
    claims.require_consistent(span, has_machines=given.groups is not None)
    if missing := missing_outcomes(given, claims):
        raise InputError(f"That definition of a failure needs a file with a column {missing[0]!r}.")
    recorded = Recorded(
        given,
        claims,
        span,
        source=source_of(returns, given),
        old_source=f"column {against!r}" if isinstance(against, str) else "the other returns",
        sees_breaks=BROKEN in given.outcomes or missing_as_broken or bool(np.isnan(given.values).any()),
        has_stated_failures=bool(config and config.requirement.failures),
    )
    return _judged(recorded, old_arm=None if arm is None else str(against), out=out)


def _judged(recorded: Recorded, old_arm: str | None, out: str | Path | None) -> dict[str, Any]:
    given = recorded.given
    claims = recorded.claims
    is_old = np.zeros(len(given.values), bool) if old_arm is None else is_old_arm(given, old_arm)
    reading = {
        "order_free": True,
        "played_in": "recording",
        "read": given.read,
        "source": recorded.source,
        "warnings": warnings_of(given),
    }
    if (evidence := recorded.evidence(~is_old)) is None:
        return _nothing_finished(is_staged=old_arm is not None) | reading
    if old_arm is None:
        result = certify(evidence, claims)
    else:
        result = release_verdict(evidence, recorded.evidence(is_old), claims)
    result |= {"mean_return": measured_mean(evidence, evidence.returns), "tasks": evidence.units}
    result |= {"episodes": len(evidence.returns), **reading}
    if evidence.growing:
        result["running"] = evidence.growing.running
    if out is None:
        return result
    from epic_rl.reports import record as pages  # these are slow to import
    from epic_rl.storage.records import Episodes, Record

    record = Record(Path(out))
    episodes = Episodes.of(evidence, claims, {"machine": recorded.chosen(~is_old)[0].groups})
    with record.reserved():
        return pages.recorded(record, result, evidence, claims, episodes, replay=None, inputs={})


def _range_of(stated: Sequence[float] | None, config: Config | None) -> ReturnRange:
    ends = config.family.return_range if config and stated is None else stated
    if ends is None:
        raise InputError(
            "--returns needs --range LOW HIGH, or a --family with a return_range, "
            "chosen before looking at the returns."
        )
    return ReturnRange.checked(ends)


def _nothing_finished(is_staged: bool) -> dict[str, Any]:
    result = {"certificates": {}, "passed": False, "verdict": "undecided", "caution": CAUTION, "doubts": []}
    result |= {
        "unmet": ["The controller has finished no episode yet."],
        "mean_return": None,
        "tasks": 0,
        "episodes": 0,
    }
    return result | {"release": ACTIONS["undecided"]} if is_staged else result


def _with_marked_failures(claims: Claims, given: Returns) -> Claims:
    """A file's own column of failures always counts. If it marks none, nobody need be asking about them."""
    marked = given.outcomes.get(FAILED)
    if marked is not None and (marked.any() or claims.failures or claims.require_failure):
        return claims.model_copy(update={"fail_if_marked": True})
    return claims
