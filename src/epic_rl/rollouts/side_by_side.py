"""Training on several instances of a cheap environment at once, where that is seen to change nothing."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator, slices
from epic_rl.rollouts.rollout import Parts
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
        self._simulator = simulator
        self._processes = processes
        self._is_cheap = False
        self._has_failed = False
        self._blocks = 0
        self._next_check = 1

    def play(self, policies: PolicyBatch, specs: Sequence[EpisodeSpec]) -> Parts:
        if self._has_failed or not self._is_cheap or len(specs) <= self._processes:
            yield from self._timed(policies, specs)
        elif played := self._in_groups(policies, specs):
            yield played
        else:
            yield from self._singly(policies, specs)

    def _singly(self, policies: PolicyBatch, specs: Sequence[EpisodeSpec]) -> Parts:
        """After the groups went wrong. A fault of an episode's own shows here, on the right task."""
        has_own_fault = False
        with closing(self._simulator.play(policies, specs)) as parts:
            for part in parts:
                has_own_fault |= any(part.faults)
                yield part
        if not has_own_fault:
            self._has_failed = True
            _log.warning(
                "Episodes came out differently when several instances ran in one process, so training "
                "goes on with one at a time, which is slower. Keep all state on the instance, and draw only "
                "from self.np_random."
            )

    def _timed(self, policies: PolicyBatch, specs: Sequence[EpisodeSpec]) -> Parts:
        started = time.perf_counter()
        steps = 0
        with closing(self._simulator.play(policies, specs)) as parts:
            for part in parts:
                steps += int(part.lengths.sum())
                yield part
        seconds = (time.perf_counter() - started) * min(self._processes, len(specs))
        self._is_cheap |= steps >= _LEAST_STEPS_A_SECOND * seconds

    def _in_groups(self, policies: PolicyBatch, specs: Sequence[EpisodeSpec]) -> Trajectory | None:
        rounds = math.ceil(len(specs) / (self._processes * _LARGEST_GROUP))
        group = math.ceil(len(specs) / (self._processes * rounds))
        if not (played := self._unless_broken(policies, specs, group)):
            return None
        self._blocks += 1
        if self._blocks < self._next_check:
            return played
        self._next_check *= _CHECK_GROWTH
        rows = _rows_to_check(specs, group)
        if not (alone := self._unless_broken(policies.rows(rows), specs[rows], group=1)):
            return None
        pairs = ((getattr(played, name)[rows], getattr(alone, name)) for name in _COMPARED)
        return played if all(np.array_equal(*pair, equal_nan=True) for pair in pairs) else None

    def _unless_broken(
        self, policies: PolicyBatch, specs: Sequence[EpisodeSpec], group: int
    ) -> Trajectory | None:
        whole = []
        with closing(self._simulator.play(policies, specs, group)) as parts:
            for part in parts:
                if any(part.faults):
                    return None
                whole.append(part)
        return Trajectory.join(whole)


def _rows_to_check(specs: Sequence[EpisodeSpec], group: int) -> slice:
    """The first group that holds two tasks, since only there can one's parameters leak into another."""
    groups = slices(len(specs), group)
    return next((rows for rows in groups if len({spec.task.index for spec in specs[rows]}) > 1), groups[0])
