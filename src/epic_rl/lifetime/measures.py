"""The lifelong measures, taken on a few probe tasks spread over the life."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from epic_rl.guarantees.scores import ReturnRange

FORMULAS = {
    "jump_start": "mean over probe tasks of (return before learning from it − an untrained policy's return)",
    "forward_transfer": (
        "mean over probe tasks of (mean return over the task's training − the same when learning it "
        "from scratch) ÷ the width of the declared return range"
    ),
    "forgetting": "mean over earlier probe tasks of (return just after learning it − return at the end)",
}


@dataclass(frozen=True)
class Probe:
    task: int
    first: float  # the return before learning from the task
    during: float  # the mean return over the task's training
    scratch_first: float
    scratch_during: float
    row: tuple[float, ...]  # the return, just after this task, on each probe task up to it


@dataclass(frozen=True)
class Measures:
    probes: tuple[Probe, ...] = ()

    def summary(self, span: ReturnRange | None) -> dict[str, Any] | None:
        if not self.probes:
            return None
        transfer = float(np.mean([probe.during - probe.scratch_during for probe in self.probes]))
        losses = [
            probe.row[-1] - last for probe, last in zip(self.probes[:-1], self.probes[-1].row, strict=False)
        ]
        return {
            "jump_start": float(np.mean([probe.first - probe.scratch_first for probe in self.probes])),
            "forward_transfer": transfer / span.width if span else None,
            "forgetting": float(np.mean(losses)) if losses else None,
            "probe_tasks": [probe.task for probe in self.probes],
            "matrix": [list(probe.row) for probe in self.probes],
            "formulas": FORMULAS,
        }

    def state(self) -> dict[str, np.ndarray]:
        return {
            str(index): np.array([p.task, p.first, p.during, p.scratch_first, p.scratch_during, *p.row])
            for index, p in enumerate(self.probes)
        }

    @classmethod
    def restored(cls, state: Mapping[str, np.ndarray]) -> "Measures":
        rows = (state[str(index)].tolist() for index in range(len(state)))
        return cls(tuple(Probe(int(row[0]), row[1], row[2], row[3], row[4], tuple(row[5:])) for row in rows))
