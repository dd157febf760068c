"""A table of tasks: one to a row, with a parameter in each column."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from epic_rl import limits
from epic_rl.csv_reader import Column, Sheet, is_number, key_of
from epic_rl.errors import InputError, unknown
from epic_rl.files.migrations.tables import StoredSheet
from epic_rl.label_columns import holds_labels
from epic_rl.labels import label_key
from epic_rl.summary_rows import refuse_summaries
from epic_rl.user_code.hashes import digest

STORED_TABLE = "family-table.csv"
_TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[Any]]  # of parameters
    rows: list[int]  # as a spreadsheet numbers them
    labels: tuple[Column, ...] = ()  # the columns that may name machines
    group: Column | None = None  # the one among them that does, by the user's word

    @cached_property
    def hash(self) -> str:
        return digest([repr(self.columns).encode()])

    @cached_property
    def machines(self) -> dict[str, list[int]]:
        """The positions of each machine's rows, by its name in the group column, however that is spelt."""
        machines: dict[str, list[int]] = {}
        for position, label in enumerate(self.group.cells if self.group else ()):
            machines.setdefault(label_key(label), []).append(position)
        return machines

    def row(self, position: int) -> dict[str, Any]:
        return {name: values[position] for name, values in self.columns.items()}

    def without(self, names: Collection[str]) -> "Table":
        return replace(self, columns={name: self.columns[name] for name in self.columns if name not in names})

    def at(self, positions: Sequence[int]) -> "Table":
        """The parameters of some rows."""
        columns = {name: [values[at] for at in positions] for name, values in self.columns.items()}
        return Table(columns, [self.rows[at] for at in positions])


def read_table(
    path: Path, known: Mapping[str, Any], open_ended: bool, ignored: Collection[str], group: str | None = None
) -> Table:
    """`known` maps each parameter to its default. If `open_ended`, other names may be valid too."""
    known_keys = set(map(key_of, known))
    skipped = set(map(key_of, ignored))
    if group and key_of(group) not in known_keys:
        skipped.add(key_of(group))
    reader = StoredSheet if path.name == STORED_TABLE else Sheet
    sheet = reader(path, recognises=lambda name: key_of(name) in known_keys or key_of(name) in skipped)
    if not any(sheet.names):
        raise InputError(f"{path} has no header. Put the parameters' names in its first row.")
    if group and key_of(group) not in map(key_of, sheet.names):
        raise InputError(f"family.group in {path}: {unknown('column', group, filter(None, sheet.names))}")

    wanted = [index for index, name in enumerate(sheet.names) if not name or key_of(name) not in skipped]
    body = sheet.body(wanted, limits.TABLE_ROWS)
    columns = _parameter_columns(path, dict(zip(wanted, body.columns, strict=True)), known, open_ended)
    values = _values(sheet, columns, known)
    rows = list(body.columns[0].rows)
    numbers = [cells for cells in values.values() if type(cells[0]) in (int, float)]
    texts = {name: columns[name] for name in columns if type(values[name][0]) is str}
    # Where the environment expects text, "mean" may be just what it expects.
    free_texts = [column for name, column in texts.items() if type(known.get(name)) is not str]
    refuse_summaries(sheet, [*body.labels, *free_texts], numbers, rows, drawn=False)

    machines = _group_column(sheet, [*body.labels, *body.columns], group) if group else None
    labels = [*filter(holds_labels, body.labels), *filter(_holds_serial_numbers, texts.values())]
    if machines and machines not in labels:
        labels.append(machines)
    return Table(values, rows, tuple(labels), machines)


def _parameter_columns(
    path: Path, by_index: Mapping[int, Column], known: Mapping[str, Any], open_ended: bool
) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for index, column in by_index.items():
        if not column.name:
            if any(column.cells) and not _is_row_count(column):
                raise InputError(f"{path}, column {index + 1} has values but no name. Name it or remove it.")
            continue
        name = _parameter_of(path, column.name, known, open_ended)
        if name in columns:
            raise InputError(f"{path} has two columns for {name!r}. Keep one.")
        columns[name] = column
    if not columns:
        raise InputError(f"{path} has no column for a parameter.")
    return columns


def _parameter_of(path: Path, heading: str, known: Collection[str], open_ended: bool) -> str:
    if heading in known:
        return heading
    matches = [name for name in known if key_of(name) == key_of(heading)]
    if len(matches) > 1:
        raise InputError(f"{path}: column {heading!r} could be any of {matches}. Match the letter case.")
    if not matches and not open_ended:
        raise InputError(
            f"{path}: {unknown('parameter', heading, known)} If that column names the machines, give it as "
            "family.group. If it is some other label, list it in family.ignore_columns."
        )
    return matches[0] if matches else heading


def _is_row_count(column: Column) -> bool:
    """Data frames are saved with their index in an unnamed column."""
    return any(list(column.cells) == [str(first + n) for n in range(len(column.cells))] for first in (0, 1))


def _group_column(sheet: Sheet, columns: Sequence[Column], group: str) -> Column:
    column, *others = (column for column in columns if key_of(column.name) == key_of(group))
    if others:
        raise InputError(f"{sheet.path} has two columns for {group!r}. Keep one.")
    for position, cell in enumerate(column.cells):
        if not label_key(cell):
            raise sheet.bad_cell(column, position, "names no machine")
    return column


def _holds_serial_numbers(column: Column) -> bool:
    """An environment may take a machine's name, such as "tank-7". A word such as "steel" is only a value."""
    return all(any(map(str.isdigit, cell)) for cell in column.cells)


def _values(sheet: Sheet, columns: dict[str, Column], defaults: Mapping[str, Any]) -> dict[str, list[Any]]:
    kinds = {name: _kind(column, defaults.get(name)) for name, column in columns.items()}
    values: dict[str, list[Any]] = {}
    numeric = [name for name in columns if kinds[name] is float]
    for name, numbers in zip(numeric, sheet.numbers([columns[name] for name in numeric]), strict=True):
        # Spreadsheets save 2.0 as 2, so the spelling cannot decide the type.
        are_whole = not isinstance(defaults.get(name), float) and all(n.is_integer() for n in numbers)
        values[name] = [int(number) for number in numbers] if are_whole else numbers
    for name in sorted(columns.keys() - values.keys()):
        column = columns[name]
        is_bool = kinds[name] is bool
        for position, cell in enumerate(column.cells):
            if not cell or (is_bool and cell.lower() not in _TRUTHS):
                raise sheet.bad_cell(column, position, "is neither true nor false")
        values[name] = [_TRUTHS[cell.lower()] if is_bool else cell for cell in column.cells]
    return dict(sorted(values.items()))


def _kind(column: Column, default: Any) -> type:
    if isinstance(default, str):
        return str
    if type(default) in (int, float) or any(map(is_number, column.cells)):
        return float
    if isinstance(default, bool) or all(cell.lower() in _TRUTHS for cell in column.cells):
        return bool
    return str
