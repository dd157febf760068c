"""Telling a row that sums up a sheet, such as a total or a mean, from a row of data."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import compress

import numpy as np

from epic_rl.csv_reader import NO_SUMMARIES, Column, Sheet
from epic_rl.errors import InputError

_TOTAL = (
    r"(grand |sub-?)?total(s|e|t|es)?|totaal|sum(me|a|ma)?|som(me|a)?|gesamt\w*|zwischensumme|razem"
    r"|итого|всего|[合总總小][计計]|합계"
)
_OTHER = (
    r"mean|average|avg|median|min(imum)?|max(imum)?|std|st\.? ?dev|count|overall|mittelwert|durchschnitt"
    r"|moyenne|m[eé]dia|promedio|gemiddelde|среднее|平均[值値]?|평균"
)
_TOTALS, _WORDS = (re.compile(rf"(?:{words})\b", re.IGNORECASE) for words in (_TOTAL, f"{_TOTAL}|{_OTHER}"))
_BARE_WORD = re.compile(r"((grand |sub)?totals?|sum|mean|average|median|std)\s*:?", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_MOST_SUSPECTS = 50
_STANDS_OUT = 2  # 3 is the sum of 1 and 2 by accident, but it stands out from them by only a half


def refuse_summaries(
    sheet: Sheet,
    labels: Sequence[Column],
    numbers: Sequence[Sequence[float]],
    rows: Sequence[int],
    *,
    drawn: bool,
) -> None:
    """`numbers` are the columns of data. If they were `drawn` at random, less evidence will do:
    in a designed table, a row may well be the mean of the others, or be named "max".
    """
    if sheet.vouched or not rows:
        return
    values = np.array(numbers, float).reshape(len(numbers), len(rows)).T
    with np.errstate(all="ignore"):
        found = next(_summaries(labels, values, drawn), None)
    if found:
        raise InputError(
            f"{sheet.path}, row {rows[found[0]]} looks like a summary ({found[1]}). Remove it. "
            f"If every row is data, add the line {NO_SUMMARIES!r} at the top of the file."
        )


def _summaries(labels: Sequence[Column], values: np.ndarray, drawn: bool) -> Iterator[tuple[int, str]]:
    for label in labels:
        cells, named = label.cells, _named(label)
        unnumbered = _unnumbered(cells) if label.leads else set()
        data = np.ones(len(cells), bool)
        data[list(named | unnumbered)] = False
        counted = all(map(str.isdigit, compress(cells, data)))
        for at in sorted(named | unnumbered)[:_MOST_SUSPECTS]:
            bare = label.leads and _BARE_WORD.fullmatch(cells[at]) and (drawn or at == len(cells) - 1)
            misfit = drawn and at in unnumbered and (counted or at in named)
            if bare or misfit or _restates(at, values, data, drawn or at in named):
                yield at, repr(cells[at]) if cells[at] else "it has no label"
    if values.size:
        yield from _unlabelled(values, drawn)


def _named(label: Column) -> set[int]:
    """Rows named as a statistic is. A name that recurs is a category, but subtotals do recur."""
    find = re.Pattern.match if label.leads else re.Pattern.fullmatch  # a note may begin with "max"
    names = {
        cell
        for cell, count in Counter(label.cells).items()
        if find(_WORDS, cell) and (count == 1 or (find(_TOTALS, cell) and 2 * count < len(label.cells)))
    }
    return {at for at, cell in enumerate(label.cells) if cell in names}


def _unnumbered(cells: Sequence[str]) -> set[int]:
    """The few labels without a digit, where the rest are counts, dates or serial numbers."""
    odd = {at for at, cell in enumerate(cells) if not _DIGIT.search(cell)}
    return odd if 2 * len(odd) < len(cells) else set()


def _restates(at: int, values: np.ndarray, data: np.ndarray, any_statistic: bool) -> bool:
    """Whether the row sums up the block above it, or all the data from one end."""
    blocks = [values[1 + max(np.flatnonzero(~data[:at]), default=-1) : at]]
    if not (data[:at].any() and data[at:].any()):
        blocks.append(values[data])
    others = (np.median, np.min, np.max, np.std, partial(np.std, ddof=1)) if any_statistic else ()
    return any(
        (_shows(values[at], rows.sum(0)) | _shows(values[at], rows.mean(0))).all()
        or any(_shows(values[at], statistic(rows, axis=0)).all() for statistic in others)
        for rows in blocks
        if (rows != rows[:1]).any()
    )


def _unlabelled(values: np.ndarray, drawn: bool) -> Iterator[tuple[int, str]]:
    """What the numbers alone show, beyond coincidence."""
    at = int(np.abs(values).sum(1).argmax())
    others = np.delete(values, at, 0)
    for rows in (others, values[:at], values[at + 1 :]):
        if len(rows) > 1 and _shows(values[at], rows.sum(0)).all():
            # Columns in proportion, as on a grid, are one coincidence and not several.
            excess = np.unique(np.round(np.abs(values[at]) / np.abs(others).max(0) - 1, 9))
            if excess[excess > 0].sum() >= _STANDS_OUT:
                yield at, "it is the sum of other rows"
    last, rest = values[-1], values[:-1]
    if drawn and len(rest) > 4 and (abs(last - rest.mean(0)) + _unit(last) < 1e-4 * rest.std(0)).all():
        yield len(rest), "it is the mean of the rows above"


def _unit(row: np.ndarray) -> np.ndarray:
    """Of each value's last digit."""
    return 10.0 ** np.array(
        [min(0, int(Decimal(repr(x)).normalize().as_tuple().exponent)) for x in row.tolist()]
    )


def _shows(row: np.ndarray, exact: np.ndarray | np.floating) -> np.ndarray:
    """Whether each value could be the exact one, given that it and its terms were saved rounded."""
    size = np.abs(np.asarray(exact))
    return np.abs(row - exact) <= np.clip(_unit(row) / 2, 1e-3 * size, 0.05 * size)
