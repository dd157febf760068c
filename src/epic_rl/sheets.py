"""CSV files as people and spreadsheets save them: finding the table, and reading its numbers."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bs4 import UnicodeDammit

from epic_rl import limits
from epic_rl.errors import InputError

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 200
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|median|std)\s*:?", re.IGNORECASE)

# How well a separator fits, the header's row (0 if the file has none), and the header's cells.
_Header = tuple[tuple[int, int], int, list[str]]


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{group} '’\u00a0\u202f][0-9]{{3}})+|[0-9]+)"
    return re.compile(rf"[+\-−]?(?:{whole}(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][+-]?[0-9]+)?")


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PLAIN = {
    ".": str.maketrans("−", "-", ", '’\u00a0\u202f"),
    ",": str.maketrans("−,", "-.", ". '’\u00a0\u202f"),
}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _PATTERNS.values())


def key_of(name: str) -> str:
    """A column's name without its letter case and spacing."""
    return re.sub(r"[\s\-]+", "_", name.strip()).casefold()


@dataclass(frozen=True)
class Column:
    name: str
    rows: Sequence[int]  # as a spreadsheet numbers them
    cells: Sequence[str]


class Sheet:
    """`recognises` picks out column names, which is how the header is told from a title."""

    def __init__(self, path: Path, recognises: Callable[[str], bool]) -> None:
        limits.require_file(path, limits.CSV_BYTES)
        self.path = path
        self._text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
        if "\0" in self._text:
            raise InputError(f"{path} is not a text file. Save it as CSV in UTF-8.")
        guesses = [self._find_header(separator, recognises) for separator in _SEPARATORS]
        best = max(range(len(guesses)), key=lambda index: guesses[index][0])
        _, self._header_row, self.names = guesses[best]
        if not self.names:
            raise InputError(f"{path} is empty. It needs a header and at least one row.")
        # With one column no separator is in use, so a comma is part of a number.
        self._separator = _SEPARATORS[best] if len(self.names) > 1 else "\x1f"

    def _rows(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(self._text, newline=None), delimiter=separator, skipinitialspace=True)
        try:
            for number, row in enumerate(reader, start=1):
                cells = [cell.strip() for cell in row]
                if any(cell.strip(_SEPARATORS) for cell in cells):
                    yield number, cells
        except csv.Error as error:
            raise InputError(
                f"{self.path}, row {reader.line_num}: {error}. Look for an unclosed quote."
            ) from None

    def _find_header(self, separator: str, recognises: Callable[[str], bool]) -> _Header:
        best: _Header = ((0, 0), 0, [])
        unrecognised = best
        in_data = False
        for number, cells in islice(self._rows(separator), _HEADER_SEARCH_ROWS):
            names = [cells[0].removeprefix("# "), *cells[1:]]  # as numpy.savetxt writes a header
            known = sum(bool(name) and recognises(name) for name in names)
            if known and known >= best[0][0]:
                best = ((known, len(names)), number, names)
            elif any(map(is_number, cells)):
                # A title may hold a number, but rows of nothing else are data, and must not be skipped.
                if best[2] or all(is_number(cell) for cell in cells if cell):
                    return (
                        best
                        if best[2]
                        else unrecognised
                        if unrecognised[2]
                        else ((0, 0), 0, [""] * len(cells))
                    )
                in_data = True
            elif not in_data:
                unrecognised = ((0, len(names)), number, names)
        return best if best[2] else unrecognised

    def columns(self, indices: Sequence[int], most_rows: int) -> list[Column]:
        rows: list[int] = []
        columns: list[list[str]] = [[] for _ in indices]
        width, cells = len(self.names), [""]
        for number, cells in self._rows(self._separator):
            if number <= self._header_row:
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{self.path}, row {number} has {len(cells)} cells, but the header has {width}. "
                    "If commas are decimal marks, separate the columns with semicolons."
                )
            rows.append(number)
            if len(rows) > most_rows:
                raise InputError(f"{self.path} has more rows than the limit of {most_rows:,}.")
            for column, index in zip(columns, indices, strict=True):
                column.append(cells[index] if index < len(cells) else "")
        if not rows:
            raise InputError(f"{self.path} has a header but no rows.")
        if _SUMMARY.fullmatch(label := next(cell for cell in cells if cell)):
            raise InputError(f"{self.path}, row {rows[-1]} looks like a summary ({label!r}). Remove it.")
        return [Column(self.names[index], rows, cells) for index, cells in zip(indices, columns, strict=True)]

    def numbers(self, columns: Sequence[Column]) -> list[list[float]]:
        """The columns' values. One decimal mark must serve them all."""
        mark = self._decimal_mark(columns)
        values = [[float(cell.translate(_TO_PLAIN[mark])) for cell in column.cells] for column in columns]
        for column, numbers in zip(columns, values, strict=True):
            for position, number in enumerate(numbers):
                if not math.isfinite(number):
                    raise self.bad_cell(column, position, "is too large")
        return values

    def _decimal_mark(self, columns: Sequence[Column]) -> str:
        marks, doubtful = set(_PATTERNS), list[tuple[Column, int]]()
        for column in columns:
            for position, cell in enumerate(column.cells):
                fits = {mark for mark in marks if _PATTERNS[mark].fullmatch(cell)}
                if not fits:
                    mixed = "has another decimal mark than the cells before it"
                    raise self.bad_cell(column, position, mixed if is_number(cell) else "is not a number")
                marks = fits
                # 1,234 and 1.234 read both ways; each separator has its usual decimal mark.
                if not doubtful and (("." if self._separator == ";" else ",") in cell):
                    doubtful = [(column, position)]
        if len(marks) == 1:
            return marks.pop()
        if doubtful:
            raise self.bad_cell(
                *doubtful[0], "is ambiguous, as its mark may group thousands or start decimals"
            )
        return "," if self._separator == ";" else "."

    def bad_cell(self, column: Column, position: int, problem: str) -> InputError:
        cell = column.cells[position]
        what = f"{cell[:40]!r} {problem}" if cell else "the cell is empty"
        where = f"{self.path}, row {column.rows[position]}, column {column.name or 1!r}"
        return InputError(f"{where}: {what}. Correct it and try again.")
