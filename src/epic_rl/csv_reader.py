"""CSV files as people and spreadsheets save them: finding the table, and reading its numbers."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from epic_rl import limits
from epic_rl.errors import InputError

NO_SUMMARIES = "# no summary rows"
SEPARATORS = ",;\t|"
NO_SUMMARIES_LINE = re.compile(rf"^{NO_SUMMARIES}[{SEPARATORS} ]*$", re.IGNORECASE | re.MULTILINE)
MISSING = ("", "nan", "na", "n/a", "#n/a", "none", "null")  # in lower case, like the flags
FLAGS = dict.fromkeys(("false", "no", "f", "n"), 0.0) | dict.fromkeys(("true", "yes", "t", "y"), 1.0)

# In order of preference. A sheet has too few words to tell by its language: even UTF-8 would be misjudged.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "cp932"]
_NO_SEPARATOR = "\x1f"  # for a single column, in which a comma is part of a number
_LINE = re.compile(r".*\n|.+")  # unlike StringIO, it does not copy a large file
_PADDING = f"{SEPARATORS} \n"
_HEADER_SEARCH_ROWS = 200
_TITLE_CHARACTERS = 10_000
_OTHER_MARK = {".": ",", ",": "."}
_GROUP_MARKS = " '’\u00a0\u202f"


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{group}{_GROUP_MARKS}][0-9]{{3}})+|[0-9]+)"
    return re.compile(rf"[+\-−]?(?:{whole}(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][+-]?[0-9]+)?")


# Both are by decimal mark.
_NUMBER = {mark: _number_pattern(mark, other) for mark, other in _OTHER_MARK.items()}
_TO_PLAIN = {
    mark: str.maketrans(f"−{mark}", "-.", other + _GROUP_MARKS) for mark, other in _OTHER_MARK.items()
}


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def key_of(name: str) -> str:
    """A column's name without its letter case and spacing."""
    return re.sub(r"[\s\-]+", "_", name.strip()).casefold()


def _is_filled(cells: list[str]) -> bool:
    return bool("".join(cells).strip(_PADDING))


@dataclass(frozen=True)
class Column:
    name: str
    rows: Sequence[int]  # as a spreadsheet numbers them
    cells: Sequence[str]

    def where(self, kept: Iterable[bool]) -> "Column":
        kept = list(kept)
        return Column(self.name, list(compress(self.rows, kept)), list(compress(self.cells, kept)))


@dataclass(frozen=True)
class Body:
    """What lies under the header."""

    columns: list[Column]  # those that were asked for
    labels: list[Column]  # all the others
    widths: list[int]  # how many cells each row has
    empty_rows: dict[int, int]  # likewise for each empty row, by its number. A blank line has no cells


class _Header(NamedTuple):
    names: list[str]  # empty strings if the file begins with its data
    row: int = 0
    recognised: int = 0


class Sheet:
    """`recognises` picks out column names, which is how the header is told from a title."""

    def __init__(self, path: Path, recognises: Callable[[str], bool], most_bytes: int | None = None) -> None:
        limits.require_file(path, most_bytes or limits.CSV_BYTES)
        self.path = path
        self._text, self.vouched = self._read()
        headers = {separator: self._find_header(separator, recognises) for separator in SEPARATORS}
        separator = max(headers, key=lambda each: (headers[each].recognised, len(headers[each].names)))
        self.names = headers[separator].names
        self.header_row = headers[separator].row
        if not self.names:
            raise InputError(f"{path} is empty. It needs a header and at least one row.")
        self._separator = separator if len(self.names) > 1 else _NO_SEPARATOR

    def _read(self) -> tuple[str, bool]:
        """The text, and whether it vouches that no row is a summary."""
        matches = charset_normalizer.from_path(self.path, cp_isolation=_ENCODINGS, threshold=math.inf)
        match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
        if match is None or "\0" in str(match):
            raise InputError(f"{self.path} is not a text file. Save it as CSV in UTF-8.")
        # On Windows, Python's csv module ends its lines with two carriage returns.
        text = str(match).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        titles, vouchers = NO_SUMMARIES_LINE.subn("", text[:_TITLE_CHARACTERS])
        return titles + text[_TITLE_CHARACTERS:], vouchers > 0

    def _records(self, separator: str, free_text_rows: int) -> Iterator[list[str]]:
        """Titles are free text, so quotes must pair up only after them."""
        lines = ("\n" if line[0].isspace() else line[0] for line in _LINE.finditer(self._text))
        yield from islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), free_text_rows)
        yield from csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)

    def _rows(self, separator: str, free_text_rows: int) -> Iterator[tuple[int, list[str]]]:
        number = 0
        try:
            for number, cells in enumerate(self._records(separator, free_text_rows), start=1):
                if number > free_text_rows:
                    self._require_one_row(number, cells)
                yield number, [cell.strip() for cell in cells]
        except csv.Error as error:
            raise InputError(
                f"{self.path}, row {number + 1}: {error}. Look for an unclosed quote, or text after a quote."
            ) from None

    def _rows_under_header(self) -> Iterator[tuple[int, list[str]]]:
        return islice(self._rows(self._separator, self.header_row), self.header_row, None)

    def _find_header(self, separator: str, recognises: Callable[[str], bool]) -> _Header:
        """The row with the most recognised names before the data. Failing that, the last row of text."""
        best = last_text = first_data = _Header([])
        rows = (row for row in self._rows(separator, free_text_rows=len(self._text)) if _is_filled(row[1]))
        for number, cells in islice(rows, _HEADER_SEARCH_ROWS):
            names = [cells[0].removeprefix("# "), *cells[1:]]  # as numpy.savetxt writes a header
            recognised = sum(recognises(name) for name in names if name)
            has_number = any(map(is_number, cells))
            continues_data = has_number and any(map(is_number, best.names))
            if recognised >= max(1, best.recognised) and not continues_data:
                best = _Header(names, number, recognised)
            elif has_number:
                first_data = _Header([""] * len(cells))
                # A title may hold a number, but a row of nothing else is data, and must not be skipped.
                if best.names or all(is_number(cell) for cell in cells if cell):
                    break
            elif not first_data.names:
                last_text = _Header(names, number)
        return next((header for header in (best, last_text) if header.names), first_data)

    def body(self, indices: Sequence[int], most_rows: int) -> Body:
        return next(self.bodies(indices, most_rows, part_rows=None))

    def bodies(self, indices: Sequence[int], most_rows: int, part_rows: int | None) -> Iterator[Body]:
        """A part at a time, since a cell takes many times more memory than it does in the file."""
        self._require_at_most(most_rows)
        remaining = self._rows_under_header()
        if not (part := self._next_body(remaining, indices, part_rows)):
            raise InputError(f"{self.path} has a header but no rows.")
        while part:
            yield part
            part = self._next_body(remaining, indices, part_rows)

    def _next_body(
        self, remaining: Iterator[tuple[int, list[str]]], indices: Sequence[int], most_rows: int | None
    ) -> Body | None:
        width = len(self.names)
        rows: list[int] = []
        widths: list[int] = []
        empty_rows: dict[int, int] = {}
        table: list[str] = []  # row after row
        for number, cells in remaining:
            # In a single column, "" is how a data frame writes a missing value.
            if _is_filled(cells) or (width == 1 and cells == [""]):
                rows.append(number)
                widths.append(len(cells))
                table += cells[:width] + [""] * (width - len(cells))
            else:
                empty_rows[number] = len(cells)
            if len(rows) == most_rows:
                break
        if not rows:
            return None
        columns = [Column(name, rows, table[index::width]) for index, name in enumerate(self.names)]
        others = [column for index, column in enumerate(columns) if index not in indices]
        return Body([columns[index] for index in indices], others, widths, empty_rows)

    def _require_at_most(self, most_rows: int) -> None:
        """It counts lines, because parsing millions of rows only to refuse them would be slow."""
        if self._text.rstrip(_PADDING).count("\n") + 1 - self.header_row > most_rows:
            raise InputError(f"{self.path} has more rows than the limit of {most_rows:,}.")

    def _require_one_row(self, number: int, cells: list[str]) -> None:
        width = len(self.names)
        if len(cells) > width and _is_filled(cells[width:]):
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
        return self.numbers_with(self.decimal_mark(columns), columns)

    def numbers_with(self, mark: str, columns: Sequence[Column]) -> list[list[float]]:
        """For cells that `decimal_mark` has passed."""
        values = []
        for column in columns:
            plain = "\n".join(column.cells).translate(_TO_PLAIN[mark]).split()
            numbers = list(map(float, plain))
            if not all(map(math.isfinite, numbers)):
                raise self.bad_cell(column, list(map(math.isfinite, numbers)).index(False), "is too large")
            values.append(numbers)
        return values

    def decimal_mark(self, columns: Sequence[Column], earlier_mark: str | None = None) -> str:
        marks = [earlier_mark] if earlier_mark else list(_NUMBER)
        for column in columns:
            fitting = [mark for mark in marks if all(map(_NUMBER[mark].fullmatch, column.cells))]
            if not fitting:
                raise self._first_misfit(column, marks)
            marks = fitting
        if len(marks) == 1:
            return marks[0]
        # 1,234 and 1.234 read both ways, but each separator has its usual decimal mark.
        usual = "," if self._separator == ";" else "."
        for column in columns:
            marked = next((at for at, cell in enumerate(column.cells) if "." in cell or "," in cell), None)
            if marked is not None and (usual not in column.cells[marked] or self._may_group(column, usual)):
                raise self.bad_cell(
                    column,
                    marked,
                    problem="is ambiguous, as its mark may group thousands or start decimals",
                    remedy="Drop the mark if it groups, or else write a fourth decimal",
                )
        return usual

    def _first_misfit(self, column: Column, marks: list[str]) -> InputError:
        position = max(
            next(at for at, cell in enumerate(column.cells) if not _NUMBER[mark].fullmatch(cell))
            for mark in marks
        )
        if is_number(column.cells[position]):
            return self.bad_cell(column, position, "has another decimal mark than the cells before it")
        return self.bad_cell(column, position, "is not a number")

    def _may_group(self, column: Column, mark: str) -> bool:
        """Whether there is a sign that the usual decimal mark groups thousands here."""
        other = _OTHER_MARK[mark]
        cells = [cell.lstrip("+-−") for cell in column.cells]
        # A format that pads 1.25 to 1.250 would pad 980 too.
        is_padded = any(mark in cell and cell.endswith("0") for cell in cells)
        if any(other in cell for cell in cells) or (is_padded and any(len(cell) == 3 for cell in cells)):
            return True
        everywhere = (cell for _, row in self._rows_under_header() for cell in row)
        return any(
            _NUMBER[other].fullmatch(cell) and not _NUMBER[mark].fullmatch(cell) for cell in everywhere
        )

    def bad_cell(
        self, column: Column, position: int, problem: str, remedy: str = "Correct it and try again"
    ) -> InputError:
        cell = column.cells[position]
        what = f"{cell[:40]!r} {problem}" if cell else "the cell is empty"
        where = f"{self.path}, row {column.rows[position]}, column {column.name or 1!r}"
        return InputError(f"{where}: {what}. {remedy}.")
