"""Returns that any library's policy earned, from a CSV file."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epic_rl import limits
from epic_rl.csv_reader import Column, Sheet, key_of
from epic_rl.errors import InputError, unknown
from epic_rl.summary_rows import refuse_summaries

BROKEN = "broken"
_MISSING = {"", "nan", "na", "n/a", "#n/a", "none", "null"}
_MARKS = {"": False, "0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
_USUAL_NAMES = (
    "return",
    "reward",
    "episode_return",
    "r",
    "returns",
    "rewards",
    "episode_reward",
    "episodic_return",
)


class Returns(NamedTuple):
    values: np.ndarray  # in the file's order, with NaN for a broken episode
    marks_breaks: bool  # the file has a column for that
    read: dict[str, Any]  # enough for a person to see that it was read as they meant


def read_returns(path: Path, column: str | None, missing_as_broken: bool = False) -> Returns:
    wanted = _USUAL_NAMES if column is None else (key_of(column),)
    sheet = Sheet(path, lambda name: key_of(name) in wanted)
    flags = [index for index, name in enumerate(sheet.names) if key_of(name) == BROKEN]
    indices = [_index(sheet, column, wanted), *flags]
    # In a single column, a spreadsheet saves an empty cell as an empty row.
    body = sheet.body(indices, limits.RETURN_ROWS, keep_gaps=missing_as_broken and len(sheet.names) == 1)
    if body.cut_short:
        raise InputError(
            f"{path}, row {body.cut_short} has fewer cells than the header, so it may be cut off or "
            "shifted. Complete it, with empty cells if need be."
        )
    returns = body.columns[0]
    broken = _broken(sheet, returns, body.columns[1:], missing_as_broken)
    whole, values = returns.where(~broken), np.full(len(broken), np.nan)
    values[~broken] = numbers = sheet.numbers([whole])[0]
    labels = [label.where(~broken) for label in body.labels]
    refuse_summaries(sheet, labels, [numbers], whole.rows, drawn=True)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    read: dict[str, Any] = {"header": returns.name or None, "header_row": sheet.header_row or None}
    read |= {"first_value": returns.cells[0], "first_row": returns.rows[0]}
    return Returns(values, bool(flags), read | {"empty_rows": body.empty_rows, "sha256": digest})


def _broken(sheet: Sheet, returns: Column, flags: list[Column], missing_as_broken: bool) -> np.ndarray:
    broken = np.zeros(len(returns.cells), bool)
    for flag in flags:
        for position, cell in enumerate(flag.cells):
            if (mark := _MARKS.get(cell.lower().removesuffix(".0"))) is None:
                raise sheet.bad_cell(flag, position, "is neither true nor false")
            broken[position] |= mark
    for position, cell in enumerate(map(str.lower, returns.cells)):
        if cell == BROKEN or (missing_as_broken and cell in _MISSING):
            broken[position] = True
        elif cell in _MISSING and not broken[position]:
            remedy = f"If that episode broke, write {BROKEN!r} there, or add --missing-as-broken"
            raise sheet.bad_cell(returns, position, "is not a number", remedy)
        elif " " in cell and not returns.name:
            remedy = "Separate columns with commas, and add a header"
            raise sheet.bad_cell(returns, position, "may be two columns", remedy)
    return broken


def _index(sheet: Sheet, column: str | None, wanted: tuple[str, ...]) -> int:
    path = sheet.path
    names = [name for name in sheet.names if name]
    matches = [index for index, name in enumerate(sheet.names) if key_of(name) in wanted]
    if column is not None and sheet.names.count(column) == 1:
        matches = [sheet.names.index(column)]
    if not names and (column is not None or len(sheet.names) > 1):
        raise InputError(f"{path} has no header. Add a first row that names its columns, one as 'return'.")
    if not matches and column is not None:
        raise InputError(f"{path}: {unknown('column', column, names)}")
    if len(matches) > 1:
        rivals = [sheet.names[index] for index in matches]
        raise InputError(
            f"{path} has several columns that could be the returns: {rivals}. Name one with --column."
        )
    if not matches and names:
        raise InputError(
            f"{path} has no column named {', '.join(_USUAL_NAMES[:4])}. Its columns are {names[:20]}. "
            "Name one with --column."
        )
    return matches[0] if matches else 0
