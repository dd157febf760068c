"""Recorded returns as users give them: a file or a sequence, perhaps with pairs or machines."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.doubts import Doubt
from epic_rl.certificates.scores import ReturnRange
from epic_rl.config.settings import Config, LogSettings
from epic_rl.csv_reader import key_of
from epic_rl.envs.loading import load_family
from epic_rl.errors import InputError
from epic_rl.labels import label_numbers
from epic_rl.step_logs.episodes import StepLog
from epic_rl.step_logs.returns import returns_of, step_log_at
from epic_rl.storage.returns_file import BROKEN, COST, FAILED, SUCCESS, TERMINATED, Returns, read_returns

GivenReturns = str | Path | Sequence[float | str | None] | np.ndarray


def given_returns(
    returns: GivenReturns,
    return_range: ReturnRange | None,
    *,
    column: str | None,
    missing_as_broken: bool,
    against: Any = None,
    group: Any = None,
    arm: Any = None,
    config: Config | None = None,
    is_growing: bool = False,
) -> Returns:
    """`config` is of the family, without which a step log cannot be read."""
    is_file = isinstance(returns, str | Path)
    named = {"against": against, "group": group, "arm": arm}
    companions = {name: value for name, value in named.items() if value is not None}
    for name, value in companions.items():
        if isinstance(value, str) != is_file or not isinstance(value, Collection):
            raise InputError(f"{name} must be a column's name for a file, and a sequence for a sequence.")
    if isinstance(returns, str | Path):
        logs = config.logs if config else LogSettings()
        log = (
            None
            if column
            else step_log_at(Path(returns), logs.model_copy(update={"machine": group or logs.machine}))
        )
        if log:
            return _returns_of_steps(log, config, against, arm, is_growing)
        given = read_returns(Path(returns), column, missing_as_broken, against, group, arm, is_growing)
        # At the bottom of the range, a header that is taken for a return can only lower the bounds.
        if _may_begin_with_header(given) and not (return_range and return_range.low >= 0):
            raise InputError(
                f"{returns} begins with 0, which may be a return or pandas' header. "
                "Add a first row 'return', or give --column 0."
            )
        return given
    values = _checked(returns, missing_as_broken)
    for name, value in companions.items():
        if len(value) != len(values):
            raise InputError(
                f"{name} has {len(value)} entries for {len(values)} returns, so some are unpaired."
            )
    for name, what in (("group", "machine"), ("arm", "controller")):
        if any(
            label is None or label != label or not str(label).strip() for label in companions.get(name, ())
        ):
            raise InputError(f"{name} has a missing label. Name the {what} of every return.")
    return Returns(
        values,
        old=None if against is None else _checked(against, missing_as_broken),
        groups=None if group is None else [str(label) for label in group],
        arms=None if arm is None else [str(label) for label in arm],
    )


def _returns_of_steps(
    log: StepLog, config: Config | None, against: str | None, arm: str | None, is_growing: bool
) -> Returns:
    if config is None:
        raise InputError(
            f"{log.path} has a row for each step. `certify --returns` reads that with --family. "
            "If each row is an episode, name its returns with --column."
        )
    if against is not None:
        raise InputError("In a step log, --against needs --arm, the column that names each row's controller.")
    horizon = config.family.horizon or load_family(config.family).horizon
    return returns_of(log, horizon, config.family.cost_key, arm, is_growing)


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
    bad = np.flatnonzero(~np.isfinite(values) & ~broken)
    if len(bad):
        raise InputError(
            f"Return {bad[0]} is {values[bad[0]]}. If that episode broke, put {BROKEN!r} in its place, "
            "or pass missing_as_broken=True to count every None and NaN as broken."
        )
    return values


def _may_begin_with_header(given: Returns) -> bool:
    return given.read is not None and not given.read["header"] and given.read["first_value"] == "0"


def machines_of(given: Returns) -> np.ndarray | None:
    return None if given.groups is None else label_numbers(given.groups)


def evidence_of(
    given: Returns, return_range: ReturnRange | None, scope: str = "", **further: Any
) -> Evidence:
    return Evidence(
        given.values,
        return_range,
        scope,
        order_free=True,
        terminated=given.outcomes.get(TERMINATED),
        costs=given.outcomes.get(COST),
        successes=given.outcomes.get(SUCCESS),
        marked=given.outcomes.get(FAILED),
        old_returns=given.old,
        **further,
    )


def missing_outcomes(given: Returns, claims: Claims) -> list[str]:
    """The columns that the definition of a failure needs, and that were not given."""
    is_needed = {
        COST: claims.fail_cost_above is not None,
        TERMINATED: claims.fail_on_termination,
        SUCCESS: claims.fail_unless_success,
        FAILED: claims.fail_if_marked,
    }
    return [name for name in is_needed if is_needed[name] and name not in given.outcomes]


def assumption_about(kind: str, column: str, assumed: Collection[str]) -> str:
    """In the user's own spelling of the column, if they made it."""
    assumption = f"{kind}:{column}"
    return next((own for own in assumed if key_of(own) == key_of(assumption)), assumption)


def label_doubts(given: Returns, assumed: Collection[str]) -> list[Doubt]:
    samples = "rows" if given.groups is None else "groups"
    return [
        Doubt(
            f"Several {samples} have one label in the column {column!r}, as in rows {first} and {second}, "
            "so they may belong together.",
            f"If it names a machine, a site or a batch, give --group {column!r}.",
            assumption=assumption_about("independent", column, assumed),
        )
        for column, (first, second) in given.shared_labels.items()
    ]


def source_of(returns: GivenReturns, given: Returns) -> str:
    if read := given.read:
        where = f"column {read['header']!r} of " if read["header"] else ""
        skipped = f", skipping {read['empty_rows']} empty rows" if read["empty_rows"] else ""
        return f"{where}{Path(str(returns)).name}, SHA-256 {read['sha256']}{skipped}"
    ranked = np.sort(np.nan_to_num(given.values, nan=-np.inf)) + 0.0  # one spelling of NaN and of zero
    return f"SHA-256 {hashlib.sha256(ranked.astype('<f8').tobytes()).hexdigest()[:12]}"


def warnings_of(given: Returns) -> list[str]:
    if _may_begin_with_header(given):
        return ["The first row, 0, was read as a return. If it is pandas' header, add --column 0."]
    return []
