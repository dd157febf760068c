"""Episodes that any library's policy played, from a CSV file with a return in each row."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl import limits
from epic_rl.csv_reader import FLAGS, MISSING, Body, Column, Sheet, is_number, key_of
from epic_rl.errors import InputError, unknown
from epic_rl.label_columns import episode_numbers, holds_labels, require_no_skipped_episode, shared_labels
from epic_rl.summary_rows import refuse_summaries

BROKEN = "broken"
RUNNING = "running"
COST = "cost"
FAILED = "failed"
SUCCESS = "is_success"
TERMINATED = "terminated"

_RETURN_NAMES = (
    "return",
    "reward",
    "episode_return",
    "r",
    "returns",
    "rewards",
    "episode_reward",
    "episodic_return",
)
_OUTCOME_NAMES = {
    BROKEN: (BROKEN,),
    COST: (COST, "costs", "total_cost", "episode_cost"),
    FAILED: (FAILED, "failure", "failures", "fail", "is_failed", "is_failure", "has_failed"),
    SUCCESS: (SUCCESS, "success", "succeeded"),
    TERMINATED: (TERMINATED, "is_terminated"),
}
_COUNT = re.compile(r"([0-9]+)([.,]0*)?(e\+0+)?")  # as a flag, or of failures


@dataclass(frozen=True)
class Returns:
    values: np.ndarray  # in the file's order, with NaN for a broken episode
    old: np.ndarray | None = None  # another controller's, on the same tasks
    groups: Sequence[str] | None = None  # each episode's machine, as it was spelt
    outcomes: Mapping[str, np.ndarray] = field(default_factory=dict)  # costs and flags, by their usual names
    shared_labels: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # by column: two such rows
    read: dict[str, Any] | None = None  # enough for a person to see that the file was read as they meant
    arms: Sequence[str] | None = None  # the controller that played each episode
    is_running: np.ndarray | None = None  # None where the file cannot show it. Such an episode's value is NaN
    numbers: np.ndarray | None = None  # those that the log gives its episodes
    cut_short: int = 0  # episodes that a time limit ended before the horizon


def read_returns(
    path: Path,
    column: str | None,
    missing_as_broken: bool = False,
    old: str | None = None,
    group: str | None = None,
    arm: str | None = None,
    is_growing: bool = False,
) -> Returns:
    """The names are those of the columns of returns, old returns, machines and controllers."""
    named = {role: name for role, name in (("old", old), ("group", group), ("arm", arm)) if name is not None}
    known = {*_keys_of(column), *map(key_of, named.values())}
    sheet = Sheet(path, recognises=lambda name: key_of(name) in known)
    indices = {role: _index(sheet, name) for role, name in ({"new": column} | named).items()}
    if len(set(indices.values())) < len(indices):
        raise InputError(
            f"{path}: --column, --against, --group and --arm must each name a column of its own."
        )
    body = sheet.body(list(indices.values()), limits.RETURN_ROWS)
    _require_whole_rows(sheet, body)
    body = _with_missing_episodes(sheet, body, has_groups=group is not None or arm is not None)
    columns = dict(zip(indices, body.columns, strict=True))
    groups = columns.pop("group", None)
    arms = columns.pop("arm", None)
    others = [other for other in body.labels if _outcome_in(other) is None]
    outcomes = _outcomes(sheet, body.labels)
    if BROKEN in outcomes and old is not None:
        raise InputError(
            f"{path}: its column {BROKEN!r} does not say whose episode broke. Write that word in the cell."
        )

    is_running = np.array([cell.lower() == RUNNING for cell in columns["new"].cells])
    if is_running.any() and not is_growing:
        remedy = "Wait for it to finish, or add --until-decided"
        raise sheet.bad_cell(columns["new"], int(np.argmax(is_running)), "is not a number", remedy)
    values = _returns(
        sheet, list(columns.values()), outcomes.get(BROKEN, False) | is_running, missing_as_broken
    )
    is_whole = ~np.isnan(values).any(axis=0)
    labels = others if groups is None else [groups, *others]
    refuse_summaries(
        sheet,
        labels=[label.where(is_whole) for label in labels],
        numbers=values[:, is_whole].tolist(),
        rows=columns["new"].where(is_whole).rows,
        drawn=True,
    )
    if groups:
        _require_named(sheet, groups, "machine")
    if arms:
        _require_named(sheet, arms, "controller")
    numbers = episode_numbers(others) if is_growing else None
    if numbers and (groups is None or len(set(numbers.cells)) == len(numbers.cells)):
        others.remove(numbers)  # in a growing log, a number that is skipped is an episode that still runs
        if groups is None:
            others += _unless_unique(numbers, arms)
    else:
        require_no_skipped_episode(path, others, groups)
    return Returns(
        values=values[0],
        old=None if old is None else values[1],
        groups=None if groups is None else groups.cells,
        outcomes=outcomes,
        shared_labels=shared_labels(others, groups),
        read=_reading(sheet, columns["new"], body),
        arms=arms.cells if arms else None,
        is_running=is_running if is_running.any() else None,
        numbers=np.array(numbers.cells, np.int64) if numbers else None,
    )


def _unless_unique(numbers: Column, arms: Column | None) -> list[Column]:
    """Numbers that recur within an arm are labels, which may show that rows belong together."""
    pairs = set(zip(numbers.cells, arms.cells if arms else numbers.cells, strict=True))
    return [numbers] if len(pairs) < len(numbers.cells) else []


def _keys_of(column: str | None) -> tuple[str, ...]:
    return _RETURN_NAMES if column is None else (key_of(column),)


def _index(sheet: Sheet, column: str | None) -> int:
    """Of the column with this name, or by default of the returns."""
    path = sheet.path
    names = [name for name in sheet.names if name]
    if not names:
        if column is None and len(sheet.names) == 1:
            return 0
        raise InputError(f"{path} has no header. Add a first row that names its columns, one as 'return'.")
    if column is not None and sheet.names.count(column) == 1:
        return sheet.names.index(column)
    matches = [index for index, name in enumerate(sheet.names) if key_of(name) in _keys_of(column)]
    if len(matches) > 1:
        rivals = [sheet.names[index] for index in matches]
        raise InputError(
            f"{path} has several columns that could be the returns: {rivals}. Name one with --column."
        )
    if matches:
        return matches[0]
    if column is not None:
        raise InputError(f"{path}: {unknown('column', column, names)}")
    raise InputError(
        f"{path} has no column named {', '.join(_RETURN_NAMES[:4])}. Its columns are {names[:20]}. "
        "Name one with --column."
    )


def _require_whole_rows(sheet: Sheet, body: Body) -> None:
    """A row may leave out empty notes at its end, but not a column of numbers."""
    last_named = max((index for index, name in enumerate(sheet.names) if name), default=0)
    if max(body.widths) <= last_named:
        raise InputError(
            f"{sheet.path}, row {sheet.header_row}: the header has more cells than any row, so it may have "
            "run into the first episode. Start each episode on a new line, with a cell for every column."
        )
    numeric = {column.name for column in (*body.columns, *body.labels) if is_number(column.cells[0])}
    last_numeric = max(
        (index for index, name in enumerate(sheet.names) if name and name in numeric), default=0
    )
    for row, width in zip(body.columns[0].rows, body.widths, strict=True):
        if width <= last_numeric:
            raise InputError(
                f"{sheet.path}, row {row} has fewer cells than the header, so it may be cut off or "
                "shifted. Complete it, with empty cells if need be."
            )


def _with_missing_episodes(sheet: Sheet, body: Body, has_groups: bool) -> Body:
    """Puts back the empty rows that may be episodes with no return.

    An episode would still have its number or its machine, so in a file with labels they are only spacing.
    """
    if not body.empty_rows or has_groups:
        return body
    if any(_outcome_in(column) is None and holds_labels(column) for column in body.labels):
        return body
    rows = body.columns[0].rows
    # A spreadsheet saves an empty cell of a single column as a blank line.
    is_single = sum(map(bool, sheet.names)) <= 1
    first = sheet.header_row or rows[0]
    missing = {
        row for row, cells in body.empty_rows.items() if first < row < rows[-1] and (cells or is_single)
    }
    all_rows = sorted([*rows, *missing])

    def filled_in(column: Column) -> Column:
        cells = iter(column.cells)
        return Column(column.name, all_rows, ["" if row in missing else next(cells) for row in all_rows])

    return Body(
        columns=list(map(filled_in, body.columns)),
        labels=list(map(filled_in, body.labels)),
        widths=body.widths,
        empty_rows={row: cells for row, cells in body.empty_rows.items() if row not in missing},
    )


def _returns(sheet: Sheet, columns: list[Column], flagged: np.ndarray, missing_as_broken: bool) -> np.ndarray:
    """A row for each column, with NaN for a broken episode."""
    remedy = f"If that episode broke, write {BROKEN!r} there, or add --missing-as-broken"
    if len(columns) > 1:
        remedy = f"The row is unpaired, and both controllers must play every task. {remedy}"
    is_broken = np.zeros((len(columns), len(columns[0].cells)), bool)
    is_broken |= flagged
    for column, broken in zip(columns, is_broken, strict=True):
        for position, cell in enumerate(map(str.lower, column.cells)):
            if cell == BROKEN or (missing_as_broken and cell in MISSING):
                broken[position] = True
            elif cell in MISSING and not broken[position]:
                raise sheet.bad_cell(column, position, "is not a number", remedy)
            elif " " in cell and not column.name:
                raise sheet.bad_cell(
                    column, position, "may be two columns", "Separate columns with commas, and add a header"
                )
    whole = [column.where(~broken) for column, broken in zip(columns, is_broken, strict=True)]
    values = np.full(is_broken.shape, np.nan)
    values[~is_broken] = np.concatenate(sheet.numbers(whole))
    return values


def _outcome_in(column: Column) -> str | None:
    key = key_of(column.name).rstrip("?")
    return next((outcome for outcome, names in _OUTCOME_NAMES.items() if key in names), None)


def _outcomes(sheet: Sheet, columns: list[Column]) -> dict[str, np.ndarray]:
    """Where several columns give one outcome, the worst counts."""
    outcomes: dict[str, np.ndarray] = {}
    for column in columns:
        if (name := _outcome_in(column)) is not None:
            values = _costs(sheet, column) if name == COST else _flags(sheet, column, name)
            worst = np.minimum if name == SUCCESS else np.maximum
            outcomes[name] = worst(outcomes.get(name, values), values)
    return outcomes


def _costs(sheet: Sheet, column: Column) -> np.ndarray:
    is_given = np.array([cell.lower() not in (*MISSING, BROKEN) for cell in column.cells])
    costs = np.full(len(is_given), np.nan)
    costs[is_given] = sheet.numbers([column.where(is_given)])[0]
    return costs


def _flags(sheet: Sheet, column: Column, outcome: str) -> np.ndarray:
    values = np.full(len(column.cells), np.nan)
    for position, cell in enumerate(map(str.lower, column.cells)):
        if cell in FLAGS:
            values[position] = FLAGS[cell]
        elif (count := _COUNT.fullmatch(cell)) and (outcome != SUCCESS or count[1] in ("0", "1")):
            values[position] = bool(count[1].strip("0"))
        elif cell not in MISSING:
            raise sheet.bad_cell(column, position, "is neither true nor false")
    # Some people mark only the failures. But where other rows say that all went well, a gap is a failure.
    gap_is_true = outcome in (FAILED, TERMINATED) and (values == 0).any()
    return np.nan_to_num(values, nan=float(gap_is_true)).astype(bool)


def _require_named(sheet: Sheet, labels: Column, what: str) -> None:
    for position, cell in enumerate(labels.cells):
        if cell.lower() in ("", "nan", "n/a", "#n/a", "null"):
            raise sheet.bad_cell(labels, position, f"names no {what}", f"Name the {what} in every row")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def _reading(sheet: Sheet, returns: Column, body: Body) -> dict[str, Any]:
    return {
        "header": returns.name or None,
        "header_row": sheet.header_row or None,
        "first_value": returns.cells[0],
        "first_row": returns.rows[0],
        "empty_rows": len(body.empty_rows),
        "sha256": file_hash(sheet.path),
    }
