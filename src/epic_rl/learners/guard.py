"""Ending an adaptation with a trial, and going back to the start if that did better."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from epic_rl.learners.protocol import BoundTarget, Experience, Learner, State
from epic_rl.policies.world import World
from epic_rl.simulators.episodes import Simulator
from epic_rl.tasks.task import Task


class Guarded:
    """The start's returns come free, from the episodes in which only the critics learn."""

    unit: Literal["task", "block"] = "task"

    def __init__(self, learner: Learner, trial_share: float) -> None:
        self._learner, self._start, self._learning_share = learner, learner.world, 1 - trial_share
        self._start_returns: list[float] = []
        self._trial_returns: list[float] = []
        self._start_won = False

    @property
    def world(self) -> World:
        return self._start if self._start_won else self._learner.world

    def play(self, tasks: Sequence[Task], visit: int, simulator: Simulator) -> Experience:
        return self._learner.play(tasks, visit, simulator)

    def update(self, experience: Experience, progress: float, target: BoundTarget | None) -> None:
        returns = [] if experience.cut else experience.episodes.returns.tolist()
        if np.array_equal(self._learner.world.weights.mean, self._start.weights.mean):
            self._start_returns += returns
        if progress < self._learning_share:
            self._learner.update(experience, progress / self._learning_share, target)
        elif returns:
            self._trial_returns += returns
            self._start_won = bool(np.mean(self._trial_returns) < np.mean(self._start_returns))

    def end_block(self) -> None:
        """There is no prior."""

    def state(self) -> State:
        return self._learner.state() | {"start_won": np.array(self._start_won)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._learner.restore(state)
        self._start_won = bool(state["start_won"])
