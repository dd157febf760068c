"""The random actions with which a phase begins, if the policy has to infer its phase.

They are alike in every phase and reach far, so the encoder learns to tell phases apart by their effects, in
any state, and not by where a skilled policy goes.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epic_rl.envs.tasks import Visit
from epic_rl.policies.posterior import Gaussian, WeightPosterior

RANDOM_STEPS = 1000
_MOST_SHARE = 0.2  # of the shortest visit
_DRIFT = 0.4  # the standard deviation of an episode's mean action


def is_at_the_start(tasks: float, steps: int, visits: Sequence[Visit]) -> bool:
    """After so many tasks and steps of a phase."""
    shares = (tasks / visit.tasks if visit.tasks else steps / (visit.steps or 1) for visit in visits)
    return steps < RANDOM_STEPS and max(shares) < _MOST_SHARE


def acting_at_random(posterior: WeightPosterior) -> WeightPosterior:
    """Its actor's last layer ignores its inputs, and each draw has a bias of its own."""
    network = posterior.model.network
    mean, std = (each.copy() for each in posterior.weights)
    (*_, (matrix, bias)), log_std = network.unpack(mean[: network.size])
    matrix[:] = 0
    bias[:] = 0
    log_std[:] = np.log(posterior.model.settings.action_std)
    (*_, (_, bias_std)), _ = network.unpack(std[: network.size])
    bias_std[:] = _DRIFT
    return replace(posterior, weights=Gaussian(mean, std))
