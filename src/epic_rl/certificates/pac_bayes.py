"""The PAC-Bayes certificate: the final world policy on a new task, from the training tasks alone."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from epic_rl.certificates.kl import kl_lower
from epic_rl.certificates.scores import ReturnRange

LEAST_WINDOW = 8  # the Seeger-Maurer theorem's constant holds from here on
_TASK_SHARE = 0.8  # of δ, for the step from the window to new tasks; the rest pays for rollouts


def window_lower(mean: float, rollouts: int, weight: float, delta: float) -> float:
    """From the rollouts' mean score to the policy's expected score on the window's tasks."""
    return kl_lower(mean, -(math.log(weight * (1 - _TASK_SHARE)) + math.log(delta)) / rollouts)


def complexity(kl: float, tasks: int, weight: float, delta: float) -> float:
    return (kl + math.log(2 * math.sqrt(tasks) / (weight * _TASK_SHARE)) - math.log(delta)) / tasks


def lower(mean: float, rollouts: int, tasks: int, kl: float, weight: float, delta: float) -> float:
    if tasks < LEAST_WINDOW:
        raise ValueError(f"the window needs {LEAST_WINDOW} tasks, not {tasks}")
    return kl_lower(window_lower(mean, rollouts, weight, delta), complexity(kl, tasks, weight, delta))


def inverse_temperature(score: float, budget: float) -> float:
    """The β at which −score + KL/(nβ) has its gradient parallel to the bound's."""
    score = min(max(score, 0.01), 0.99)
    return float(logit(score) - logit(max(kl_lower(score, budget), 1e-12)))


def snapshot_times(shares: Sequence[float], tasks: int, memory: int) -> list[int]:
    """Each share of the life, moved back to the end of a block, if that leaves a window.

    A snapshot that lands before the first update would only stop the agent from learning,
    so it is taken only when the share is exactly zero.
    """
    times = {(int(round(share * tasks, 6)) // memory * memory, share == 0) for share in shares}
    return sorted({time for time, meant in times if (time or meant) and tasks - time >= LEAST_WINDOW})


def kl_coef(
    window: int, weight: float, delta: float, return_range: ReturnRange, kl: float, returns: np.ndarray
) -> float:
    """How much return a nat of KL takes off the bound."""
    score = float(return_range.scores(returns).mean())
    return return_range.width / (window * inverse_temperature(score, complexity(kl, window, weight, delta)))
