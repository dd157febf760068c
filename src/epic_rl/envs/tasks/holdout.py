"""Splitting a table's machines between training and certificates, and finding those that are in both."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from epic_rl.certificates.doubts import Doubt
from epic_rl.csv_reader import key_of
from epic_rl.envs.tasks.table import Table
from epic_rl.errors import InputError
from epic_rl.label_columns import shared_labels
from epic_rl.labels import label_key
from epic_rl.user_code.hashes import digest

_CROWDING = 5  # how much likelier equal values may be than if they were spread evenly over their range
_SIGNIFICANCE = 0.01
_UNNAMED_SIGNIFICANCE = 0.2  # with no names to tell machines apart, less is put down to chance
_MOST_NOMINAL_ROWS = 100  # a table whose digits allow no more different rows holds round values
_MOST_UNNAMED_MATCHES = 0.25  # with no names to go by, a larger share of matching rows may be a copy
_NEW_MACHINES = "new-machines"


class TrainedOn(NamedTuple):
    """What a policy remembers of a table that it was trained on. Rows and labels are kept as hashes."""

    split: str  # the table's hash, then what decided which rows were held out
    columns: Sequence[str] = ()
    rows: Sequence[str] = ()
    labels: Sequence[str] = ()
    is_grouped: bool = False

    def encode(self) -> str:
        return f"{self.split} {json.dumps(self[1:], separators=(',', ':'))}"

    @classmethod
    def decode(cls, text: str) -> "TrainedOn":
        split, _, machines = text.partition(" ")
        with suppress(ValueError, TypeError):
            return cls(split, *json.loads(machines))
        return cls(split)


@dataclass(frozen=True)
class Split:
    table: Table
    share: float  # that is held out
    training: list[int]  # the positions of the rows to train on
    held_out: list[list[int]]  # those of each held-out machine, with the machines in random order

    @classmethod
    def of(cls, table: Table, share: float) -> "Split":
        """It is the same in every run on a table."""
        held_out = _held_out_groups(table, share) if table.group else _held_out_rows(table, share)
        training = set(range(len(table.rows))).difference(*held_out)
        split = cls(table, share, sorted(training), held_out)
        if share and (not held_out or (share < 1 and not training)):
            raise InputError(f"family.holdout = {share:g} cannot split {split._whole} in two.")
        return split

    @property
    def name(self) -> str:
        """Two splits with one name hold out the same rows."""
        name = f"{self.table.hash}:{self.share:g}"
        return f"{name}:{_hash(self.table.machines)}" if self.table.group else name

    @property
    def population(self) -> str:
        return (
            f"drawn as the {self._whole} of table {self.table.hash} were, independently from one population"
        )

    @property
    def _whole(self) -> str:
        if self.table.group:
            return f"{len(self.table.machines)} machines in the column {self.table.group.name!r}"
        return f"{len(self.table.rows)} rows"

    @cached_property
    def trained_on(self) -> TrainedOn:
        columns = sorted(map(key_of, self.table.columns))
        labels = {column.cells[position] for column in self.table.labels for position in self.training}
        return TrainedOn(
            split=self.name,
            columns=columns,
            rows=sorted(set(self._row_hashes(columns, self.training))),
            labels=sorted({_label_hash(label) for label in labels if label}),
            is_grouped=self.table.group is not None,
        )

    def dependence(self) -> list[Doubt]:
        """Signs that rows which count as different machines are one."""
        if not self.held_out:
            return []
        doubts = [
            Doubt(
                f"The table's column {name!r} has one label in rows {first} and {second}, which count as "
                "different machines, so they may not be independent, and a held-out one may have been "
                "trained on.",
                f"If that column names the machines, set family.group = {name!r} and train again.",
                f"independent:{name}",
            )
            for name, (first, second) in shared_labels(self.table.labels, self.table.group).items()
        ]
        return doubts if self.table.group else [*doubts, *self._identical_rows()]

    def leaks(self, trained_on: Iterable[str]) -> list[Doubt]:
        """Why a policy that remembers these tables may have met the held-out machines."""
        others = [other for other in map(TrainedOn.decode, trained_on) if other.split != self.name]
        return [doubt for other in others for doubt in self._leaks_from(other)] if self.held_out else []

    def _identical_rows(self) -> Iterator[Doubt]:
        count = len(self.table.rows)
        hashes = self._row_hashes(sorted(map(key_of, self.table.columns)), range(count))
        repeats = Counter(hashes)
        matches = sum(math.comb(times, 2) for times in repeats.values())
        if not matches or self._is_chance(matches, math.comb(count, 2)):
            return
        # Many machines of one model have the same round values, but no two measure exactly alike.
        are_measured = self._possible_rows > _MOST_NOMINAL_ROWS
        if are_measured or not self._has_names:
            commonest = max(repeats, key=repeats.__getitem__)
            rows = [row for row, each in zip(self.table.rows, hashes, strict=True) if each == commonest]
            yield Doubt(
                f"The table has identical rows, such as {rows[0]} and {rows[1]}, so the same machine may "
                "be listed more than once.",
                "Remove the repeats, or name the machines in a column and give that as family.group.",
                f"independent:{next(iter(self.table.columns))}",
                voids_bounds=are_measured,
            )

    def _leaks_from(self, other: TrainedOn) -> Iterator[Doubt]:
        are_grouped = self.table.group is not None and other.is_grouped
        is_meant_as_new = self.share == 1 and not other.split.startswith(self.table.hash)
        if not (are_grouped or is_meant_as_new):
            yield Doubt(
                "The policy was trained on another split of this table, or on another table, so it may have "
                "met the held-out machines.",
                "Train with this table and this family.holdout.",
            )
            return
        held_out = sorted(position for machine in self.held_out for position in machine)
        by_label = list(self._labels_met(other, held_out))
        yield from by_label
        if all(doubt.assumption for doubt in by_label):
            yield from self._rows_met(other, held_out)

    def _labels_met(self, other: TrainedOn, held_out: list[int]) -> Iterator[Doubt]:
        trained = set(other.labels)
        for column in self.table.labels:
            rows = {column.cells[position]: column.rows[position] for position in held_out}
            met = next((row for label, row in rows.items() if label and _label_hash(label) in trained), None)
            if met:
                yield Doubt(
                    f"The policy was trained on a table that also has the label of row {met}, in the column "
                    f"{column.name!r}, so it may have met the same machine.",
                    "Hold out only machines that training never met, and give each a name of its own.",
                    None if column == self.table.group else f"independent:{column.name}",
                )

    def _rows_met(self, other: TrainedOn, held_out: list[int]) -> Iterator[Doubt]:
        are_named = self._has_names and bool(other.labels)
        if not (other.rows and set(other.columns) <= set(map(key_of, self.table.columns))):
            if not are_named:
                yield Doubt(
                    "The policy was trained on a table whose machines cannot be compared with these, so it "
                    "may have met them.",
                    "Certify its run folder, on a table with the same columns.",
                    _NEW_MACHINES,
                )
            return
        trained = set(other.rows)
        hashes = self._row_hashes(other.columns, held_out)
        met = [position for position, each in zip(held_out, hashes, strict=True) if each in trained]
        may_be_chance = are_named or len(met) <= _MOST_UNNAMED_MATCHES * len(held_out)
        if met and not (may_be_chance and self._is_chance(len(met), len(trained) * len(held_out))):
            yield Doubt(
                f"{len(met)} of the held-out rows, such as row {self.table.rows[met[0]]}, are identical to "
                "rows that the policy was trained on, so it may have met the same machine.",
                "Remove them from this table.",
                _NEW_MACHINES,
            )

    @cached_property
    def _has_names(self) -> bool:
        """Whether a column of labels tells all the machines apart."""
        keys = ({label_key(cell) for cell in column.cells} - {""} for column in self.table.labels)
        return self.table.group is not None or any(len(each) == len(self.table.rows) for each in keys)

    def _is_chance(self, matches: int, pairs: int) -> bool:
        """Whether so many pairs of different machines could agree, given how finely values are written."""
        from scipy.special import pdtrc  # it would slow the start of every worker

        chance = pdtrc(matches - 1, _CROWDING * pairs / self._possible_rows)
        return bool(chance > (_SIGNIFICANCE if self._has_names else _UNNAMED_SIGNIFICANCE))

    @cached_property
    def _possible_rows(self) -> float:
        return math.prod(map(_possible_values, self.table.columns.values()))

    def _row_hashes(self, keys: Sequence[str], positions: Iterable[int]) -> list[str]:
        """They do not depend on how a value or a column's name is spelt."""
        by_key = {key_of(name): values for name, values in self.table.columns.items()}
        return [_hash([_spelling(by_key[key][position]) for key in keys]) for position in positions]


def _held_out_rows(table: Table, share: float) -> list[list[int]]:
    order = np.random.default_rng(int(table.hash, 16)).permutation(len(table.rows)).tolist()
    return [[position] for position in order[: round(share * len(order))]]


def _held_out_groups(table: Table, share: float) -> list[list[int]]:
    """A machine's name alone decides, so it stays on its side when the table is sorted or edited."""
    by_hash = {_hash(key): positions for key, positions in table.machines.items()}
    return [by_hash[each] for each in sorted(by_hash) if int(each, 16) < share * 16 ** len(each)]


def _hash(value: object) -> str:
    return digest([ascii(value).encode()])


def _label_hash(label: str) -> str:
    return _hash(label_key(label))


def _spelling(value: Any) -> str:
    return f"{value + 0.0:.10g}" if isinstance(value, int | float) else label_key(value)


def _possible_values(column: list[Any]) -> float:
    if type(column[0]) not in (int, float):
        return len(set(column))
    decimals = max(-int(Decimal(_spelling(value)).as_tuple().exponent) for value in set(column))
    return float((max(column) - min(column)) * 10.0 ** min(decimals, 300) + 1)
