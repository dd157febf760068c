"""CSV files as people and spreadsheets save them: finding the table, and reading its numbers."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

from bs4 import UnicodeDammit

from epic_rl import limits
from epic_rl.errors import InputError

NO_SUMMARIES = "# no summary rows"

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 200
_OTHER_MARK = {".": ",", ",": "."}
_LABEL_COLUMNS = 3  # enough to find a row's label, without keeping all of a wide log
_VOUCHER = re.compile(rf"^{NO_SUMMARIES}[{_SEPARATORS} ]*$", re.IGNORECASE | re.MULTILINE)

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


def _filled(cells: list[str]) -> bool:
    return any(cell.strip(_SEPARATORS) for cell in cells)


def key_of(name: str) -> str:
    """A column's name without its letter case and spacing."""
    return re.sub(r"[\s\-]+", "_", name.strip()).casefold()


@dataclass(frozen=True)
class Column:
    name: str
    rows: Sequence[int]  # as a spreadsheet numbers them
    cells: Sequence[str]
    leads: bool  # no column with a name comes before it

    def where(self, kept: Iterable[bool]) -> "Column":
        kept = list(kept)
        return Column(
            self.name, list(compress(self.rows, kept)), list(compress(self.cells, kept)), self.leads
        )


@dataclass(frozen=True)
class Body:
    """What lies under the header."""

    columns: list[Column]
    labels: list[Column]  # the first columns that were not asked for
    empty_rows: int
    cut_short: int | None  # the first row that ends where others go on with a number


class Sheet:
    """`recognises` picks out column names, which is how the header is told from a title.

    A `stored` sheet is a run's own copy. It must keep the reading that it had, however doubtful.
    """

    def __init__(self, path: Path, recognises: Callable[[str], bool], stored: bool = False) -> None:
        limits.require_file(path, limits.CSV_BYTES)
        self.path, self._stored = path, stored
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
        if "\0" in text:
            raise InputError(f"{path} is not a text file. Save it as CSV in UTF-8.")
        self._text, vouchers = _VOUCHER.subn("", io.StringIO(text, newline=None).read())
        self.vouched = stored or vouchers > 0
        guesses = [self._find_header(separator, recognises) for separator in _SEPARATORS]
        best = max(range(len(guesses)), key=lambda index: guesses[index][0])
        _, self.header_row, self.names = guesses[best]
        if not self.names:
            raise InputError(f"{path} is empty. It needs a header and at least one row.")
        # With one column no separator is in use, so a comma is part of a number.
        self._separator = _SEPARATORS[best] if len(self.names) > 1 else "\x1f"

    def _rows(self, separator: str, strict_after: float = math.inf) -> Iterator[tuple[int, list[str]]]:
        """Titles are free text, so quotes must pair up only after them. A blank line has no cells."""
        # Strict mode would refuse two harmless things: padding after a quote, and a name like "Big" site.
        text = re.sub(rf'" +(?=[{separator}\n]|\Z)', '"', self._text)
        plain = rf'[^"\n{separator}]'
        text = re.sub(rf'"(?<![^\n{separator}]")([^\W\d]{plain}*)"(?={plain})', r"\1", text)
        lines = (line if line.strip() else "\n" for line in io.StringIO(text))
        lax, strict = (
            csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=mode)
            for mode in (False, True)
        )
        number = 1
        try:
            while (row := next(strict if number > strict_after else lax, None)) is not None:
                if number > strict_after:
                    self._require_one_row(number, row)
                yield number, [cell.strip() for cell in row]
                number += 1
        except csv.Error as error:
            raise InputError(f"{self.path}, row {number}: {error}. Look for an unclosed quote.") from None

    def _find_header(self, separator: str, recognises: Callable[[str], bool]) -> _Header:
        best: _Header = ((0, 0), 0, [])
        unrecognised = headless = best
        for number, cells in islice(
            (row for row in self._rows(separator) if _filled(row[1])), _HEADER_SEARCH_ROWS
        ):
            names = [cells[0].removeprefix("# "), *cells[1:]]  # as numpy.savetxt writes a header
            known = sum(bool(name) and recognises(name) for name in names)
            numeric = any(map(is_number, cells))
            if known and known >= best[0][0] and not (numeric and any(map(is_number, best[2]))):
                best = ((known, len(names)), number, names)
            elif numeric:
                headless = ((0, len(cells)), 0, [""] * len(cells))
                # A title may hold a number, but rows of nothing else are data, and must not be skipped.
                if best[2] or all(is_number(cell) for cell in cells if cell):
                    break
            elif not headless[2]:
                unrecognised = ((0, len(names)), number, names)
        return best if best[2] else unrecognised if unrecognised[2] else headless

    def body(self, indices: Sequence[int], most_rows: int, keep_gaps: bool = False) -> Body:
        """With `keep_gaps`, an empty row that has data after it is a row of empty cells."""
        width = len(self.names)
        kept = [*indices, *[index for index in range(width) if index not in indices][:_LABEL_COLUMNS]]
        rows: list[int] = []
        columns: list[list[str]] = [[] for _ in kept]
        last = previous = self.header_row
        short: dict[int, int] = {}
        longest: list[str] = []
        for last, cells in self._rows(self._separator, math.inf if self._stored else self.header_row):
            # In a single column, "" is how a data frame writes a missing value.
            if last <= self.header_row or not (_filled(cells) or (width == 1 and cells == [""])):
                continue
            if len(cells) < width:
                short.setdefault(len(cells), last)
            elif not longest:
                longest = cells
            gaps, previous = range(previous + 1, last) if keep_gaps else (), last
            rows += [*gaps, last]
            if len(rows) > most_rows:
                raise InputError(f"{self.path} has more rows than the limit of {most_rows:,}.")
            for column, index in zip(columns, kept, strict=True):
                column += [""] * len(gaps) + [cells[index] if index < len(cells) else ""]
        if not rows:
            raise InputError(f"{self.path} has a header but no rows.")
        read = [
            Column(self.names[index], rows, cells, not any(self.names[:index]))
            for index, cells in zip(kept, columns, strict=True)
        ]
        cut = next((row for end, row in short.items() if any(map(is_number, longest[end:]))), None)
        return Body(read[: len(indices)], read[len(indices) :], last - self.header_row - len(rows), cut)

    def _require_one_row(self, number: int, cells: list[str]) -> None:
        width = len(self.names)
        if any(cell.strip(f"{_SEPARATORS} ") for cell in cells[width:]):
            raise InputError(
                f"{self.path}, row {number} has {len(cells)} cells, but the header has {width}. "
                "If commas are decimal marks, separate the columns with semicolons."
            )
        for cell in cells:
            # Two stray quotes make a valid cell of all the rows between them.
            if "\n" in cell and cell.count(self._separator) >= max(1, width - 1):
                pieces = cell.replace("\n", self._separator).split(self._separator)
                if any(is_number(piece.strip()) for piece in pieces):
                    raise InputError(
                        f"{self.path}, row {number} has a quoted cell that seems to hold other rows. "
                        "Remove the stray quote, or the cell's line breaks."
                    )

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
        marks = set(_PATTERNS)
        for column in columns:
            for position, cell in enumerate(column.cells):
                fits = {mark for mark in marks if _PATTERNS[mark].fullmatch(cell)}
                if not fits:
                    mixed = "has another decimal mark than the cells before it"
                    raise self.bad_cell(column, position, mixed if is_number(cell) else "is not a number")
                marks = fits
        if len(marks) == 1:
            return marks.pop()
        # 1,234 and 1.234 read both ways; each separator has its usual decimal mark.
        usual = "," if self._separator == ";" else "."
        for column in columns:
            marked = next((at for at, cell in enumerate(column.cells) if "." in cell or "," in cell), None)
            if marked is not None and (usual not in column.cells[marked] or self._groups(column, usual)):
                problem = "is ambiguous, as its mark may group thousands or start decimals"
                raise self.bad_cell(
                    column, marked, problem, "Drop the mark if it groups, or else write a fourth decimal"
                )
        return usual

    def _groups(self, column: Column, mark: str) -> bool:
        """Whether there is a sign that the usual decimal mark groups thousands here."""
        if self._stored:
            return False
        other, cells = _OTHER_MARK[mark], [cell.lstrip("+-−") for cell in column.cells]
        # A format that pads 1.25 to 1.250 would pad 980 too.
        padded = any(mark in cell and cell.endswith("0") for cell in cells)
        if any(other in cell for cell in cells) or (padded and any(len(cell) == 3 for cell in cells)):
            return True
        return any(
            _PATTERNS[other].fullmatch(cell) and not _PATTERNS[mark].fullmatch(cell)
            for number, row in self._rows(self._separator)
            if number > self.header_row
            for cell in row
        )

    def bad_cell(
        self, column: Column, position: int, problem: str, remedy: str = "Correct it and try again"
    ) -> InputError:
        cell = column.cells[position]
        what = f"{cell[:40]!r} {problem}" if cell else "the cell is empty"
        where = f"{self.path}, row {column.rows[position]}, column {column.name or 1!r}"
        return InputError(f"{where}: {what}. {remedy}.")
