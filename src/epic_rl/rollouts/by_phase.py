"""A simulator for a family with phases, which hands each task to its own phase's."""

from collections.abc import Callable, Sequence
from copy import copy
from itertools import groupby

from epic_rl.controllers.protocol import Controller, Heartbeat
from epic_rl.envs.family import Family
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.envs.tasks.phases import PHASE
from epic_rl.rollouts.rollout import Parts, Simulator, T, remote_workers


class ByPhase:
    """Only one phase's workers run at a time, so that their number does not grow with the phases."""

    def __init__(self, family: Family, simulator_of: Callable[[Family], Simulator]) -> None:
        self.horizon = family.horizon
        self._simulators = list(map(simulator_of, family.parts))
        self._running: set[int] = set()

    @property
    def remote_workers(self) -> int:
        return max(map(remote_workers, self._simulators))

    def with_each(self, family: Family, faster: Callable[[Family, Simulator], Simulator]) -> "ByPhase":
        """Each phase's simulator in another guise, on the same workers."""
        changed = copy(self)
        changed._simulators = list(map(faster, family.parts, self._simulators))
        return changed

    def of_phase(self, number: int) -> Simulator:
        if number not in self._running:
            self.close()
            self._running.add(number)
        return self._simulators[number]

    def play(self, controller: Controller, specs: Sequence[EpisodeSpec]) -> Parts:
        """Parts of different phases may differ in their horizon."""
        first = 0
        for number, own in groupby(specs, key=lambda spec: int(spec.task.parameters[PHASE])):
            rows = slice(first, first + len(list(own)))
            yield from self.of_phase(number).play(controller.rows(rows), specs[rows])
            first = rows.stop

    def call(self, function: Callable[[Heartbeat], T]) -> T | str:
        """Where the phase that was played last runs."""
        return self.of_phase(min(self._running, default=0)).call(function)

    def close(self) -> None:
        while self._running:
            self._simulators[self._running.pop()].close()
