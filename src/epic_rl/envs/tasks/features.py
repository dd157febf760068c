"""A task's parameters as standardised numbers, for a learner that may know them."""

import math
from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from epic_rl.envs.tasks import Task, TaskDistribution
from epic_rl.envs.tasks.phases import PHASE
from epic_rl.seeding import Purpose, Seeds

_SAMPLE = 256


class TaskFeatures:
    """It depends on the family alone, so every run of a family agrees on it. Constants are left out."""

    def __init__(self, stream: TaskDistribution) -> None:
        self._angles = stream.angles
        self._has_phases = bool(stream.plan and stream.plan.is_stated)
        seeds = Seeds(0, Purpose.CHECK)
        drawn = [stream.task(seeds, index, lifespan=_SAMPLE) for index in range(_SAMPLE)]
        rows = [self._entries(task) for task in (*stream.example_tasks(), *drawn)]
        names = sorted({name for row in rows for name in row})
        table = np.array([[row.get(name, 0.0) for name in names] for row in rows])
        varies = np.ptp(table, axis=0) > 1e-9 * np.abs(table).max(axis=0, initial=0)
        table = table[:, varies]
        self.names = list(compress(names, varies))
        self.shift = table.mean(axis=0)
        # Scaled by its standard deviation, a rare category would be an outlier.
        is_category = np.isin(table, (0, 1)).all(axis=0)
        self.scale = np.where(is_category, 0.5, table.std(axis=0))

    def _entries(self, task: Task) -> dict[str, float]:
        entries = dict(entry for name, value in task.parameters.items() for entry in _flat(name, value))
        if self._has_phases:
            entries[f"{PHASE} = {entries.pop(PHASE):g}"] = 1.0
        for name in self._angles & entries.keys():
            angle = entries.pop(name)
            entries |= {f"cos({name})": round(math.cos(angle), 9), f"sin({name})": round(math.sin(angle), 9)}
        return entries

    def keep_only_phases(self) -> None:
        """For a code that is too short for all the parameters."""
        is_phase = np.array(
            [name.startswith(f"{PHASE} = ") and self._has_phases for name in self.names], bool
        )
        self.names = list(compress(self.names, is_phase))
        self.shift = self.shift[is_phase]
        self.scale = self.scale[is_phase]

    def raw(self, task: Task) -> np.ndarray:
        entries = self._entries(task)
        return np.array([entries.get(name, 0.0) for name in self.names])

    def of(self, task: Task) -> np.ndarray:
        return (self.raw(task) - self.shift) / self.scale


def _flat(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, Mapping | list | tuple | np.ndarray):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flat(f"{name}[{key}]", part)
    elif isinstance(value, int | float | np.number) and math.isfinite(value):
        yield name, float(value)
    else:
        yield f"{name} = {value}", 1.0
