"""A step log as episodes: which rows belong together, in what order, and where some are missing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epic_rl.config.settings import LogSettings
from epic_rl.csv_reader import MISSING, key_of
from epic_rl.errors import InputError, unknown
from epic_rl.labels import label_numbers
from epic_rl.step_logs.gaps import Clock
from epic_rl.step_logs.tables import Columns, Labels, Table, open_table

_USUAL_ENTRY = re.compile(r"(observation|action)_\d+")
ONLY_MACHINE = "machine"  # its name, in a log that names none
_MACHINE_NAMES = ("machine", "machine_id")
_EPISODE_NAMES = ("episode", "episode_id", "episode_index", "episode_number")
_TIME_NAMES = ("step", "frame_index", "seconds", "time", "time_s", "timestamp", "datetime")


@dataclass(frozen=True)
class LoggedEpisode:
    path: Path
    machine: str
    name: str | None
    rows: np.ndarray  # in the order of time, as a spreadsheet numbers them
    columns: Mapping[str, np.ndarray]  # NaN where a cell is empty
    labels: Mapping[str, str]
    gaps: Sequence[int]  # the positions of the rows before which some are missing

    def table(self, names: Sequence[str]) -> np.ndarray:
        return np.stack([self.columns[name] for name in names], axis=1)

    def place(self, position: int = 0) -> str:
        return f"{self.path}, row {self.rows[position]}"


class StepLog:
    def __init__(self, path: Path, settings: LogSettings, expected: Sequence[str]) -> None:
        """`expected` are names that tell its header from a title."""
        stated = filter(None, (settings.machine, settings.episode, settings.time))
        self._table: Table = open_table(path, [*expected, *stated, *_MACHINE_NAMES, *_EPISODE_NAMES])
        self._settings = settings
        self.path = path
        self.names = self._table.names

    def has(self, name: str) -> bool:
        return key_of(name) in map(key_of, self.names)

    def _index(self, name: str) -> int:
        found = [index for index, own in enumerate(self.names) if own == name]
        found = found or [index for index, own in enumerate(self.names) if key_of(own) == key_of(name)]
        if len(found) > 1:
            raise InputError(f"{self.path} has two columns for {name!r}. Keep one.")
        if not found:
            error = unknown("column", name, filter(None, self.names))
            raise InputError(f"{self.path}: {error} The section [logs] of the family names the columns.")
        return found[0]

    def _named(self, stated: str | None, usual: Sequence[str]) -> list[int]:
        if stated is None:
            return [self._index(name) for name in usual if self.has(name)]
        return [self._index(stated)] if stated else []

    def _unmeasured(self) -> list[int]:
        """The named columns that are neither observations nor actions."""
        stated = {
            key_of(name) for name in (*(self._settings.observations or ()), *(self._settings.actions or ()))
        }
        keys = map(key_of, self.names)
        return [
            at for at, key in enumerate(keys) if key and key not in stated and not _USUAL_ENTRY.fullmatch(key)
        ]

    @property
    def names_machines(self) -> bool:
        return bool(self._named(self._settings.machine, _MACHINE_NAMES))

    def episodes(
        self, numbers: Sequence[str], labels: Sequence[str] = (), finds_labels: bool = False
    ) -> list[LoggedEpisode]:
        """With these columns, in the order of their first rows. A label must not change in an episode.

        If it `finds_labels`, those include each further column that changes in no episode.
        """
        settings = self._settings
        number_at = {name: self._index(name) for name in numbers}
        label_at = {name: self._index(name) for name in labels}
        machine_at = self._named(settings.machine, _MACHINE_NAMES)[:1]
        episode_at = self._named(settings.episode, _EPISODE_NAMES)[:1]
        times = [at for at in self._named(settings.time, _TIME_NAMES) if at not in number_at.values()]
        keys = [*machine_at, *episode_at]
        used = {*number_at.values(), *times, *keys, *label_at.values()}
        others = [at for at in self._unmeasured() if at not in used] if finds_labels else []
        columns = self._table.read(list(number_at.values()), times, [*keys, *label_at.values()], others)
        for at in times:
            self._require_filled(at, np.isnan(columns.numbers[at]), columns)
        codes = {at: self._codes(at, columns) for at in (*keys, *label_at.values())}

        members = _members([codes[at] for at in keys], len(columns.rows))
        if times:
            members = [self._in_order(each, times[0], columns, bool(episode_at)) for each in members]
        clocks = {at: Clock.of([columns.numbers[at][each] for each in members]) for at in times}

        for at in columns.labels.keys() & others:
            spelt = columns.labels[at].codes
            if all((spelt[each] == spelt[each[0]]).all() for each in members):
                codes[at] = spelt
                label_at[self.names[at]] = at

        def label(at: int, positions: np.ndarray) -> str:
            if (changes := np.flatnonzero(codes[at][positions] != codes[at][positions[0]])).size:
                row = columns.rows[positions[changes[0]]]
                raise InputError(f"{self.path}, row {row}: {self.names[at]!r} changes within an episode.")
            return _label_at(columns.labels[at], positions[0])

        def episode(positions: np.ndarray) -> LoggedEpisode:
            gaps = {gap for at, clock in clocks.items() for gap in clock.gaps(columns.numbers[at][positions])}
            return LoggedEpisode(
                path=self.path,
                machine=label(machine_at[0], positions) if machine_at else ONLY_MACHINE,
                name=label(episode_at[0], positions) if episode_at else None,
                rows=columns.rows[positions],
                columns={name: columns.numbers[at][positions] for name, at in number_at.items()},
                labels={name: label(at, positions) for name, at in label_at.items()},
                gaps=sorted(gaps),
            )

        return list(map(episode, members))

    def _require_filled(self, at: int, is_empty: np.ndarray, columns: Columns) -> None:
        if is_empty.any():
            row = columns.rows[np.argmax(is_empty)]
            raise InputError(
                f"{self.path}, row {row}, column {self.names[at]!r}: the cell is empty. "
                "Fill it in, or remove the row if it is no step."
            )

    def _codes(self, at: int, columns: Columns) -> np.ndarray:
        """Equal for rows with the same label, however that is spelt."""
        labels = columns.labels[at]
        is_empty = np.array([name.lower() in MISSING for name in labels.names])
        self._require_filled(at, is_empty[labels.codes], columns)
        return np.asarray(label_numbers(labels.names)[labels.codes])

    def _in_order(self, positions: np.ndarray, at: int, columns: Columns, is_numbered: bool) -> np.ndarray:
        times = columns.numbers[at][positions]
        if times[-1] < times[0] and (np.diff(times) <= 0).all():
            positions = positions[::-1]
        elif is_numbered:
            positions = positions[np.argsort(times, kind="stable")]
        intervals = np.diff(columns.numbers[at][positions])
        is_repeat = np.all([np.diff(values[positions]) == 0 for values in columns.numbers.values()], axis=0)
        is_coarse_clock = len(intervals) and np.mean(intervals == 0) >= 0.1 and (np.diff(times) >= 0).all()
        if (wrong := np.flatnonzero((intervals < 0) | ((intervals == 0) & (not is_coarse_clock)))).size:
            row = columns.rows[positions[wrong[0] + 1]]
            if is_repeat[wrong[0]]:
                raise InputError(f"{self.path}, row {row} repeats another row. Remove it.")
            raise InputError(
                f"{self.path}, row {row}: {self.names[at]!r} does not rise within the episode. If another "
                "episode or machine begins there, name its column as logs.episode or logs.machine."
            )
        return positions


def _label_at(labels: Labels, position: int) -> str:
    return labels.names[labels.codes[position]]


def _members(keys: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
    """The positions of the rows that share all their keys, in the order of each set's first row."""
    joined = np.zeros(count, np.int64)
    for key in keys:
        joined = joined * (key.max() + 1) + key
    order = np.argsort(joined, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(joined[order])) + 1)
    return sorted(members, key=lambda positions: positions[0])
