"""The lifelong measures, taken on a few probe tasks spread over the life."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from epic_rl.certificates.scores import ReturnRange
from epic_rl.config.settings import Config
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.evaluation.evaluators import PolicyEvaluator, play_all_unbroken
from epic_rl.methods.base import Learner
from epic_rl.policies.posterior import initial_posterior
from epic_rl.rollouts.rollout import Simulator
from epic_rl.seeding import Purpose, Seeds, Use
from epic_rl.training.trainer import BlockResult, Trainer, new_learner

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
    losses = [probe.row[-1] - last for probe, last in zip(probes[:-1], probes[-1].row, strict=False)]
    return {
        "jump_start": float(np.mean([probe.first - probe.scratch_first for probe in probes])),
        "forward_transfer": transfer / return_range.width if return_range else None,
        "forgetting": float(np.mean(losses)) if losses else None,
        "probe_tasks": [probe.task for probe in probes],
        "matrix": [list(probe.row) for probe in probes],
        "formulas": FORMULAS,
    }


def take_probe(
    learner: Learner, earlier: list[Task], block: BlockResult, config: Config, simulator: Simulator
) -> tuple[Probe, int]:
    """The probe of the block's last task, and the steps that it took. None of it reaches the learner."""
    seeds, task, revisits = Seeds(config.train.seed, Purpose.MEASURE), block.tasks[-1], []
    # Every row replays the same episodes' randomness, so rows differ only by the policy.
    for probed in (*earlier, task):
        specs = (EpisodeSpec(probed, seeds, episode) for episode in range(config.measures.episodes))
        revisits.append(play_all_unbroken(PolicyEvaluator(learner.revisit(probed.index), simulator), specs))
    row = tuple(float(revisit.returns.mean()) for revisit in revisits)
    scratch = from_scratch(learner, task, int(block.visit_steps[:, -1].sum()), config, seeds, simulator)
    probe = Probe(task.index, block.first[-1], block.during[-1], scratch.first[0], scratch.during[0], row)
    return probe, sum(revisit.steps for revisit in revisits) + int(
        scratch.steps.sum()
    ) + scratch.evaluation_steps


def from_scratch(
    learner: Learner, task: Task, steps: int, config: Config, seeds: Seeds, simulator: Simulator
) -> BlockResult:
    """The same method with the same budget, on this task alone, from new weights."""
    budget = {"tasks": 1, "steps": None, "task_steps": config.train.task_steps and max(steps, 1)}
    # A pull toward random weights would handicap the control.
    adapt = config.adapt and config.adapt.model_copy(update={"pull": 0.0})
    config = replace(config, train=config.train.model_copy(update=budget), adapt=adapt)
    posterior = initial_posterior(learner.model, int(seeds.rng(Use.INITIAL, task.index).integers(2**63)))
    trainer = Trainer(
        new_learner(posterior, config, learner.setup.stream), config.train, None, config.per_task_adaptation
    )
    trainer.play([task], simulator)
    return trainer.learn(simulator)
