"""All the work on one machine's log, as one job for a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from epic_rl.calibration.adequacy import Remedy, Symptoms, remedies_for, symptoms_of
from epic_rl.calibration.fit import Fit, first_point, fitted, fitted_at_known_noise, fitted_with_choices
from epic_rl.calibration.problem import BROKEN_ERROR, Model, Point, Problem
from epic_rl.calibration.segments import Segment, within_budget
from epic_rl.calibration.unknowns import field_of
from epic_rl.controllers.protocol import Heartbeat
from epic_rl.errors import InputError

_MOST_ROWS = 20_000  # of one machine, past which its estimates gain little
_MOST_ENTRIES = 100_000
_MOST_ROBOT_ROWS = 2000
_TRIAL_ROWS = 2000  # to try a missing effect on
_TRIAL_ROBOT_ROWS = 250
_LEAST_READINGS = 4
_LEAST_READINGS_AN_UNKNOWN = 1.5
_HELD_OUT_SHARE = 4  # one part in so many
_LEAD_IN = 50
_OUTLIER = 6  # standard deviations
_SHOWN_ROWS = 1200


class Score(NamedTuple):
    """On rows that were not fitted, in the log's own units."""

    rows: int
    squares: np.ndarray  # the sum of squared errors, for each entry
    shown: np.ndarray  # the first predictions


class MachineFit(NamedTuple):
    coordinates: np.ndarray
    choices: Mapping[str, Any]
    information: np.ndarray
    noise: np.ndarray  # each sensor's standard deviation, beyond any that the simulator adds itself
    error_covariance: np.ndarray  # in spreads
    misfit: float  # the logarithm of the errors' size
    rows: int  # that were fitted
    freedom: int  # the degrees of freedom of the noise's estimate
    symptoms: Symptoms
    before: Score
    after: Score
    shown: np.ndarray  # the measurements that go with the scores' predictions


class _Test(NamedTuple):
    segments: Sequence[Segment]
    fitted_rows: Sequence[int]  # the leading rows of each, which may set its state and are not scored


@dataclass(frozen=True)
class Machine:
    name: str
    segments: Sequence[Segment]
    tests: Sequence[Segment] | None  # with None, part of its own log is held out

    def _problem(self, model: Model, segments: Sequence[Segment]) -> Problem:
        rows = min(
            _MOST_ROBOT_ROWS if model.has_contacts else _MOST_ROWS, _MOST_ENTRIES // len(model.plan.spread)
        )
        return Problem(model, within_budget(segments, rows))

    def is_short(self, model: Model) -> bool:
        """Its log cannot show both its parameters and its noise."""
        whole = self._problem(model, self.segments)
        unknowns = len(model.unknowns.numbers) + len(whole.segments) * (1 + len(model.unknowns.per_episode))
        readings = whole.is_measured.sum() * len(model.plan.spread)
        return bool(readings < _LEAST_READINGS_AN_UNKNOWN * unknowns + _LEAST_READINGS)

    def calibrated_like(self, model: Model, others: Sequence[MachineFit], heartbeat: Heartbeat) -> MachineFit:
        """For a short log, with the noise of the other machines. It may be short because it failed early."""
        model = _with_heartbeat(model, heartbeat)
        whole = self._problem(model, self.segments)
        typical = sorted(others, key=lambda other: other.misfit)[len(others) // 2]
        start = min((whole.point_at(each.coordinates, each.choices) for each in others), key=whole.mean_error)
        fit = fitted_at_known_noise(whole, start, typical.error_covariance)
        unscored, shown = _scored(model, _Test([], []), fit.point)
        return typical._replace(
            coordinates=fit.point.coordinates,
            choices=fit.point.choices,
            information=fit.curvature,
            rows=int(whole.is_measured.sum()),
            before=unscored,
            after=unscored,
            shown=shown,
        )

    def calibrated(self, model: Model, known: Sequence[np.ndarray], heartbeat: Heartbeat) -> MachineFit:
        """`known` are the coordinates of other machines, which may be good places to start."""
        model = _with_heartbeat(model, heartbeat)
        whole = self._problem(model, self.segments)
        segments, test = self._split(model, whole.segments)
        part = Problem(model, segments)
        fit = fitted_with_choices(part, first_point(part, known))
        before, shown = _scored(model, test, part.guess)
        after, _ = _scored(model, test, fit.point)
        if self.tests is None:
            fit = fitted(whole, whole.point_at(fit.point.coordinates, fit.point.choices), fit.noise)
        if np.mean(whole.errors(fit.point) == BROKEN_ERROR) > 0.5:
            raise InputError(
                f"The simulator breaks or diverges on most of the log of {self.name!r}, whatever its "
                "parameters. Check the log's units, and the order of logs.observations and logs.actions."
            )
        return MachineFit(
            coordinates=fit.point.coordinates,
            choices=fit.point.choices,
            information=fit.information,
            noise=_sensor_noise(whole, fit),
            error_covariance=fit.noise,
            misfit=fit.misfit,
            rows=int(whole.is_measured.sum()),
            freedom=max(fit.rows - len(fit.point.coordinates), 1),
            symptoms=symptoms_of(whole, fit),
            before=before,
            after=after,
            shown=shown,
        )

    def remedies(self, model: Model, found: MachineFit, heartbeat: Heartbeat) -> dict[str, Remedy]:
        rows = _TRIAL_ROBOT_ROWS if model.has_contacts else _TRIAL_ROWS
        problem = Problem(_with_heartbeat(model, heartbeat), within_budget(self.segments, rows))
        return remedies_for(
            problem, fitted(problem, problem.point_at(found.coordinates, found.choices), steps=0)
        )

    def _split(self, model: Model, segments: Sequence[Segment]) -> tuple[Sequence[Segment], _Test]:
        """Whole segments are held out if there are several, and otherwise the end of the one."""
        if self.tests is not None:
            held_out = self._problem(model, self.tests).segments if self.tests else []
        elif len(segments) > 1 and _are_alike(segments):
            count = max(len(segments) // _HELD_OUT_SHARE, 1)
            segments, held_out = segments[:-count], segments[-count:]
        else:
            fitted_rows = [max(len(each) - max(len(each) // _HELD_OUT_SHARE, 1), 2) for each in segments]
            leading = [segment.leading(rows) for segment, rows in zip(segments, fitted_rows, strict=True)]
            return leading, _Test(segments, fitted_rows)
        has_lead_in = bool(model.unknowns.per_episode)
        lead_ins = [
            min(_LEAD_IN, len(each) // _HELD_OUT_SHARE + 1) if has_lead_in else 1 for each in held_out
        ]
        return segments, _Test(held_out, lead_ins)


def _are_alike(segments: Sequence[Segment]) -> bool:
    """A stub before or after a gap is too short to fit on or to score on."""
    lengths = list(map(len, segments))
    return _HELD_OUT_SHARE * min(lengths[0], lengths[-1]) >= max(lengths)


def _with_heartbeat(model: Model, heartbeat: Heartbeat) -> Model:
    return replace(model, replay=replace(model.replay, heartbeat=heartbeat))


def _scored(model: Model, test: _Test, found: Point) -> tuple[Score, np.ndarray]:
    """And the measurements that its shown predictions go with."""
    entries = len(model.plan.spread)
    if not test.segments:
        return Score(0, np.zeros(entries), np.empty((0, entries))), np.empty((0, entries))
    problem = Problem(model, test.segments)
    point = problem.point_at(found.coordinates, found.choices)
    if model.unknowns.per_episode:
        lead_ins = [
            each.leading(max(rows, 2)) for each, rows in zip(test.segments, test.fitted_rows, strict=True)
        ]
        point = point._replace(own=fitted(Problem(model, lead_ins), point, steps=0).point.own)
    is_scored = problem.is_measured & np.concatenate(
        [
            np.arange(window.start, window.end) >= max(test.fitted_rows[window.segment], window.start + 1)
            for window in problem.windows
        ]
    )
    errors = (problem.errors(point) * model.plan.spread)[is_scored]
    measured = problem.measured[is_scored][:_SHOWN_ROWS]
    return Score(len(errors), np.sum(errors**2, axis=0), measured + errors[:_SHOWN_ROWS]), measured


def _sensor_noise(problem: Problem, fit: Fit) -> np.ndarray:
    """What lasts from row to row is a disturbance or a flaw of the model, and no sensor's noise."""
    model = problem.model
    errors = problem.errors(fit.point)
    variance = np.diag(fit.noise)
    if not model.has_contacts:
        is_pair = problem.shows_noise[1:] & problem.shows_noise[:-1]
        changes = np.diff(errors, axis=0)[is_pair] if is_pair.any() else 2**0.5 * errors[problem.is_measured]
        is_usual = np.abs(changes) <= _OUTLIER * np.sqrt(variance)
        variance = np.sum(is_usual * changes**2, axis=0) / np.maximum(2 * is_usual.sum(axis=0), 1)
    # The simulator's own noise is in the errors twice: once for the machine's, and once for the replay's.
    own = np.diff(errors - problem.errors(fit.point, seed=len(problem.windows)), axis=0)
    variance = np.maximum(variance - np.mean(own**2, axis=0) / 2, 0)
    return np.asarray(np.sqrt(variance) * model.plan.spread)


def covariance_of(model: Model, found: MachineFit) -> np.ndarray:
    return np.linalg.inv(found.information + np.diag(field_of(model.unknowns.numbers, "prior_std") ** -2))
