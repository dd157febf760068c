"""What needs no simulator: certificates from recorded returns, and the paper's formulas."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.errors import InputError
from epic_rl.guarantees import paper
from epic_rl.guarantees.claims import Claims, Evidence, certify
from epic_rl.guarantees.heldout import looks_ordered
from epic_rl.guarantees.scores import ReturnRange
from epic_rl.runs.returns_file import read_returns
from epic_rl.schema import parse


def certify_returns(
    returns: str | Path | Sequence[float] | np.ndarray,
    return_range: Sequence[float],
    *,
    column: str | None = None,
    delta: float = 0.05,
    fail_below: float | None = None,
    quantile: float | None = None,
    cvar: float | None = None,
    cvar_threshold: float | None = None,
    require: float | None = None,
    require_failure: float | None = None,
) -> dict[str, Any]:
    """Certificate C from a CSV file or a sequence: one return for each new task, in the order drawn."""
    asked = {"delta": delta, "fail_below": fail_below, "quantile": quantile, "cvar": cvar}
    asked |= {"cvar_threshold": cvar_threshold, "require": require, "require_failure": require_failure}
    claims, span = parse(Claims, asked), ReturnRange.checked(return_range)
    claims.require_consistent(span)
    values = read_returns(Path(returns), column) if isinstance(returns, str | Path) else _checked(returns)
    scope = (
        f"It covers the policy, tasks and episodes behind these {len(values)} returns, provided that "
        "the policy was frozen, each is one episode on an independently drawn task, and none was left out."
    )
    ordered = looks_ordered(values)
    if ordered and np.ptp(values):
        scope += (
            " The values are sorted or trend with their row, so the order-free bound was used. "
            "If they are a log of training, no certificate holds."
        )
    result = certify(Evidence(values, span, scope, ordered=ordered), claims)
    return result | {
        "mean_return": float(np.sum(values / len(values))),
        "tasks": len(values),
        "order_free": ordered,
    }


def _checked(returns: Sequence[float] | np.ndarray) -> np.ndarray:
    try:
        values = np.asarray(returns, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The returns must be numbers: {error}.") from None
    if values.ndim != 1 or not len(values):
        raise InputError(f"The returns must be one row of at least one number, not of shape {values.shape}.")
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise InputError(
            f"Return {bad[0]} is {values[bad[0]]}. Give a broken episode the bottom of the range."
        )
    return values


def theory(**inputs: float | None) -> dict[str, Any]:
    """The paper's formulas, which are not guarantees. The inputs are those of `epic theory`."""
    return paper.formulas(
        parse(paper.Inputs, {key: value for key, value in inputs.items() if value is not None})
    )
