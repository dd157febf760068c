"""The linear algebra of a fit's errors: the sensors' noise, and what a window's noisy start explains.

A window starts from a measurement, which is as noisy as any other. So its true start is an unknown too. Those
unknowns are many but act almost linearly, and are projected out, which leaves the solver only the parameters.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

_RIDGE = 1e-6
_LEAST_VARIANCE = 1e-8  # in units of an entry's spread, squared: about what float32 leaves
_OUTLIER_CHANCE = 0.01
_NOISE_ROUNDS = 15


@dataclass(frozen=True)
class Starts:
    """How each window's rows move with its own unknowns."""

    sensitivity: np.ndarray  # (rows, entries, unknowns)
    first_rows: np.ndarray  # of each window
    precision: np.ndarray  # of each unknown's prior
    trust: np.ndarray  # in each row, from 0 to 1: an outlier must not move its whole window

    @cached_property
    def window_of(self) -> np.ndarray:
        return np.asarray(
            np.searchsorted(self.first_rows, np.arange(len(self.sensitivity)), side="right") - 1
        )

    def whitened(self, whitening: np.ndarray) -> "Starts":
        return replace(self, sensitivity=whitening @ self.sensitivity)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of each window's unknowns, if the errors are white."""
        products = self.sensitivity.swapaxes(1, 2) @ self.sensitivity * self.trust[:, None, None]
        information = np.add.reduceat(products, self.first_rows)
        return np.linalg.inv(information + np.diag(self.precision + _RIDGE))

    def corrections(self, errors: np.ndarray, from_prior: np.ndarray) -> np.ndarray:
        """The change of each window's unknowns that leaves the least of these white errors."""
        trusted = errors * self.trust[:, None]
        gradients = np.add.reduceat(np.einsum("reu,re->ru", self.sensitivity, trusted), self.first_rows)
        return np.asarray(-np.einsum("wuv,wv->wu", self.covariance, gradients + self.precision * from_prior))

    def effect(self, corrections: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("reu,ru->re", self.sensitivity, corrections[self.window_of]))


def whitening_of(covariance: np.ndarray) -> np.ndarray:
    """The symmetric one on the correlations, so that each white error stays near one sensor's."""
    std = np.sqrt(np.diag(covariance))
    eigenvalues, axes = np.linalg.eigh(covariance / np.outer(std, std))
    return np.asarray((axes / np.sqrt(eigenvalues)) @ axes.T / std)


def first_covariance(errors: np.ndarray) -> np.ndarray:
    """With no correlations."""
    return np.diag(np.maximum((1.48 * np.median(np.abs(errors), axis=0)) ** 2, _LEAST_VARIANCE))


def noise_and_trust(
    errors: np.ndarray, starts: Starts, from_prior: np.ndarray, is_used: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, Starts]:
    """The covariance of a row's noise, by expectation–maximisation, and the starts whitened by it.

    Two entries may come from one sensor, as a level and its error do. Apart, they would count twice.
    """
    rows, entries = int(is_used.sum()), errors.shape[1]
    shrinkage = min(entries / rows, 1.0)
    largest_usual = chdtri(entries, _OUTLIER_CHANCE)
    for _ in range(_NOISE_ROUNDS):
        whitening = whitening_of(covariance)
        white = starts.whitened(whitening)
        left = errors + starts.effect(white.corrections(errors @ whitening.T, from_prior))
        distances = np.sum((left @ whitening.T) ** 2, axis=1)
        weights = largest_usual / np.maximum(distances, largest_usual)
        # The first row is always trusted, so that every start stays determined.
        trust = weights**2
        trust[starts.first_rows] = 1
        starts = replace(starts, trust=trust)
        spread_starts = (starts.sensitivity @ white.covariance[starts.window_of])[is_used]
        absorbed = np.tensordot(
            spread_starts * trust[is_used, None, None], starts.sensitivity[is_used], ([0, 2], [0, 2])
        )
        covariance = ((left.T * weights * is_used) @ left + absorbed) / rows
        variances = np.maximum(np.diag(covariance), _LEAST_VARIANCE)
        covariance = (1 - shrinkage) * (covariance - np.diag(np.diag(covariance))) + np.diag(variances)
    return covariance, starts.whitened(whitening_of(covariance))


def autocorrelation(errors: np.ndarray, window_of: np.ndarray) -> float:
    """From each row to the next in its window."""
    follows = window_of[1:] == window_of[:-1]
    products = np.sum(errors[1:][follows] * errors[:-1][follows])
    squares = np.sum(errors[1:][follows] ** 2 + errors[:-1][follows] ** 2) / 2
    return float(products / squares) if squares else 0.0
