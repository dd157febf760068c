"""A run's copy of its table of tasks, which earlier releases read more leniently than a new file is."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress

import charset_normalizer

from epic_rl.csv_reader import NO_SUMMARIES_LINE, Column, Sheet

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKED_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def _first_that_decodes(content: bytes, encodings: list[str]) -> str | None:
    for encoding in encodings:
        with suppress(UnicodeDecodeError):
            content.decode(encoding)
            return encoding
    return None


class StoredSheet(Sheet):
    """It keeps the reading that it had when the run began, however doubtful, so that the run resumes."""

    def _read(self) -> tuple[str, bool]:
        content = self.path.read_bytes()
        marked = [encoding for encoding, marks in _MARKED_ENCODINGS.items() if content.startswith(marks)]
        encoding = _first_that_decodes(content, [*marked, "utf-8-sig", "cp1252", "cp932"])
        encoding = encoding or charset_normalizer.detect(content)["encoding"] or "utf-8"
        text = io.StringIO(content.decode(encoding, errors="replace"), newline=None).read()
        return NO_SUMMARIES_LINE.sub("", text), True

    def _records(self, separator: str, free_text_rows: int) -> Iterator[list[str]]:
        # Padding after a closing quote was dropped, and so were the quotes in a name like "Big" site.
        text = re.sub(rf'" +(?=[{separator}\n]|\Z)', '"', self._text)
        plain = rf'[^"\n{separator}]'
        text = re.sub(rf'"(?<![^\n{separator}]")([^\W\d]{plain}*)"(?={plain})', r"\1", text)
        lines = (line if line.strip() else "\n" for line in io.StringIO(text))
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def _require_at_most(self, most_rows: int) -> None:
        """The limit did not count empty rows."""

    def _require_one_row(self, number: int, cells: list[str]) -> None:
        """Extra cells and stray quotes were let through."""

    def _may_group(self, column: Column, mark: str) -> bool:
        return False
