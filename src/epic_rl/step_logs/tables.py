"""The columns of a CSV or Parquet file as arrays, read a part at a time."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from epic_rl import limits
from epic_rl.csv_reader import FLAGS, MISSING, Column, Sheet, is_number, key_of
from epic_rl.errors import InputError, describe, require_extra

_PART_ROWS = 100_000
_MOST_LABELS = 1_000_000
_WORDS = FLAGS | dict.fromkeys(MISSING, np.nan)


class Labels(NamedTuple):
    names: list[str]  # as they are spelt
    codes: np.ndarray  # for each row, an index into those


class Columns(NamedTuple):
    """By position in the header."""

    rows: np.ndarray  # as a spreadsheet numbers them
    numbers: dict[int, np.ndarray]  # NaN where a cell is empty. A date is in seconds
    labels: dict[int, Labels]  # without the other columns that hold too many


class Table(Protocol):
    path: Path
    names: list[str]

    def read(
        self, numbers: Sequence[int], times: Sequence[int], labels: Sequence[int], others: Sequence[int]
    ) -> Columns:
        """`others` are read as labels too, unless they are too many to be any."""


def open_table(path: Path, known: Collection[str]) -> Table:
    """`known` are names that its header may have."""
    return _Parquet(path) if is_parquet(path) else _Csv(path, set(map(key_of, known)))


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


class _LabelCoder:
    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self._parts: list[np.ndarray] = []

    def add(self, cells: Sequence[str]) -> None:
        for cell in dict.fromkeys(cells):
            self._codes.setdefault(cell, len(self._codes))
        self._parts.append(np.array(list(map(self._codes.__getitem__, cells)), np.int32))

    @property
    def count(self) -> int:
        return len(self._codes)

    def labels(self) -> Labels:
        return Labels(list(self._codes), np.concatenate(self._parts))


class _Csv:
    def __init__(self, path: Path, known: Collection[str]) -> None:
        self._sheet = Sheet(path, lambda name: key_of(name) in known, limits.LOG_BYTES)
        self._mark: str | None = None
        self.path = path
        self.names = self._sheet.names

    def read(
        self, numbers: Sequence[int], times: Sequence[int], labels: Sequence[int], others: Sequence[int]
    ) -> Columns:
        indices = list(dict.fromkeys([*numbers, *times, *labels, *others]))
        rows = []
        parts: dict[int, list[np.ndarray]] = {index: [] for index in (*numbers, *times)}
        coders = {index: _LabelCoder() for index in (*labels, *others)}
        for body in self._sheet.bodies(indices, limits.LOG_ROWS, _PART_ROWS):
            columns = dict(zip(indices, body.columns, strict=True))
            rows.append(np.array(body.columns[0].rows, np.int32))
            dated = {index for index in times if not is_number(columns[index].cells[0])}
            values = self._numbers({index: columns[index] for index in parts.keys() - dated})
            values |= {index: self._seconds(columns[index]) for index in dated}
            for index, part in parts.items():
                part.append(values[index])
            for index, coder in list(coders.items()):
                coder.add(columns[index].cells)
                if index in others and coder.count > _MOST_LABELS:
                    del coders[index]
        return Columns(
            rows=np.concatenate(rows),
            numbers={index: np.concatenate(part) for index, part in parts.items()},
            labels={index: coder.labels() for index, coder in coders.items()},
        )

    def _numbers(self, columns: Mapping[int, Column]) -> dict[int, np.ndarray]:
        values = {index: np.empty(len(column.cells)) for index, column in columns.items()}
        is_figure: dict[int, Any] = dict.fromkeys(columns, slice(None))
        figures = dict(sorted(columns.items()))
        for index, column in columns.items():
            words = {cell: _WORDS[cell.lower()] for cell in set(column.cells) if cell.lower() in _WORDS}
            if words:
                values[index][:] = [words.get(cell, 0.0) for cell in column.cells]
                is_figure[index] = np.array([cell not in words for cell in column.cells])
                figures[index] = column.where(is_figure[index])
        mark = self._sheet.decimal_mark(list(figures.values()), self._mark)
        if any(mark in cell for column in figures.values() for cell in column.cells):
            self._mark = mark
        for index, column in figures.items():
            values[index][is_figure[index]] = self._sheet.numbers_with(mark, [column])[0]
        return values

    def _seconds(self, column: Column) -> np.ndarray:
        seconds = np.empty(len(column.cells))
        for position, cell in enumerate(column.cells):
            try:
                seconds[position] = _seconds_of(cell)
            except ValueError:
                remedy = 'Write times as seconds or as 2031-01-31 23:59:59.9, or set logs.time = ""'
                raise self._sheet.bad_cell(column, position, "is not a time", remedy) from None
        return seconds


def _seconds_of(text: str) -> float:
    is_time_of_day = text[2:3] == ":"
    moment = datetime.fromisoformat(f"2000-01-01 {text}" if is_time_of_day else text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class _Parquet:
    """A column of lists called x is the columns x_0, x_1 and so on."""

    def __init__(self, path: Path) -> None:
        require_extra("pyarrow", "parquet")
        import pyarrow
        from pyarrow import parquet

        limits.require_file(path, limits.LOG_BYTES)
        self.path = path
        try:
            self._file = parquet.ParquetFile(path)
            first = next(self._file.iter_batches(1), None)
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read as Parquet: {describe(error)}.") from None
        if self._file.metadata.num_rows > limits.LOG_ROWS:
            raise InputError(f"{path} has more rows than the limit of {limits.LOG_ROWS:,}.")
        if first is None:
            raise InputError(f"{path} has no rows.")
        self._places: list[tuple[str, int | None]] = []
        for name, value in first.to_pylist()[0].items():
            entries = range(len(value)) if isinstance(value, list) else [None]
            self._places += [(name, entry) for entry in entries]
        self.names = [name if entry is None else f"{name}_{entry}" for name, entry in self._places]

    def read(
        self, numbers: Sequence[int], times: Sequence[int], labels: Sequence[int], others: Sequence[int]
    ) -> Columns:
        import pyarrow

        labels = [*labels, *(index for index in others if self._may_be_label(index))]
        wanted = list({self._places[index][0] for index in (*numbers, *times, *labels)})
        try:
            table = self._file.read(wanted)
            return Columns(
                rows=np.arange(1, len(table) + 1),
                numbers={
                    index: self._numbers(self._column(table, index), index) for index in (*numbers, *times)
                },
                labels={index: _labels_of(self._column(table, index)) for index in labels},
            )
        except pyarrow.ArrowException as error:
            raise InputError(f"{self.path} cannot be read as a log: {describe(error)}.") from None

    def _may_be_label(self, index: int) -> bool:
        from pyarrow import types

        kind = self._file.schema_arrow.field(self._places[index][0]).type
        checks = (types.is_integer, types.is_string, types.is_large_string, types.is_dictionary)
        return any(check(kind) for check in checks)

    def _column(self, table: Any, index: int) -> Any:
        from pyarrow import compute

        name, entry = self._places[index]
        return table[name] if entry is None else compute.list_element(table[name], entry)

    def _numbers(self, column: Any, index: int) -> np.ndarray:
        import pyarrow

        if pyarrow.types.is_timestamp(column.type) or pyarrow.types.is_duration(column.type):
            column = column.cast("int64")
        values: np.ndarray = column.cast("float64", safe=False).to_numpy()
        if np.isinf(values).any():
            row = np.argmax(np.isinf(values)) + 1
            raise InputError(f"{self.path}, row {row}, column {self.names[index]!r} is infinite. Correct it.")
        return values


def _labels_of(column: Any) -> Labels:
    encoded = column.cast("string").fill_null("").combine_chunks().dictionary_encode()
    return Labels(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())
