"""Recorded returns as users give them: a file or a sequence, perhaps with pairs or machines."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.errors import InputError
from epic_rl.storage.returns_file import BROKEN, Returns, read_returns

GivenReturns = str | Path | Sequence[float | str | None] | np.ndarray


def given_returns(
    returns: GivenReturns,
    column: str | None,
    missing_as_broken: bool,
    old: Any,
    group: Any,
    outcomes: Collection[str] = (),
) -> Returns:
    is_file = isinstance(returns, str | Path)
    for name, value in (("against", old), ("group", group)):
        if value is not None and (isinstance(value, str) != is_file or not isinstance(value, Collection)):
            raise InputError(f"{name} must be a column's name for a file, and a sequence for a sequence.")
    if isinstance(returns, str | Path):
        return read_returns(Path(returns), column, missing_as_broken, old, group, outcomes)
    values = _checked(returns, missing_as_broken)
    for name, value in (("against", old), ("group", group)):
        if value is not None and len(value) != len(values):
            raise InputError(
                f"{name} has {len(value)} entries for {len(values)} returns, so some are unpaired."
            )
    if group is not None and any(label is None or label != label for label in group):
        raise InputError("group has a missing label. Name the machine of every return.")
    old = None if old is None else _checked(old, missing_as_broken)
    return Returns(values, old=old, groups=None if group is None else [str(label) for label in group])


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


def machines_of(given: Returns) -> np.ndarray | None:
    """Numbered as they first appear. Spelling is ignored, since two names would count one machine twice."""
    if given.groups is None:
        return None
    numbers: dict[str, int] = {}
    machines = np.array([numbers.setdefault(_spelling(label), len(numbers)) for label in given.groups])
    if len(numbers) == len(machines):
        raise InputError(
            "Each group has one return, so that column numbers episodes and not machines. "
            "Name the machines' column, or leave out --group."
        )
    if len(numbers) == 1:
        raise InputError(
            "Every return is in one group, and one machine says nothing of a fleet. "
            "To speak of that machine alone, leave out --group."
        )
    return machines


def _spelling(label: str) -> str:
    return " ".join(label.casefold().split()).removesuffix(".0").lstrip("0")


def source_of(returns: GivenReturns, given: Returns) -> str:
    if read := given.read:
        where = f"column {read['header']!r} of " if read["header"] else ""
        skipped = f", skipping {read['empty_rows']} empty rows" if read["empty_rows"] else ""
        return f"{where}{Path(str(returns)).name}, SHA-256 {read['sha256']}{skipped}"
    ranked = np.sort(np.nan_to_num(given.values, nan=-np.inf)) + 0.0  # one spelling of NaN and of zero
    return f"SHA-256 {hashlib.sha256(ranked.astype('<f8').tobytes()).hexdigest()[:12]}"


def warnings_of(given: Returns) -> list[str]:
    warnings = []
    if given.read and not given.read["header"] and given.read["first_value"] == "0":
        warnings.append("The first row, 0, was read as a return. If it is pandas' header, add --column 0.")
    if given.repeats_in:
        warnings.append(
            f"Values repeat in the column {given.repeats_in!r}. Episodes on one machine are not independent, "
            f"so this result does not hold for a new machine unless you add --group {given.repeats_in!r}."
        )
    return warnings
