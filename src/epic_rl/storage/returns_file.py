"""Returns that any library's policy earned, from a CSV file."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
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
_MACHINE_NAMES = (
    "machine",
    "machine_id",
    "robot",
    "robot_id",
    "unit",
    "unit_id",
    "serial",
    "device",
    "vehicle",
    "site",
)


class Returns(NamedTuple):
    values: np.ndarray  # in the file's order, with NaN for a broken episode
    marks_breaks: bool = False  # the file has a column for that
    read: dict[str, Any] | None = None  # enough for a person to see that it was read as they meant
    old: np.ndarray | None = None
    groups: Sequence[Any] | None = None
    repeats_in: str | None = None  # a column that seems to name machines, some of them more than once
    outcomes: Mapping[str, np.ndarray] = {}


def read_returns(
    path: Path,
    column: str | None,
    missing_as_broken: bool = False,
    old: str | None = None,
    group: str | None = None,
    outcomes: Collection[str] = (),
) -> Returns:
    """`outcomes` are columns to read if the file has them: "cost", and any flags."""
    wanted = _USUAL_NAMES if column is None else (key_of(column),)
    named = {role: name for role, name in (("old", old), ("group", group)) if name is not None}
    sheet = Sheet(path, lambda name: key_of(name) in (*wanted, *map(key_of, named.values())))
    places = {"new": _index(sheet, column, wanted)} | {
        role: _index(sheet, name, (key_of(name),)) for role, name in named.items()
    }
    if len(set(places.values())) < len(places):
        raise InputError(f"{path}: --column, --against and --group must each name a column of its own.")
    keys = [key_of(name) for name in sheet.names]
    places |= {name: keys.index(name) for name in outcomes if name in keys}
    flags = [index for index, key in enumerate(keys) if key == BROKEN]
    if flags and old is not None:
        raise InputError(
            f"{path}: its column {BROKEN!r} does not say whose episode broke. Write that word in the cell."
        )
    # In a single column, a spreadsheet saves an empty cell as an empty row.
    body = sheet.body(
        [*places.values(), *flags], limits.RETURN_ROWS, keep_gaps=missing_as_broken and len(keys) == 1
    )
    if body.cut_short:
        raise InputError(
            f"{path}, row {body.cut_short} has fewer cells than the header, so it may be cut off or "
            "shifted. Complete it, with empty cells if need be."
        )
    columns = dict(zip(places, body.columns, strict=False))
    returns, groups = [columns[role] for role in ("new", "old") if role in columns], columns.get("group")
    broken = [
        _broken(sheet, each, body.columns[len(places) :], missing_as_broken, old is not None)
        for each in returns
    ]
    values = np.full((len(returns), len(broken[0])), np.nan)
    values[~np.array(broken)] = np.concatenate(
        sheet.numbers([r.where(~b) for r, b in zip(returns, broken, strict=True)])
    )
    whole = ~np.any(broken, axis=0)
    labels = [label.where(whole) for label in (*filter(None, [groups]), *body.labels)]
    refuse_summaries(sheet, labels, values[:, whole].tolist(), returns[0].where(whole).rows, drawn=True)
    if groups and "" in groups.cells:
        raise sheet.bad_cell(groups, groups.cells.index(""), "", "Name the machine in every row")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    read: dict[str, Any] = {"header": returns[0].name or None, "header_row": sheet.header_row or None}
    read |= {"first_value": returns[0].cells[0], "first_row": returns[0].rows[0]}
    repeating = (
        c.name for c in body.labels if key_of(c.name) in _MACHINE_NAMES and len(set(c.cells)) < len(c.cells)
    )
    return Returns(
        values[0],
        bool(flags),
        read | {"empty_rows": body.empty_rows, "sha256": digest},
        None if old is None else values[1],
        groups.cells if groups else None,
        None if groups else next(repeating, None),
        {
            name: (_costs if name == "cost" else _marks)(sheet, columns[name])
            for name in outcomes
            if name in columns
        },
    )


def _marks(sheet: Sheet, flag: Column) -> np.ndarray:
    marks = [_MARKS.get(cell.lower().removesuffix(".0")) for cell in flag.cells]
    if None in marks:
        raise sheet.bad_cell(flag, marks.index(None), "is neither true nor false")
    return np.array(marks, bool)


def _costs(sheet: Sheet, column: Column) -> np.ndarray:
    given = np.array([cell.lower() not in (*_MISSING, BROKEN) for cell in column.cells])
    costs = np.full(len(given), np.nan)
    costs[given] = sheet.numbers([column.where(given)])[0]
    return costs


def _broken(
    sheet: Sheet, returns: Column, flags: list[Column], missing_as_broken: bool, paired: bool
) -> np.ndarray:
    broken = np.zeros(len(returns.cells), bool)
    for flag in flags:
        broken |= _marks(sheet, flag)
    for position, cell in enumerate(map(str.lower, returns.cells)):
        if cell == BROKEN or (missing_as_broken and cell in _MISSING):
            broken[position] = True
        elif cell in _MISSING and not broken[position]:
            remedy = f"If that episode broke, write {BROKEN!r} there, or add --missing-as-broken"
            unpaired = "The row is unpaired, and both controllers must play every task. " * paired
            raise sheet.bad_cell(returns, position, "is not a number", unpaired + remedy)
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
