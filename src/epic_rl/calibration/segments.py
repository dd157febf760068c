"""A machine's log as stretches with no gap, and those as windows that each start from a logged state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from epic_rl.step_logs.episodes import LoggedEpisode

_LEAST_ROWS_AT_A_RAIL = 3
_LEAST_LEVELS_OF_A_SENSOR = 10
_SPIKE = 10  # times a usual change
_LEAST_CHANGES = 8


@dataclass(frozen=True)
class Segment:
    observations: np.ndarray  # NaN where nothing was measured
    actions: np.ndarray
    begins_episode: bool = True

    def __len__(self) -> int:
        return len(self.observations)

    @property
    def is_measured(self) -> np.ndarray:
        return np.asarray(~np.isnan(self.observations).any(axis=1))

    @property
    def is_smooth(self) -> np.ndarray:
        """Whether each row is measured, and is no spike that stands far out from both its neighbours."""
        is_smooth = self.is_measured
        changes = np.diff(self.observations[is_smooth], axis=0)
        if len(changes) >= _LEAST_CHANGES:
            usual = np.quantile(np.abs(changes), 0.75, axis=0)
            heights = np.minimum(np.abs(changes[:-1]), np.abs(changes[1:]))
            is_spike = (changes[:-1] * changes[1:] < 0) & (heights > _SPIKE * usual) & (usual > 0)
            is_smooth[np.flatnonzero(is_smooth)[1:-1]] = ~is_spike.any(axis=1)
        return is_smooth

    def is_saturated(self, rails: "Rails") -> np.ndarray:
        """An entry that has not moved, such as a set point, is at no rail."""
        observations = self.observations
        has_moved = np.nanmax(observations, axis=0) > np.nanmin(observations, axis=0)
        return np.asarray(
            (((observations <= rails.low) | (observations >= rails.high)) & has_moved).any(axis=1)
        )

    def leading(self, rows: int) -> "Segment":
        return replace(self, observations=self.observations[:rows], actions=self.actions[:rows])


def segments_of(
    episode: LoggedEpisode, observations: Sequence[str], actions: Sequence[str]
) -> tuple[list[Segment], list[int]]:
    """And the positions at which the episode was cut: after a gap in time, or after an unknown action."""
    observed = episode.table(observations)
    applied = episode.table(actions)
    lacks_action = np.isnan(applied).any(axis=1)
    ends_a_lapse = lacks_action[:-1] & ~lacks_action[1:]
    gaps = sorted({*episode.gaps, *(np.flatnonzero(ends_a_lapse) + 1).tolist()})
    segments = []
    for start, end in pairwise([0, *gaps, len(observed)]):
        end = start + 1 + int(np.argmax(np.append(lacks_action[start : end - 1], True)))
        measured = start + np.flatnonzero(~np.isnan(observed[start:end]).any(axis=1))
        if len(measured) > 1:
            rows = slice(measured[0], measured[-1] + 1)
            segments.append(Segment(observed[rows], applied[rows], begins_episode=measured[0] == 0))
    return segments, gaps


def sound_rows(segments: Sequence[Segment]) -> np.ndarray:
    return np.concatenate([segment.observations[segment.is_smooth] for segment in segments])


class Rails(NamedTuple):
    """Where each sensor saturates, or an infinite value if it was not seen to."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, observations: np.ndarray) -> "Rails":
        """A sensor that takes many values, and its extreme again and again, saturates there."""
        is_analogue = [len(np.unique(column)) >= _LEAST_LEVELS_OF_A_SENSOR for column in observations.T]

        def rail(extreme: np.ndarray, none: float) -> np.ndarray:
            repeats = (observations == extreme).sum(axis=0)
            return np.where(is_analogue & (repeats >= _LEAST_ROWS_AT_A_RAIL), extreme, none)

        return cls(rail(observations.min(axis=0), -np.inf), rail(observations.max(axis=0), np.inf))

    def censored(self, predicted: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """A reading at a rail agrees with any prediction beyond it."""
        predicted = np.where(measured >= self.high, np.minimum(predicted, measured), predicted)
        return np.where(measured <= self.low, np.maximum(predicted, measured), predicted)

    def extended(self, predicted: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """For the simulator's own rails. A prediction at one agrees with any reading beyond it."""
        return predicted + measured - self.censored(measured, predicted)


class Window(NamedTuple):
    """Rows that are predicted from the first of them. Windows share no row, and so no noise."""

    segment: int
    start: int
    end: int


def windows_of(segments: Sequence[Segment], rows: int | None, rails: Rails) -> list[Window]:
    """With `rows` None, each segment runs free from its start."""
    if rows is None:
        return [Window(index, 0, len(segment)) for index, segment in enumerate(segments)]
    return [
        Window(index, start, end)
        for index, segment in enumerate(segments)
        for start, end in pairwise([*_starts(segment, rows, rails), len(segment)])
    ]


def _starts(segment: Segment, rows: int, rails: Rails) -> Iterator[int]:
    """A spike or a saturated sensor does not give the state, so a window goes on until a row does."""
    can_start = segment.is_smooth & ~segment.is_saturated(rails)
    earliest = 0
    for row in [0, *np.flatnonzero(can_start[:-1]).tolist()]:
        if row >= earliest:
            yield row
            earliest = row + rows


def within_budget(segments: Sequence[Segment], most_rows: int) -> list[Segment]:
    """Segments from all over the log, cut if need be, with about so many rows in all."""
    total = sum(map(len, segments))
    if total <= most_rows:
        return list(segments)
    count = max(len(segments) * most_rows // total, 1)
    chosen = [segments[index] for index in np.linspace(0, len(segments) - 1, count).astype(int)]
    return [segment.leading(max(most_rows // count, 2)) for segment in chosen]
