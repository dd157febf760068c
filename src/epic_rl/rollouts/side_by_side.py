"""Training on several instances of a cheap environment at once, where that is seen to change nothing."""

import logging
import math
import time
from collections.abc import Sequence

import numpy as np

from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.errors import EpisodeError
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator, slices
from epic_rl.rollouts.rollout import PolicyBatch
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.rollouts.workers import WorkerSimulator

_log = logging.getLogger("epic_rl")

_LARGEST_GROUP = 32
# A slower environment would gain little, and may be large, or hold a licence or a device.
_LEAST_STEPS_A_SECOND = 2000  # in each process
_CHECK_GROWTH = 4  # the 1st block is checked, then the 4th, the 16th and so on
_COMPARED = ("observations", "carries", "actions", "rewards", "costs", "lengths", "terminated")


class SideBySide:
    """One step of the policy then serves a whole group. The bits are those of one episode at a time."""

    def __init__(self, simulator: GymnasiumSimulator | WorkerSimulator, processes: int) -> None:
        self._simulator, self._processes = simulator, processes
        self._is_cheap = self._has_failed = False
        self._blocks, self._next_check = 0, 1

    def play(self, specs: Sequence[EpisodeSpec], policies: PolicyBatch) -> Trajectory:
        if self._is_cheap and not self._has_failed and len(specs) > self._processes:
            if played := self._in_groups(specs, policies):
                return played
            # A fault of the episode's own is raised here, with the right task blamed.
            played, self._has_failed = self._simulator.play(specs, policies, True), True
            _log.warning(
                "Episodes came out differently when several instances ran in one process, so training "
                "goes on with one at a time, which is slower. Keep all state on the instance, and draw only "
                "from self.np_random."
            )
            return played
        started = time.perf_counter()
        played = self._simulator.play(specs, policies, True)
        seconds = (time.perf_counter() - started) * min(self._processes, len(specs))
        self._is_cheap |= bool(played.lengths.sum() >= _LEAST_STEPS_A_SECOND * seconds)
        return played

    def _in_groups(self, specs: Sequence[EpisodeSpec], policies: PolicyBatch) -> Trajectory | None:
        rounds = math.ceil(len(specs) / (self._processes * _LARGEST_GROUP))
        group = math.ceil(len(specs) / (self._processes * rounds))
        try:
            played = self._simulator.play(specs, policies, True, group)
        except EpisodeError:
            return None
        self._blocks += 1
        if self._blocks < self._next_check:
            return played
        self._next_check *= _CHECK_GROWTH
        rows = _rows_to_check(specs, group)
        alone = self._simulator.play(specs[rows], policies.rows(rows), True)
        pairs = ((getattr(played, name)[rows], getattr(alone, name)) for name in _COMPARED)
        return played if all(np.array_equal(*pair, equal_nan=True) for pair in pairs) else None


def _rows_to_check(specs: Sequence[EpisodeSpec], group: int) -> slice:
    """The first group that holds two tasks, since only there can one's parameters leak into another."""
    groups = slices(len(specs), group)
    return next((rows for rows in groups if len({spec.task.index for spec in specs[rows]}) > 1), groups[0])
