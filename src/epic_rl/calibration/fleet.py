"""From the machines that were logged to the distribution of a new one."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from epic_rl.calibration.machine import MachineFit
from epic_rl.calibration.unknowns import DEFAULT_ACTION, Choice, Number, Unknowns, field_of

_ROUNDS = 100
_REACH = 4.0  # in standard deviations, where a distribution is cut off
_COVERED = 0.95  # the quantile at which a normal distribution is matched to Student's
_LONE_WIDTH = 2.0  # in standard errors
_LEAST_WIDTH = 1e-3  # of the guess's
_LEAST_INFORMATION = 1e-3  # against the guess's
_NOISE_QUANTILE = 0.9
_QUIET = 1e-3  # in spreads: less is rounding, and no noise


def new_machine(numbers: Sequence[Number], fits: Sequence[MachineFit]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of its coordinates. A lone machine stands only for itself."""
    guess, guess_std, prior_std = (field_of(numbers, name) for name in ("guess", "guess_std", "prior_std"))
    # In units of the guess's width, all that follows is well conditioned.
    estimates = np.array([(fit.coordinates - guess) / guess_std for fit in fits])
    informations = np.array([fit.information * np.outer(guess_std, guess_std) for fit in fits])
    identity = np.eye(len(numbers))
    if len(fits) == 1:
        mean, covariance = estimates[0], np.linalg.inv(informations[0] / _LONE_WIDTH**2 + identity)
    else:
        # Each estimate was drawn towards the guess by its prior, which the fleet's own distribution replaces.
        evidence = np.einsum("mij,mj->mi", informations + np.diag((guess_std / prior_std) ** 2), estimates)
        mean, covariance = _population(estimates, informations, evidence)
    covariance = covariance + _LEAST_WIDTH**2 * identity
    return guess + guess_std * mean, covariance * np.outer(guess_std, guess_std)


def _population(
    estimates: np.ndarray, informations: np.ndarray, evidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A normal distribution by expectation–maximisation, widened for what so few machines leave unknown.

    The guess counts as a fraction of a machine. It sets the width wherever the logs are silent.
    """
    count, size = estimates.shape
    guess_weight = 1 / count
    mean = estimates.mean(axis=0)
    covariance = (estimates - mean).T @ (estimates - mean) / count + np.eye(size)
    for _ in range(_ROUNDS):
        precision = np.linalg.inv(covariance)
        doubts = np.linalg.inv(informations + precision)
        machines = np.einsum("mij,mj->mi", doubts, evidence + precision @ mean)
        mean = machines.mean(axis=0)
        scatter = (machines - mean).T @ (machines - mean) + doubts.sum(axis=0)
        covariance = (scatter + guess_weight * np.eye(size)) / (count + guess_weight)
    widening = (count + 1) / (count - 1) * (stdtrit(count - 1, _COVERED) / ndtri(_COVERED)) ** 2
    # Only what the logs showed is widened. The rest is the user's own guess.
    doubt = doubts.mean(axis=0)
    return mean, covariance + (widening - 1) * (covariance - doubt @ np.linalg.solve(covariance, doubt))


def fleet_parameters(
    unknowns: Unknowns, fits: Sequence[MachineFit]
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Each fitted parameter as a family's file writes it, and their [family.correlation].

    One that no log shows at all is left out, and so keeps its stated distribution.
    """
    written = {choice.name: _options(choice, fits) for choice in unknowns.choices}
    information = np.max([np.diag(fit.information) for fit in fits], axis=0)
    is_shown = information * field_of(unknowns.numbers, "guess_std") ** 2 > _LEAST_INFORMATION
    if not is_shown.any():
        return written, None
    mean, covariance = new_machine(unknowns.numbers, fits)
    numbers = list(compress(unknowns.numbers, is_shown))
    covariance = covariance[np.ix_(is_shown, is_shown)]
    std = np.sqrt(np.diag(covariance))
    written |= {
        number.name: _marginal(number, *each)
        for number, *each in zip(numbers, mean[is_shown], std, strict=True)
    }
    if len(numbers) == 1:
        return written, None
    matrix = (covariance + covariance.T) / 2 / np.outer(std, std)
    return written, {"names": [number.name for number in numbers], "matrix": matrix.round(6).tolist()}


def _marginal(number: Number, mean: float, std: float) -> dict[str, Any]:
    mean = min(max(mean, number.low), number.high)
    low, centre, high = (_rounded(number.value(mean + side * _REACH * std), 9) for side in (-1, 0, 1))
    return {"log_normal" if number.is_log else "normal": [centre, _rounded(std)], "min": low, "max": high}


def _options(choice: Choice, fits: Sequence[MachineFit]) -> Any:
    counts = Counter(choice.options.index(fit.choices[choice.name]) for fit in fits)
    if len(counts) == 1 or choice.name == DEFAULT_ACTION:
        return {"constant": choice.options[counts.most_common()[0][0]]}
    return {
        "choice": [choice.options[at] for at in sorted(counts)],
        "weights": [counts[at] for at in sorted(counts)],
    }


def fleet_noise(fits: Sequence[MachineFit], spread: np.ndarray) -> list[float]:
    """Of each sensor, on one of the noisier machines."""
    noise = np.quantile([fit.noise for fit in fits], _NOISE_QUANTILE, axis=0)
    return [_rounded(each, 3) for each in np.where(noise < _QUIET * spread, 0.0, noise)]


def _rounded(value: float, digits: int = 4) -> float:
    return float(f"{value:.{digits}g}")
