"""The random pushes of [family.physics]."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from epic_rl.envs.robots.changes import Change

_MEAN_INTERVAL = 2.0  # in seconds


def has_pushes(changes: Sequence[Change]) -> bool:
    return any(change.field == "push" for change in changes)


class Pushes:
    """One episode's. Each is a level impulse in a random direction, given within one step."""

    def __init__(self, changes: Sequence[Change], model: Any, step_seconds: float, seed: int | None) -> None:
        names = [model.body(body).name for body in range(model.nbody)]
        speeds = np.zeros(model.nbody)
        interval = _MEAN_INTERVAL
        for change in changes:
            if change.field == "push_interval":
                interval = change.applied_to_number(interval, "pushes")
            elif change.field == "push":
                for body in change.matching(names):
                    speeds[body] = change.applied_to_number(speeds[body], names[body])
        robot_masses = model.body_subtreemass[model.body_rootid]
        self._bodies = np.flatnonzero(speeds)
        self._largest_forces = (speeds * robot_masses / step_seconds)[self._bodies]
        self._chance = step_seconds / interval
        self._rng = np.random.default_rng(None if seed is None else [seed, 2])

    def apply(self, forces: np.ndarray) -> None:
        """`forces` is the episode's xfrc_applied."""
        for body, largest in zip(self._bodies, self._largest_forces, strict=True):
            luck, size, turn = self._rng.random(3)
            force = largest * size if luck < self._chance else 0.0
            forces[body, 0] = force * math.cos(math.tau * turn)
            forces[body, 1] = force * math.sin(math.tau * turn)
