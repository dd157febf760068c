"""What needs no simulator: certificates from recorded returns, and the paper's formulas."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.api.arguments import checked
from epic_rl.api.returns import (
    GivenReturns,
    assumption_about,
    evidence_of,
    given_returns,
    label_doubts,
    machines_of,
    missing_outcomes,
    source_of,
    warnings_of,
)
from epic_rl.certificates import paper
from epic_rl.certificates.claims import Claims
from epic_rl.certificates.doubts import Doubt
from epic_rl.certificates.kinds import measured_mean
from epic_rl.certificates.scores import ReturnRange
from epic_rl.certificates.verdict import certify
from epic_rl.errors import InputError
from epic_rl.schema import parse
from epic_rl.storage.returns_file import BROKEN, COST, FAILED, SUCCESS, TERMINATED, Returns


@checked
def certify_returns(
    returns: GivenReturns,
    return_range: Sequence[float],
    *,
    column: str | None = None,
    missing_as_broken: bool = False,
    delta: float = 0.05,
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
    assume: Sequence[str] = (),
    out: str | Path | None = None,
) -> dict[str, Any]:
    """The held-out certificate, from recorded returns. Returns what `epic certify --json` prints.

    Args:
        returns: A CSV file or a sequence, with one return for each new task, in any order. "broken" in place
            of a return marks an episode that did not finish.
        return_range: The lowest and highest return, chosen before the returns were seen.
        column: The file's column of returns. By default, one with a usual name such as "return".
        missing_as_broken: Count None, NaN and empty cells as broken episodes, and do not refuse them.
        delta: The chance that a statement is false.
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
        margin: The new controller passes if it is no more than this much worse than the old.
        assume: What you know better than the checks, such as "independent:day".
        out: A new folder for the record: certificate.json, episodes.csv and report.html.
    """
    span = ReturnRange.checked(return_range)
    asked = {
        "delta": delta,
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
        "assume": assume,
    }
    claims = parse(Claims, asked)
    given = given_returns(
        returns, span, column=column, missing_as_broken=missing_as_broken, against=against, group=group
    )
    claims = _with_marked_failures(claims, given)
    claims.require_consistent(span, has_machines=group is not None)
    if missing := missing_outcomes(given, claims):
        raise InputError(f"That definition of a failure needs a file with a column {missing[0]!r}.")
    machines = _fleet(given)
    source = source_of(returns, given)
    sees_breaks = BROKEN in given.outcomes or missing_as_broken or bool(np.isnan(given.values).any())
    doubts = label_doubts(given, claims.assume)
    if require_failure is not None:
        doubts += _uncounted_failures(given, claims, span, sees_breaks)
    old = f"column {against!r}" if isinstance(against, str) else "the other returns"
    evidence = evidence_of(
        given,
        span,
        scope=_scope(given, source, machines),
        machines=machines,
        sees_breaks=sees_breaks,
        doubts=tuple(doubts),
        old_description=f"{old}, provided that each pair is on one task and chance decided which went first",
    )
    result = certify(evidence, claims) | {
        "mean_return": measured_mean(evidence, evidence.returns),
        "tasks": evidence.units,
        "episodes": len(given.values),
        "order_free": True,
        "played_in": "recording",
        "read": given.read,
        "source": source,
        "warnings": warnings_of(given),
    }
    if out is None:
        return result
    from epic_rl.reports.record import recorded  # these are slow to import
    from epic_rl.storage.records import Episodes, Record

    record = Record(Path(out))
    episodes = Episodes.of(evidence, claims, {"machine": given.groups})
    with record.reserved():
        return recorded(record, result, evidence, claims, episodes, replay=None, inputs={})


def _with_marked_failures(claims: Claims, given: Returns) -> Claims:
    """A file's own column of failures always counts. If it marks none, nobody need be asking about them."""
    marked = given.outcomes.get(FAILED)
    if marked is not None and (marked.any() or claims.failures or claims.require_failure):
        return claims.model_copy(update={"fail_if_marked": True})
    return claims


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
    given: Returns, claims: Claims, span: ReturnRange, sees_breaks: bool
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
    for column, has_sign, description, flag in signs:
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


def _scope(given: Returns, name: str, machines: np.ndarray | None) -> str:
    each = "each is one episode on an independently drawn task"
    if machines is not None:
        each = (
            f"its {machines.max() + 1} machines were drawn independently and played no part in its design, "
            "no machine's number of episodes depended on its results"
        )
    return (
        f"It covers the policy, tasks and episodes behind these {len(given.values)} returns ({name}), "
        f"provided that the policy was frozen, {each}, and none that was started is left out. "
        "A log of training does not qualify."
    )


def theory(**inputs: float | None) -> dict[str, Any]:
    """The paper's formulas, which are not guarantees. Each is computed if its inputs are given.

    Args:
        **inputs: Any of `tasks` (K), `memory` (N), `horizon` (H), `kl`, `samples`, `radius` (r), `s_min`,
            `kappa`, `epsilon`, `prior_rate` (λ), `prior_decay` (α) and `delta`. `epic theory --help` explains
            each.
    """
    given = {name: value for name, value in inputs.items() if value is not None}
    return paper.formulas(parse(paper.Inputs, given))
