"""Telling a total or a mean from a row of data, by its numbers and by a label unlike its neighbours."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

import numpy as np

from epic_rl.csv_reader import NO_SUMMARIES, Column, Sheet
from epic_rl.errors import InputError

_SUMMARY_WORD = re.compile(r"((grand |sub-?)?totals?|sum|mean|average)\s*:?", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_MOST_SUSPECTS = 50
_STANDS_OUT = 2  # 3 is the sum of 1 and 2 by accident, but it stands out from them by only a half
# As shares of the rows' spread: how closely a drawn row must match their mean to rule out chance.
_CLOSE_WITH_LABEL = 2e-2
_CLOSE_ALONE = 1e-4


def refuse_summaries(
    sheet: Sheet,
    labels: Sequence[Column],
    numbers: Sequence[Sequence[float]],
    rows: Sequence[int],
    *,
    drawn: bool,
) -> None:
    """`numbers` are the columns of data, which were either `drawn` at random or designed.

    In a designed table, a row may well be the mean of the others, or be named "average".
    """
    if sheet.vouched or not rows:
        return
    values = np.array(numbers, float).reshape(len(numbers), len(rows)).T
    with np.errstate(all="ignore"):
        for position, reason in _summaries(labels, values, drawn):
            raise InputError(
                f"{sheet.path}, row {rows[position]} looks like a summary ({reason}). Remove it. "
                f"If every row is data, add the line {NO_SUMMARIES!r} at the top of the file."
            )


def _summaries(labels: Sequence[Column], values: np.ndarray, drawn: bool) -> Iterator[tuple[int, str]]:
    for column in labels:
        yield from _labelled_summaries(column.cells, values, drawn)
    if values.size:
        yield from _unlabelled_summaries(values, drawn)


def _labelled_summaries(cells: Sequence[str], values: np.ndarray, drawn: bool) -> Iterator[tuple[int, str]]:
    counts = Counter(cells)
    odd = _odd_labels(counts, last=cells[-1])
    if not odd:
        return
    is_data = np.array([cell not in odd for cell in cells])
    is_row_count = len(counts) == len(cells) and all(label.isdigit() for label in counts.keys() - odd)
    for label in [label for label in counts if label in odd][:_MOST_SUSPECTS]:
        positions = [position for position, cell in enumerate(cells) if cell == label]
        is_named = bool(_SUMMARY_WORD.fullmatch(label))
        if drawn:
            label_suffices = is_named or (is_row_count and is_data.sum() > len(odd))
        else:
            label_suffices = is_named and positions == [len(cells) - 1]
        # One of a machine's many rows may match by chance, so all of them must.
        if label_suffices or all(_restates(position, values, is_data, drawn) for position in positions):
            yield positions[0], repr(label) if label else "it has no label"


def _odd_labels(counts: Counter[str], last: str) -> set[str]:
    """Among serial numbers or dates, those with no digit. Among names, those that stand out or come last."""
    rows = counts.total()
    unnumbered = {label for label in counts if not _DIGIT.search(label)}
    if 2 * sum(counts[label] for label in unnumbered) < rows:
        return unnumbered
    odd = {label for label in unnumbered if not label or _SUMMARY_WORD.fullmatch(label)}
    usual_length = np.median(list(map(len, counts)))
    odd |= {label for label in unnumbered if len(label) > 2 * usual_length}
    if last in unnumbered and counts[last] == 1:
        odd.add(last)
    return {label for label in odd if 2 * counts[label] < rows}


def _restates(position: int, values: np.ndarray, is_data: np.ndarray, drawn: bool) -> bool:
    """Whether the row sums up the block above it, or all the data from one end."""
    start = 1 + max(np.flatnonzero(~is_data[:position]), default=-1)
    blocks = [values[start:position]]
    if not (is_data[:position].any() and is_data[position:].any()):
        blocks.append(values[is_data])
    row = values[position]
    for block in blocks:
        if not (block != block[:1]).any():
            continue
        is_mean = _is_rounding(row, block.mean(axis=0))
        if drawn:
            is_precise = _last_digit(row) < _CLOSE_WITH_LABEL * block.std(axis=0)
            is_mean &= is_precise | (row == block.mean(axis=0))
        if (is_mean | _is_sum(row, block)).all():
            return True
    return False


def _unlabelled_summaries(values: np.ndarray, drawn: bool) -> Iterator[tuple[int, str]]:
    """What the numbers alone show, beyond coincidence."""
    largest = int(np.abs(values).sum(axis=1).argmax())
    others = np.delete(values, largest, axis=0)
    for block in (others, values[:largest], values[largest + 1 :]):
        if len(block) > 1 and _is_sum(values[largest], block).all():
            # Columns in proportion, as on a grid, are one coincidence and not several.
            excess = np.unique(np.round(np.abs(values[largest]) / np.abs(others).max(axis=0) - 1, 9))
            if excess[excess > 0].sum() >= _STANDS_OUT:
                yield largest, "it is the sum of other rows"
    above = values[:-1]
    if drawn and len(above) > 4:
        distance = np.abs(values[-1] - above.mean(axis=0)) + _last_digit(values[-1])
        if (distance < _CLOSE_ALONE * above.std(axis=0)).all():
            yield len(above), "it is the mean of the rows above"


def _is_sum(row: np.ndarray, block: np.ndarray) -> np.ndarray:
    return _is_rounding(row, block.sum(axis=0), terms=len(block))


def _is_rounding(row: np.ndarray, exact: np.ndarray, terms: int = 1) -> np.ndarray:
    """Whether each value could be the exact one, given that it and its terms were saved rounded."""
    size = np.abs(exact)
    return np.abs(row - exact) <= np.clip(_last_digit(row) * np.sqrt(terms), 1e-6 * size, 0.05 * size)


def _last_digit(row: np.ndarray) -> np.ndarray:
    """The unit of each value's last decimal."""
    exponents = [int(Decimal(repr(value)).normalize().as_tuple().exponent) for value in row.tolist()]
    return 10.0 ** np.minimum(exponents, 0)
