"""A table of tasks: one to a row, with a parameter in each column."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl import limits
from epic_rl.csv_reader import Column, Sheet, is_number, key_of
from epic_rl.errors import InputError, unknown
from epic_rl.files.migrations.tables import StoredSheet
from epic_rl.summary_rows import refuse_summaries
from epic_rl.user_code.hashes import digest

STORED_TABLE = "family-table.csv"
_TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[Any]]
    rows: list[int]  # as a spreadsheet numbers them

    def row(self, position: int) -> dict[str, Any]:
        return {name: values[position] for name, values in self.columns.items()}

    @property
    def hash(self) -> str:
        return digest([repr(self.columns).encode()])

    def without(self, names: Collection[str]) -> "Table":
        return Table({name: values for name, values in self.columns.items() if name not in names}, self.rows)

    def split(self, share: float) -> tuple["Table", "Table"]:
        """The rows to train on, and those held out in random order. Every run on a table gets one split."""
        order = np.random.default_rng(int(self.hash, 16)).permutation(len(self.rows)).tolist()
        count = round(share * len(order))
        return self._at(sorted(order[count:])), self._at(order[:count])

    def _at(self, positions: list[int]) -> "Table":
        columns = {name: [values[at] for at in positions] for name, values in self.columns.items()}
        return Table(columns, [self.rows[at] for at in positions])


def read_table(path: Path, known: Mapping[str, Any], open_ended: bool, ignored: Collection[str]) -> Table:
    """`known` maps each parameter to its default. If `open_ended`, other names may be valid too."""
    by_key: dict[str, list[str]] = {}
    for name in known:
        by_key.setdefault(key_of(name), []).append(name)
    skipped = {key_of(name) for name in ignored}
    reader = StoredSheet if path.name == STORED_TABLE else Sheet
    sheet = reader(path, recognises=lambda name: key_of(name) in by_key or key_of(name) in skipped)
    if not any(sheet.names):
        raise InputError(f"{path} has no header. Put the parameters' names in its first row.")
    wanted = [index for index, name in enumerate(sheet.names) if not name or key_of(name) not in skipped]
    columns: dict[str, Column] = {}
    body = sheet.body(wanted, limits.TABLE_ROWS)
    for index, column in zip(wanted, body.columns, strict=True):
        if not column.name:
            if any(column.cells) and not _is_row_count(column):
                raise InputError(f"{path}, column {index + 1} has values but no name. Name it or remove it.")
            continue
        matches = [column.name] if column.name in known else by_key.get(key_of(column.name), [])
        if len(matches) > 1:
            raise InputError(
                f"{path}: column {column.name!r} could be any of {matches}. Match the letter case."
            )
        if not matches and not open_ended:
            raise InputError(
                f"{path}: {unknown('parameter', column.name, known)} "
                "If that column is only a label, list it in family.ignore_columns."
            )
        name = matches[0] if matches else column.name
        if name in columns:
            raise InputError(f"{path} has two columns for {name!r}. Keep one.")
        columns[name] = column
    if not columns:
        raise InputError(f"{path} has no column for a parameter.")
    values = _values(sheet, columns, known)
    numbers = [cells for cells in values.values() if type(cells[0]) in (int, float)]
    # Where the environment expects text, "mean" may be just what it expects.
    text = [name for name in columns if type(values[name][0]) is str and type(known.get(name)) is not str]
    labels = [*body.labels, *(columns[name] for name in text)]
    refuse_summaries(sheet, labels, numbers, body.columns[0].rows, drawn=False)
    return Table(values, list(body.columns[0].rows))


def _is_row_count(column: Column) -> bool:
    """Data frames are saved with their index in an unnamed column."""
    return any(list(column.cells) == [str(first + n) for n in range(len(column.cells))] for first in (0, 1))


def _values(sheet: Sheet, columns: dict[str, Column], defaults: Mapping[str, Any]) -> dict[str, list[Any]]:
    def kind(name: str) -> type:
        default, cells = defaults.get(name), columns[name].cells
        if isinstance(default, str):
            return str
        if type(default) in (int, float) or any(map(is_number, cells)):
            return float
        return bool if isinstance(default, bool) or all(cell.lower() in _TRUTHS for cell in cells) else str

    values: dict[str, list[Any]] = {}
    numeric = [name for name in columns if kind(name) is float]
    for name, numbers in zip(numeric, sheet.numbers([columns[name] for name in numeric]), strict=True):
        # Spreadsheets save 2.0 as 2, so the spelling cannot decide the type.
        whole = not isinstance(defaults.get(name), float) and all(n.is_integer() for n in numbers)
        values[name] = [int(number) for number in numbers] if whole else numbers
    for name in columns.keys() - values.keys():
        column, truths = columns[name], kind(name) is bool
        for position, cell in enumerate(column.cells):
            if not cell or (truths and cell.lower() not in _TRUTHS):
                raise sheet.bad_cell(column, position, "is neither true nor false")
        values[name] = [_TRUTHS[cell.lower()] if truths else cell for cell in column.cells]
    return dict(sorted(values.items()))
