"""One machine's parameters, by robust least squares on the simulator's predictions of its log."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from epic_rl.calibration.errors import (
    Starts,
    autocorrelation,
    first_covariance,
    noise_and_trust,
    whitening_of,
)
from epic_rl.calibration.problem import Point, Problem
from epic_rl.calibration.unknowns import field_of

_ROBUST_SCALE = 2.5  # in standard deviations of the noise
_STEPS_IN_A_ROUND = 6
_ROUGH_STEPS = 12
_SETTLED = 0.02  # the share by which a round changes the errors
_TIE = 0.02  # the share by which two errors may differ, and count as equal
_DRAWN_STARTS = 40


class _Effort(NamedTuple):
    rounds: int
    difference_step: float  # of a parameter's useful standard deviation
    least_gain: float  # of the loss, in one step of the solver
    tried_starts: int
    worse_options: int  # of a choice, after which the rest are not tried


_SMOOTH = _Effort(rounds=8, difference_step=1e-3, least_gain=1e-4, tried_starts=4, worse_options=3)
# A robot's steps cost more. Its differences are wide, so that they span the jumps that contacts make.
_WITH_CONTACTS = _Effort(rounds=2, difference_step=0.1, least_gain=0.01, tried_starts=0, worse_options=1)


def _effort_for(problem: Problem) -> _Effort:
    return _WITH_CONTACTS if problem.model.has_contacts else _SMOOTH


class Fit(NamedTuple):
    point: Point
    noise: np.ndarray  # the covariance of a row's errors, in spreads
    starts: Starts  # whitened
    errors: np.ndarray  # white, and with the starts projected out
    jacobian: np.ndarray  # of those, flattened
    shows_noise: np.ndarray  # for each row

    @property
    def rows(self) -> int:
        """Those that show the noise, less one for each window's start."""
        return int(self.shows_noise.sum()) - len(self.starts.first_rows)

    @property
    def weights(self) -> np.ndarray:
        """Those that the robust loss gives."""
        return np.asarray(1 / (1 + (self.errors.ravel() / _ROBUST_SCALE) ** 2))

    @property
    def autocorrelation(self) -> float:
        usual = self.errors.clip(-_ROBUST_SCALE, _ROBUST_SCALE) * self.shows_noise[:, None]
        return autocorrelation(usual, self.starts.window_of)

    @property
    def information(self) -> np.ndarray:
        """What the log alone says of the coordinates. Errors that last from row to row say less."""
        lasting = min(max(self.autocorrelation, 0.0), 0.99)
        freedom = max(1 - self.jacobian.shape[1] / max(self.rows, 1), 0.01)
        return np.asarray(freedom * (1 - lasting) / (1 + lasting) * self.curvature)

    @property
    def curvature(self) -> np.ndarray:
        return np.asarray(self.jacobian.T * self.weights @ self.jacobian)

    @property
    def misfit(self) -> float:
        return _log_size(self.noise)


def _log_size(noise: np.ndarray) -> float:
    return float(np.mean(np.log(np.diag(noise))) / 2)


def first_point(problem: Problem, known: Sequence[np.ndarray]) -> Point:
    """A rough fit. It begins from the `known` coordinates of other machines, or else searches.

    A long run has local minima, so the search begins from several draws around the guess.
    """
    guess = problem.guess
    if known:
        points = [guess._replace(coordinates=each) for each in (guess.coordinates, *known)]
        return _roughly_fitted(problem, min(points, key=problem.mean_error))
    points = [guess]
    if tried := _effort_for(problem).tried_starts:
        normal = np.random.default_rng(0).standard_normal((_DRAWN_STARTS, len(problem.numbers)))
        drawn = problem.bounded(guess.coordinates + field_of(problem.numbers, "guess_std") * normal)
        points += sorted((guess._replace(coordinates=each) for each in drawn), key=problem.mean_error)[:tried]
    return _best_of([_roughly_fitted(problem, point) for point in points], problem)


def _best_of(points: Sequence[Point], problem: Problem) -> Point:
    """Of those that fit about equally well, the nearest to the guess. A far one extrapolates worse."""
    errors = np.array([problem.mean_error(point) for point in points])
    good = [point for point, error in zip(points, errors, strict=True) if error <= (1 + _TIE) * errors.min()]
    guess, guess_std = (field_of(problem.numbers, name) for name in ("guess", "guess_std"))
    return min(good, key=lambda point: float(np.sum(((point.coordinates - guess) / guess_std) ** 2)))


def _roughly_fitted(problem: Problem, point: Point) -> Point:
    noise = first_covariance(problem.errors(point)[problem.shows_noise])
    return _solved(problem, point, noise, problem.fixed_starts(), _ROUGH_STEPS).point


def fitted(
    problem: Problem, point: Point, noise: np.ndarray | None = None, steps: int = _STEPS_IN_A_ROUND
) -> Fit:
    """In rounds. Each estimates the noise and the windows' starts, and then moves the parameters.

    Given the `noise` of a like fit, one round may do. With no `steps`, only the windows' own unknowns move.
    """
    errors = problem.errors(point)
    misfit = np.inf if noise is None else _log_size(noise)
    noise = first_covariance(errors[problem.shows_noise]) if noise is None else noise
    for _ in range(_effort_for(problem).rounds):
        starts = problem.starts(point, errors, noise)
        noise, starts = noise_and_trust(errors, starts, problem.from_prior(point), problem.shows_noise, noise)
        fit = _solved(problem, point, noise, starts, steps)
        point, errors = _with_corrected_starts(problem, fit)
        if abs(fit.misfit - misfit) < _SETTLED:
            break
        misfit = fit.misfit
    return fit._replace(point=point)


def fitted_at_known_noise(problem: Problem, point: Point, noise: np.ndarray) -> Fit:
    point = _roughly_fitted(problem, point)
    starts = problem.starts(point, problem.errors(point), noise).whitened(whitening_of(noise))
    return _solved(problem, point, noise, starts, _ROUGH_STEPS)


def fitted_with_choices(problem: Problem, point: Point) -> Fit:
    """Each choice in turn takes its most promising option, for as long as that fits better."""
    best = fitted(problem, point)
    for choice in problem.model.unknowns.choices:
        untried = [each for each in choice.options if each != best.point.choices[choice.name]]
        patience = _effort_for(problem).worse_options
        while untried and patience:
            points = [
                best.point._replace(choices={**best.point.choices, choice.name: each}) for each in untried
            ]
            point = min(points, key=problem.mean_error)
            untried.remove(point.choices[choice.name])
            fit = fitted(problem, point)
            patience -= fit.misfit >= best.misfit
            best = min(best, fit, key=lambda each: each.misfit)
    return best


def _solved(problem: Problem, point: Point, noise: np.ndarray, starts: Starts, most_steps: int) -> Fit:
    effort = _effort_for(problem)
    whitening = whitening_of(noise)
    names = ("guess", "prior_std", "useful_std", "low", "high")
    guess, prior_std, unit, low, high = (field_of(problem.numbers, name) for name in names)
    # The solver's first step is as long as its start is far from zero, so it starts at one in its own units.
    origin = point.coordinates - unit
    lowest, highest = (low - origin) / unit, (high - origin) / unit
    evaluated: dict[bytes, np.ndarray] = {}
    jacobians = [np.zeros((problem.measured.size, len(guess)))]

    def white_errors(scaled: np.ndarray) -> np.ndarray:
        return problem.white_errors(
            point._replace(coordinates=origin + unit * scaled), starts, whitening
        ).ravel()

    def residuals(scaled: np.ndarray) -> np.ndarray:
        evaluated[scaled.tobytes()] = white_errors(scaled)
        return np.append(evaluated[scaled.tobytes()], (origin + unit * scaled - guess) / prior_std)

    def jacobian(scaled: np.ndarray) -> np.ndarray:
        steps = np.where(scaled + effort.difference_step > highest, -1, 1) * effort.difference_step
        moved = np.array([white_errors(scaled + step) for step in np.diag(steps)])
        jacobians[0] = (moved - evaluated[scaled.tobytes()]).T / steps
        return np.vstack([jacobians[0], np.diag(unit / prior_std)])

    scaled = np.ones(len(guess))
    if most_steps and len(guess):
        scaled = least_squares(
            residuals,
            scaled,
            jacobian,
            bounds=(lowest - 1e-9, highest + 1e-9),  # rounding must not put the start outside
            loss=_robust_loss,
            f_scale=_ROBUST_SCALE,
            ftol=effort.least_gain,
            max_nfev=most_steps,
        ).x
    errors = evaluated[scaled.tobytes()] if evaluated else white_errors(scaled)
    point = point._replace(coordinates=problem.bounded(origin + unit * scaled))
    return Fit(
        point, noise, starts, errors.reshape(problem.measured.shape), jacobians[0] / unit, problem.shows_noise
    )


def _robust_loss(squares: np.ndarray) -> np.ndarray:
    """Cauchy's, with no second derivative: that is negative at outliers, and would stall the solver."""
    return np.array([np.log1p(squares), 1 / (1 + squares), np.zeros_like(squares)])


def _with_corrected_starts(problem: Problem, fit: Fit) -> tuple[Point, np.ndarray]:
    """And its errors. A window keeps its correction only if the simulator bears it out."""
    point = fit.point
    whitening = whitening_of(fit.noise)

    def squares_by_window(errors: np.ndarray) -> np.ndarray:
        squares = np.sum((errors @ whitening.T) ** 2, axis=1)
        return np.add.reduceat(squares * fit.starts.trust, problem.first_rows)

    errors = problem.errors(point)
    corrections = fit.starts.corrections(errors @ whitening.T, problem.from_prior(point))
    corrected = problem.errors(point._replace(own=point.own + corrections))
    is_better = squares_by_window(corrected) < squares_by_window(errors)
    point = point._replace(own=point.own + is_better[:, None] * corrections)
    return point, np.where(is_better[fit.starts.window_of, None], corrected, errors)
