"""What needs no simulator: certificates from recorded returns, and the paper's formulas."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.api.arguments import checked
from epic_rl.certificates import paper
from epic_rl.certificates.claims import Claims, Evidence, certify
from epic_rl.certificates.scores import ReturnRange
from epic_rl.errors import InputError
from epic_rl.schema import parse
from epic_rl.storage.returns_file import BROKEN, read_returns


@checked
def certify_returns(
    returns: str | Path | Sequence[float | str | None] | np.ndarray,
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
    """
    asked = {"delta": delta, "fail_below": fail_below, "quantile": quantile, "cvar": cvar}
    asked |= {"cvar_threshold": cvar_threshold, "require": require, "require_failure": require_failure}
    claims, return_range = parse(Claims, asked), ReturnRange.checked(return_range)
    claims.require_consistent(return_range)
    if isinstance(returns, str | Path):
        values, marks_breaks, read = read_returns(Path(returns), column, missing_as_broken)
        where = f"column {read['header']!r} of " if read["header"] else ""
        source = f"{where}{Path(returns).name}, SHA-256 {read['sha256']}"
        if read["empty_rows"]:
            source += f", skipping {read['empty_rows']} empty rows"
    else:
        values, marks_breaks, read = _checked(returns, missing_as_broken), False, None
        ranked = np.sort(np.nan_to_num(values, nan=-np.inf)) + 0.0  # one spelling of NaN and of zero
        source = f"SHA-256 {hashlib.sha256(ranked.astype('<f8').tobytes()).hexdigest()[:12]}"
    scope = (
        f"It covers the policy, tasks and episodes behind these {len(values)} returns ({source}), provided "
        "that the policy was frozen, each is one episode on an independently drawn task, and none that "
        "was started is left out. A log of training does not qualify."
    )
    broken = int(np.isnan(values).sum())
    sees_breaks = bool(marks_breaks or missing_as_broken or broken)
    warnings = []
    if read and not read["header"] and read["first_value"] == "0":
        warnings.append("The first row, 0, was read as a return. If it is pandas' header, add --column 0.")
    if (
        fail_below is not None
        and fail_below <= return_range.low
        and (floored := int(np.sum(values == return_range.low)))
    ):
        warnings.append(
            f"{floored} returns are at the bottom of the range, and do not count as failures. "
            f"If they stand for episodes that did not finish, write {BROKEN!r} in their place."
        )
    result = certify(Evidence(values, return_range, scope, order_free=True, sees_breaks=sees_breaks), claims)
    return result | {
        "mean_return": float(np.sum(np.nan_to_num(values, nan=return_range.low) / len(values))),
        "tasks": len(values),
        "order_free": True,
        "read": read,
        "warnings": warnings,
    }


def _checked(returns: Sequence[float | str | None] | np.ndarray, missing_as_broken: bool) -> np.ndarray:
    try:
        given: np.ma.MaskedArray = np.ma.asarray(returns, object)
        marked = np.ma.filled(given == BROKEN, False)
        values = np.where(marked, np.nan, given.filled(np.nan)).astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The returns must be numbers: {error}.") from None
    if values.ndim != 1 or not len(values):
        raise InputError(f"The returns must be one row of at least one number, not of shape {values.shape}.")
    broken = np.isnan(values) if missing_as_broken else marked
    if len(bad := np.flatnonzero(~np.isfinite(values) & ~broken)):
        raise InputError(
            f"Return {bad[0]} is {values[bad[0]]}. If that episode broke, put {BROKEN!r} in its place, "
            "or pass missing_as_broken=True to count every None and NaN as broken."
        )
    return values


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
