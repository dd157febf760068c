"""The one loop that every method runs in. It yields a record after each block, and writes no file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from epic_rl.errors import InputError
from epic_rl.guarantees.wording import NO_RANGE
from epic_rl.learners.protocol import BoundTarget, State, part_of, prefixed
from epic_rl.lifetime.birth import first_world, new_learner, require_block_fits, training_seeds
from epic_rl.lifetime.ledger import Ledger
from epic_rl.lifetime.settings import Config
from epic_rl.lifetime.snapshots import Snapshot, bound_target, snapshot_times
from epic_rl.policies.blueprint import Blueprint
from epic_rl.policies.world import Gaussian, World
from epic_rl.simulators.episodes import Simulator
from epic_rl.tasks.family import Family
from epic_rl.tasks.task import Task


@dataclass(frozen=True)
class BlockRecord:
    tasks: list[Task]
    returns: np.ndarray  # for each task, before anything learned from it
    returns_after: np.ndarray | None  # on the last visit, for tasks that are played more than once
    steps: np.ndarray  # the life's total once each task's steps are counted
    kl: float
    lifetime_lower: float | None


def blueprint_for(family: Family, config: Config) -> Blueprint:
    """Builds example tasks, so that a mistake in the family shows before any training."""
    examples = family.stream.example_tasks()
    blueprint = Blueprint(*family.spaces_of(examples[0]), config.policy)
    if family.environment is None or family.recipe.attributes:
        for task in examples[1:]:
            blueprint.require_spaces(*family.spaces_of(task), f"the task with {task.parameters}")
    return blueprint


class Life:
    def __init__(
        self, config: Config, family: Family, blueprint: Blueprint, inherited: World | None = None
    ) -> None:
        train = config.train
        self._task_cost = train.draws * family.horizon  # the most steps that one visit to a task can take
        require_block_fits(blueprint, train, family.horizon)
        for name, budget in (("steps", train.steps), ("task_steps", train.task_steps)):
            if budget is not None and budget < self._task_cost:
                raise InputError(
                    f"train.{name} cannot be {budget}: one task's {train.draws} episodes may take "
                    f"{self._task_cost} steps. Raise it, or lower train.draws."
                )
        self.config, self.family = config, family
        world = first_world(blueprint, train.seed, inherited)
        self.seeds = training_seeds(world)
        self.learner = new_learner(world, train, config.learner, len(family.stream.names))
        self.ledger = Ledger(family.span, self.learner.unit)
        self.snapshots: list[Snapshot] = []
        self.tasks = self.env_steps = 0
        self.planned_tasks = train.tasks

    @property
    def out_of_steps(self) -> bool:
        return self._affordable_tasks() == 0

    def blocks(self, simulator: Simulator) -> Iterator[BlockRecord]:
        """After an error the life is in no usable state: restore an earlier one."""
        train, times = self.config.train, self.snapshot_times()
        while self.tasks < train.tasks and not self.out_of_steps:
            if self.tasks in times:
                world = self.learner.world
                self.snapshots.append(Snapshot(self.tasks, world.weights, world.moments.to_array()))
            next_stop = min(time for time in (*times, train.tasks) if time > self.tasks)
            count = min(train.memory, next_stop - self.tasks, self._affordable_tasks())
            tasks = [self.family.stream.task(self.seeds, self.tasks + offset) for offset in range(count)]
            yield self._learn(tasks, simulator, self._target(times))

    def _learn(self, tasks: list[Task], simulator: Simulator, target: BoundTarget | None) -> BlockRecord:
        train, steps_before = self.config.train, self.env_steps
        spent, means = np.zeros(len(tasks), np.int64), list[np.ndarray]()
        while not means or self._may_revisit(spent):
            within = float(spent.sum()) / train.task_steps if train.task_steps else 0.0
            progress = max((self.tasks + within) / train.tasks, self.env_steps / (train.steps or np.inf))
            experience = self.learner.play(tasks, len(means), simulator)
            returns = experience.episodes.returns.reshape(len(tasks), -1)
            if not means:
                self.ledger = self.ledger.including(returns)
            means.append(returns.mean(axis=1))
            spent += experience.episodes.lengths.reshape(len(tasks), -1).sum(axis=1)
            self.env_steps = steps_before + int(spent.sum())
            self.learner.update(experience, progress, target)
        self.tasks += len(tasks)
        return BlockRecord(
            tasks,
            returns=means[0],
            returns_after=means[-1] if len(means) > 1 else None,
            steps=steps_before + np.cumsum(spent),
            kl=self.learner.end_block(),
            lifetime_lower=self.ledger.lower(self.config.certificate.delta),
        )

    def _may_revisit(self, spent: np.ndarray) -> bool:
        within_budget = spent.max() + self._task_cost <= (self.config.train.task_steps or 0)
        return bool(within_budget) and self._affordable_tasks() >= len(spent)

    def _affordable_tasks(self) -> int:
        """How many more tasks can surely be played without passing train.steps."""
        train = self.config.train
        return train.memory if train.steps is None else (train.steps - self.env_steps) // self._task_cost

    def pac_bayes_obstacle(self) -> str | None:
        """Why certificate B cannot hold for this life, however it goes on."""
        lineage = self.learner.world.lineage
        if self.family.span is None:
            return NO_RANGE
        if self.family.stream.not_iid:
            return self.family.stream.not_iid
        if lineage[-1] in lineage[:-1]:
            return "The run that this one starts from had the same seed, and so met the same tasks. Use another seed."
        if self.config.train.tasks != self.planned_tasks:
            return f"The life was extended past its plan of {self.planned_tasks} tasks, which must be fixed in advance."
        return None

    def snapshot_times(self) -> list[int]:
        if self.pac_bayes_obstacle():
            return []
        return snapshot_times(self.config.certificate.snapshots, self.planned_tasks, self.config.train.memory)

    def _target(self, times: list[int]) -> BoundTarget | None:
        if not (times and self.snapshots and self.family.span):
            return None
        latest, delta = self.snapshots[-1], self.config.certificate.delta
        return bound_target(latest, self.planned_tasks - latest.time, 1 / len(times), delta, self.family.span)

    def state(self) -> State:
        state = prefixed("learner", self.learner.state()) | {
            "counts": np.array([self.tasks, self.env_steps, self.planned_tasks]),
            "ledger": self.ledger.to_array(),
            "snapshot_times": np.array([snapshot.time for snapshot in self.snapshots], np.int64),
        }
        for snapshot in self.snapshots:
            state |= prefixed(
                f"snapshot{snapshot.time}", {**snapshot.prior._asdict(), "moments": snapshot.moments}
            )
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.learner.restore(part_of("learner", state))
        self.tasks, self.env_steps, self.planned_tasks = state["counts"].tolist()
        self.ledger = self.ledger.restored(state["ledger"])
        self.snapshots = []
        for time in state["snapshot_times"].tolist():
            stored = part_of(f"snapshot{time}", state)
            self.snapshots.append(Snapshot(time, Gaussian(stored["mean"], stored["std"]), stored["moments"]))
