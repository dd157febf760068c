"""One machine's log against the simulator: the errors of its predictions, for any values of the unknowns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from epic_rl.calibration.errors import Starts
from epic_rl.calibration.plan import Plan
from epic_rl.calibration.replay import Replay
from epic_rl.calibration.segments import Rails, Segment, windows_of
from epic_rl.calibration.unknowns import Unknowns, field_of, values_of

BROKEN_ERROR = 30.0  # in spreads, for a row that the simulator could not reach
_START_STEPS = (1e-3, 0.05)  # in spreads
_EPISODE_STEP = 0.01  # of a per-episode parameter's guessed standard deviation
_EPISODE_PRIOR = 2.0  # likewise


@dataclass(frozen=True)
class Model:
    """All that the fits of a fleet share."""

    replay: Replay
    unknowns: Unknowns
    plan: Plan
    rails: Rails  # of the real sensors
    has_contacts: bool


class Point(NamedTuple):
    coordinates: np.ndarray
    choices: Mapping[str, Any]
    own: np.ndarray  # for each window: its start's corrections in spreads, and its per-episode coordinates


class Problem:
    """Errors are predicted minus measured, in units of each entry's spread."""

    def __init__(self, model: Model, segments: Sequence[Segment]) -> None:
        self.model = model
        self.segments = segments
        self.numbers = model.unknowns.numbers
        self.windows = windows_of(segments, model.plan.window_rows, model.rails)
        self.measured = np.concatenate([segment.observations for segment in segments])
        self.first_rows = np.cumsum([0, *(window.end - window.start for window in self.windows[:-1])])
        self.is_measured = ~np.isnan(self.measured).any(axis=1)
        is_saturated = np.concatenate([segment.is_saturated(model.rails) for segment in segments])
        is_clear = self.is_measured & ~is_saturated
        self.shows_noise = is_clear if is_clear.sum() > len(self.windows) else self.is_measured

        self._states = np.flatnonzero(model.plan.is_state)
        self._per_episode = model.unknowns.per_episode
        self._episode_std = field_of(self._per_episode, "guess_std")
        no_prior = np.zeros(len(self._states))
        self._own_mean = np.append(no_prior, field_of(self._per_episode, "guess"))
        self._own_precision = np.append(no_prior, (_EPISODE_PRIOR * self._episode_std) ** -2)

    def with_unknowns(self, unknowns: Unknowns) -> "Problem":
        return Problem(replace(self.model, unknowns=unknowns), self.segments)

    def point_at(self, coordinates: np.ndarray, choices: Mapping[str, Any]) -> Point:
        """With each window at its logged start, and at the guess of its per-episode parameters."""
        return Point(coordinates, choices, np.tile(self._own_mean, (len(self.windows), 1)))

    @property
    def guess(self) -> Point:
        return self.point_at(field_of(self.numbers, "guess"), self.model.unknowns.guessed_choices)

    def bounded(self, coordinates: np.ndarray) -> np.ndarray:
        return np.clip(coordinates, field_of(self.numbers, "low"), field_of(self.numbers, "high"))

    def from_prior(self, point: Point) -> np.ndarray:
        return np.asarray(point.own - self._own_mean)

    def errors(self, point: Point, changes: Mapping[str, Any] | None = None, seed: int = 0) -> np.ndarray:
        """`changes` are to the task's parameters."""
        model = self.model
        task = {**model.unknowns.others, **values_of(self.numbers, point.coordinates), **point.choices}
        task |= changes or {}
        corrections, per_episode = np.split(point.own, [len(self._states)], axis=1)
        tasks = [task | values_of(self._per_episode, each) for each in per_episode]
        starts = self.measured[self.first_rows]
        starts[:, self._states] += corrections * model.plan.spread[self._states]

        predicted = model.replay.predictions(tasks, self.segments, self.windows, starts, seed)
        predicted = model.rails.censored(model.plan.rails.extended(predicted, self.measured), self.measured)
        errors = np.nan_to_num((predicted - self.measured) / model.plan.spread, nan=BROKEN_ERROR)
        return np.asarray(errors.clip(-BROKEN_ERROR, BROKEN_ERROR) * self.is_measured[:, None])

    def mean_error(self, point: Point) -> float:
        return float(np.abs(self.errors(point)).mean())

    def starts(self, point: Point, errors: np.ndarray, noise: np.ndarray) -> Starts:
        """One pass moves the same unknown of every window. A start moves inwards, where no bound stops it."""
        states = self.measured[:, self._states]
        inwards = np.where(states[self.first_rows] > np.nanmean(states, axis=0), -1.0, 1.0)
        of_starts = inwards * np.sqrt(np.diag(noise))[self._states].clip(*_START_STEPS)
        steps = np.hstack([of_starts, np.tile(_EPISODE_STEP * self._episode_std, (len(self.windows), 1))])
        starts = self.fixed_starts()
        for index, is_moved in enumerate(np.eye(steps.shape[1])):
            moved = self.errors(point._replace(own=point.own + steps * is_moved))
            is_sound = (np.abs(moved) < BROKEN_ERROR) & (np.abs(errors) < BROKEN_ERROR)
            starts.sensitivity[..., index] = (
                is_sound * (moved - errors) / steps[starts.window_of, index, None]
            )
        return starts

    def fixed_starts(self) -> Starts:
        sensitivity = np.zeros((*self.measured.shape, len(self._own_mean)))
        return Starts(sensitivity, self.first_rows, self._own_precision, trust=np.ones(len(sensitivity)))

    def white_errors(
        self, point: Point, starts: Starts, whitening: np.ndarray, changes: Mapping[str, Any] | None = None
    ) -> np.ndarray:
        """With what the windows' own unknowns would explain taken out. `starts` are whitened."""
        white = self.errors(point, changes) @ whitening.T
        return np.asarray(white + starts.effect(starts.corrections(white, self.from_prior(point))))
