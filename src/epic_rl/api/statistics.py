"""What needs no simulator: certificates from recorded returns, and the paper's formulas."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.api.arguments import checked
from epic_rl.api.returns import GivenReturns, given_returns, machines_of, source_of, warnings_of
from epic_rl.certificates import paper
from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.scores import ReturnRange
from epic_rl.certificates.verdict import certify
from epic_rl.schema import parse
from epic_rl.storage.returns_file import BROKEN, Returns


@checked
def certify_returns(
    returns: GivenReturns,
    return_range: Sequence[float],
    *,
    column: str | None = None,
    missing_as_broken: bool = False,
    delta: float = 0.05,
    fail_below: float | None = None,
    quantile: float | None = None,
    cvar: float | None = None,
    cvar_threshold: float | None = None,
    require: float | None = None,
    require_failure: float | None = None,
    group: str | Sequence[Any] | np.ndarray | None = None,
    good_return: float | None = None,
    against: GivenReturns | None = None,
    margin: float | None = None,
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
        fail_below: A return below this is a failure.
        quantile: Also bound this quantile of the return, such as 0.1.
        cvar: Also bound the mean of this worst share of episodes, such as 0.1.
        cvar_threshold: A guess at that share's quantile, made without the certifying episodes.
        require: "passed" is false unless this mean return is certified.
        require_failure: "passed" is false unless this failure rate is certified.
        group: If a machine has several episodes: the file's column that names it, or a label for each.
        good_return: With `group`, also bound the share of machines that reach this expected return.
        against: The old controller's returns on the same tasks: another column of the file, or a sequence.
        margin: The new controller passes if it is no more than this much worse than the old.
        out: A new folder for the record: certificate.json, episodes.csv and report.html.
    """
    asked = {"delta": delta, "fail_below": fail_below, "quantile": quantile, "cvar": cvar}
    asked |= {"cvar_threshold": cvar_threshold, "require": require, "require_failure": require_failure}
    asked |= {"good_return": good_return, "compares": against is not None, "margin": margin}
    claims, return_range = parse(Claims, asked), ReturnRange.checked(return_range)
    claims.require_consistent(return_range, group is not None)
    given = given_returns(returns, column, missing_as_broken, against, group)
    values, read, machines = given.values, given.read, machines_of(given)
    name, warnings = source_of(returns, given), warnings_of(given)
    sees_breaks = bool(given.marks_breaks or missing_as_broken or np.isnan(values).any())
    if (
        fail_below is not None
        and fail_below <= return_range.low
        and (floored := int(np.sum(values == return_range.low)))
    ):
        warnings.append(
            f"{floored} returns are at the bottom of the range, and do not count as failures. "
            f"If they stand for episodes that did not finish, write {BROKEN!r} in their place."
        )
    old_words = f"column {against!r}" if isinstance(against, str) else "the other returns"
    old_words += (
        ", provided that each pair is on one task and that chance decided which of the two went first"
    )
    evidence = Evidence(
        values, return_range, _scope(given, name, machines), order_free=True, sees_breaks=sees_breaks
    )
    evidence = replace(evidence, machines=machines, old_returns=given.old, old_words=old_words)
    result = certify(evidence, claims)
    result |= {"mean_return": result["certificates"]["heldout"]["measured"], "tasks": evidence.units}
    result |= {
        "episodes": len(values),
        "order_free": True,
        "read": read,
        "source": name,
        "warnings": warnings,
    }
    if out is None:
        return result
    from epic_rl.reports.record import recorded  # these are slow to import
    from epic_rl.storage.records import Episodes, Record

    (record := Record(Path(out))).reserve()
    return recorded(
        record, result, evidence, claims, Episodes.of(evidence, claims, {"machine": given.groups}), None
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
    return paper.formulas(
        parse(paper.Inputs, {key: value for key, value in inputs.items() if value is not None})
    )
