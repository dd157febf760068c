"""Estimates over seeds, each with a 95% percentile bootstrap interval."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats


class Estimate(NamedTuple):
    value: Any
    low: Any  # None with a single seed
    high: Any


def _bootstrapped(samples: Sequence[Any], statistic: Callable[..., Any], resamples: int = 4000) -> Estimate:
    """Seeds lie on the last axis. Each sample is resampled apart, which stratifies by family."""
    arrays = [np.asarray(sample, float) for sample in samples]
    value = statistic(*arrays, axis=-1).tolist()
    if min(array.shape[-1] for array in arrays) < 2:
        return Estimate(value, None, None)
    low, high = stats.bootstrap(
        arrays, statistic, n_resamples=resamples, batch=200, axis=-1, method="percentile", rng=0
    ).confidence_interval
    return Estimate(value, low.tolist(), high.tolist())


def _interquartile_mean(*samples: np.ndarray, axis: int) -> Any:
    return stats.trim_mean(np.concatenate(samples, axis=axis), 0.25, axis=axis)


def interquartile_mean(by_family: Sequence[Any], resamples: int = 4000) -> Estimate:
    """The mean of the middle half of all the runs."""
    return _bootstrapped(by_family, _interquartile_mean, resamples)


def _win_rate(*samples: np.ndarray, axis: int) -> Any:
    pairs = zip(samples[::2], samples[1::2], strict=True)
    signs = [np.sign(one[..., :, None] - other[..., None, :]).mean(axis=(-2, -1)) for one, other in pairs]
    return (1 + np.mean(signs, axis=0)) / 2


def chance_of_beating(by_family: Sequence[tuple[Any, Any]]) -> Estimate:
    """That a run of the first beats a run of the second on a random family. A tie counts as half."""
    return _bootstrapped([sample for pair in by_family for sample in pair], _win_rate)
