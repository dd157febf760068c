"""The lifelong measures, taken on a few probe tasks spread over the life."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from epic_rl.certificates.scores import ReturnRange
from epic_rl.config.settings import Config
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.evaluation.evaluators import PolicyEvaluator, play_all_unbroken
from epic_rl.methods.base import Learner
from epic_rl.rollouts.rollout import Simulator
from epic_rl.seeding import Purpose, Seeds
from epic_rl.training.trainer import BlockResult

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

    def to_array(self) -> np.ndarray:
        return np.array(
            [self.task, self.first, self.during, self.scratch_first, self.scratch_during, *self.row]
        )

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Probe":
        task, first, during, scratch_first, scratch_during, *row = array.tolist()
        return cls(int(task), first, during, scratch_first, scratch_during, tuple(row))


def lifelong_measures(probes: Sequence[Probe], return_range: ReturnRange | None) -> dict[str, Any] | None:
    if not probes:
        return None
    transfer = float(np.mean([probe.during - probe.scratch_during for probe in probes]))
    at_the_end = probes[-1].row
    losses = [probe.row[-1] - at_the_end[index] for index, probe in enumerate(probes[:-1])]
    return {
        "jump_start": float(np.mean([probe.first - probe.scratch_first for probe in probes])),
        "forward_transfer": transfer / return_range.width if return_range else None,
        "forgetting": float(np.mean(losses)) if losses else None,
        "probe_tasks": [probe.task for probe in probes],
        "matrix": [list(probe.row) for probe in probes],
        "formulas": FORMULAS,
    }


def take_probe(
    learner: Learner,
    earlier: list[Task],
    block: BlockResult,
    control: BlockResult,
    config: Config,
    simulator: Simulator,
) -> tuple[Probe, int]:
    """The probe of the block's last task, and the steps that it played. `control` learned it from scratch."""
    task = block.tasks[-1]
    # Every row replays the same episodes' randomness, so rows differ only by the policy.
    seeds = Seeds(config.train.seed, Purpose.MEASURE)
    revisits = []
    for probed in (*earlier, task):
        specs = (EpisodeSpec(probed, seeds, episode) for episode in range(config.measures.episodes))
        revisits.append(play_all_unbroken(PolicyEvaluator(learner.revisit(probed.index), simulator), specs))
    probe = Probe(
        task=task.index,
        first=block.first[-1],
        during=block.during[-1],
        scratch_first=control.first[0],
        scratch_during=control.during[0],
        row=tuple(float(revisit.returns.mean()) for revisit in revisits),
    )
    return probe, sum(revisit.steps for revisit in revisits)
