"""Certificate B: the final world policy on a new task, from the training tasks alone."""

import math

from scipy.special import logit

from epic_rl.guarantees.kl import kl_lower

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
