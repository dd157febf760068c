"""What the label columns of a file reveal: rows that belong together, and rows that are absent."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from epic_rl.csv_reader import Column, is_number, key_of
from epic_rl.errors import InputError
from epic_rl.labels import label_key, label_numbers

# Whole numbers may be serial numbers, unless the column's name ends in what every logger measures.
_MEASUREMENT = re.compile(
    r"(^|_)(len|length|(time)?steps|frames|duration|time|timestamp|seconds|ms|cost|reward|return|score)s?$"
    r"|^(l|t|r|done|truncated|timeout)$|(duration|time)_s$"
)
_EPISODE_NUMBER = re.compile(r"(episode|ep|trial)(_?(id|idx|index|no|nr|num|number))?")
_WHOLE_NUMBER = re.compile(r"\d+")
_UNMEASURED = {
    label_key(cell) for cell in ("", "nan", "n/a", "none", "null", "inf", "broken", "true", "false")
}


def holds_labels(column: Column) -> bool:
    """Text and whole numbers are labels. Numbers with a fraction are measurements."""
    is_measurement = bool(_MEASUREMENT.search(re.sub(r"[^\w]+", "_", key_of(column.name)).strip("_")))
    labels = set(column.cells) - {""}
    texts = {label for label in labels if not is_number(label)}
    if any(label_key(text) not in _UNMEASURED for text in texts):
        return True
    if is_measurement or not labels:
        return False
    return all(_WHOLE_NUMBER.fullmatch(label_key(number)) for number in labels - texts)


def shared_labels(columns: Sequence[Column], groups: Column | None) -> dict[str, tuple[int, int]]:
    """The columns in which different rows, or different groups, have one label. Each with two such rows.

    The label itself is not given, since it may be a customer's name, and a doubt goes into the record.
    """
    machines = None if groups is None else label_numbers(groups.cells)
    shared = {}
    for column in filter(holds_labels, columns):
        if machines is not None and _numbers_episodes(column):
            continue  # each machine may count its own
        samples = range(len(column.cells)) if machines is None else machines.tolist()
        first_position: dict[int, int] = {}
        for position, label in enumerate(label_numbers(column.cells).tolist()):
            first = first_position.setdefault(label, position)
            if column.cells[position] and samples[first] != samples[position]:
                shared[column.name or "unnamed"] = (column.rows[first], column.rows[position])
                break
    return shared


def _numbers_episodes(column: Column) -> bool:
    """A column with no name is a data frame's index, in which dropped rows leave gaps."""
    key = key_of(column.name).strip("_#.")
    is_named_so = not key or bool(_EPISODE_NUMBER.fullmatch(key))
    return is_named_so and all(cell.isdecimal() and len(cell) < 19 for cell in column.cells)


def episode_numbers(columns: Sequence[Column]) -> Column | None:
    return next((column for column in columns if column.name and _numbers_episodes(column)), None)


def require_no_skipped_episode(path: Path, columns: Sequence[Column], groups: Column | None) -> None:
    for column in filter(_numbers_episodes, columns):
        numbers = list(map(int, column.cells))
        counts = defaultdict(list)
        # If numbers recur, each machine counts its own episodes.
        if groups is not None and len(set(numbers)) < len(numbers):
            for machine, number in zip(label_numbers(groups.cells).tolist(), numbers, strict=True):
                counts[machine].append(number)
        for count in counts.values() or [numbers]:
            if skip := _first_skip(count):
                raise InputError(
                    f"{path}: the column {column.name or 1!r} skips from {skip[0]} to {skip[1]}. "
                    "Add a row for each missing episode, with 'broken' as its return. "
                    "If no episode is missing, give that column another name."
                )


def _first_skip(numbers: list[int]) -> tuple[int, int] | None:
    """Only where most numbers follow one another, since random identifiers skip all the time."""
    ordered = np.unique(numbers)
    skips = np.flatnonzero(np.diff(ordered) > 1)
    if 0 < 2 * len(skips) < len(ordered):
        return int(ordered[skips[0]]), int(ordered[skips[0] + 1])
    return None
