"""The one loop that every method runs in. It yields a record after each block, and writes no file."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from epic_rl.errors import InputError
from epic_rl.guarantees.wording import NO_POSTERIOR, NO_RANGE
from epic_rl.learners.protocol import BoundTarget, State, part_of, prefixed
from epic_rl.lifetime.birth import first_world, new_learner, require_block_fits, training_seeds
from epic_rl.lifetime.ledger import Ledger
from epic_rl.lifetime.lesson import Lesson, teach
from epic_rl.lifetime.measures import Measures
from epic_rl.lifetime.probing import take_probe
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
    lesson: Lesson
    steps_before: int
    kl: float | None
    lifetime_lower: float | None


def blueprint_for(family: Family, config: Config) -> Blueprint:
    """Builds example tasks, so that a mistake in the family shows before any training."""
    examples = family.stream.example_tasks()
    blueprint = Blueprint(*family.spaces_of(examples[0]), config.policy)
    family.require_numeric(config.policy.task_inputs)
    if family.environment is None or family.recipe.attributes:
        for task in examples[1:]:
            blueprint.require_spaces(*family.spaces_of(task), f"the task with {task.parameters}")
    return blueprint


class Life:
    def __init__(
        self, config: Config, family: Family, blueprint: Blueprint, inherited: World | None = None
    ) -> None:
        train, adaptation = config.train, config.per_task_adaptation
        require_block_fits(blueprint, train, family.horizon)
        self._adaptation_steps = adaptation.steps if adaptation else 0
        if train.steps is not None and train.steps <= self._adaptation_steps:
            raise InputError(
                f"train.steps must be more than one task's adapt.steps ({self._adaptation_steps})."
            )
        self.config, self.family = config, family
        world = first_world(blueprint, train.seed, inherited)
        self.seeds = training_seeds(world)
        self.learner = new_learner(world, config, len(family.stream.names))
        self.first_world = self.learner.world
        self.ledger = Ledger(family.span, self.learner.unit)
        self.measures = Measures()
        self.snapshots: list[Snapshot] = []
        self.tasks = self.env_steps = self.evaluation_steps = 0
        self.planned_tasks = train.tasks
        self.code_changed_at = 0  # the tasks that were met under other code than the environment's now

    @property
    def out_of_steps(self) -> bool:
        return self._affordable_tasks() == 0

    @property
    def is_over(self) -> bool:
        return self.tasks >= self.config.train.tasks or self.out_of_steps

    def blocks(
        self, simulator: Simulator, on_steps: Callable[[int], None] = lambda steps: None
    ) -> Iterator[BlockRecord]:
        """`on_steps` hears of a block's steps as they are spent. After an error, restore an earlier state."""
        train, times = self.config.train, self.snapshot_times()
        while not self.is_over:
            if self.tasks in times:
                world = self.learner.world
                self.snapshots.append(Snapshot(self.tasks, world.weights, world.moments.to_array()))
            next_stop = min(time for time in (*times, train.tasks) if time > self.tasks)
            count = min(train.memory, next_stop - self.tasks, self._affordable_tasks())
            tasks = [self.family.stream.task(self.seeds, self.tasks + offset) for offset in range(count)]
            yield self._learn(tasks, simulator, self._target(times), on_steps)

    def _learn(
        self,
        tasks: list[Task],
        simulator: Simulator,
        target: BoundTarget | None,
        on_steps: Callable[[int], None],
    ) -> BlockRecord:
        def progress(spent: int) -> float:
            on_steps(spent)
            return self._progress(spent)

        train, steps_before, progress_before = self.config.train, self.env_steps, self._progress()
        steps_left = train.steps and train.steps - self.env_steps
        lesson = teach(self.learner, tasks, simulator, self.config, self.seeds, progress, steps_left, target)
        self.ledger = self.ledger.including(lesson.practice.returns[0])
        self.tasks += len(tasks)
        self.env_steps += int(lesson.steps.sum())
        self.evaluation_steps += lesson.evaluation_steps
        kl = self.learner.end_block()
        if self._probe_is_due(progress_before):
            earlier = [self.family.stream.task(self.seeds, probe.task) for probe in self.measures.probes]
            probe, steps = take_probe(self.learner, [*earlier, tasks[-1]], lesson, self.config, simulator)
            self.measures = Measures((*self.measures.probes, probe))
            self.evaluation_steps += steps
        lower = self.ledger.lower(self.config.certificate.delta)
        return BlockRecord(tasks, lesson, steps_before, kl, lower)

    def _progress(self, spent: int = 0) -> float:
        """The share of the life that is over, once the current block has spent so many steps."""
        train = self.config.train
        tasks = self.tasks + spent / (train.task_steps or np.inf)
        return max(tasks / train.tasks, (self.env_steps + spent) / (train.steps or np.inf))

    def _probe_is_due(self, progress_before: float) -> bool:
        """After the first block, the last, and evenly between."""
        gaps = self.config.measures.probes - 1
        crossed = int(gaps * self._progress()) > int(gaps * progress_before)
        return gaps >= 0 and (self.is_over or (gaps > 0 and (crossed or not self.measures.probes)))

    def _affordable_tasks(self) -> int:
        """How many tasks to take on next, so that each has steps to learn from within train.steps."""
        train = self.config.train
        if train.steps is None:
            return train.memory
        most = train.draws * self.family.horizon + self._adaptation_steps
        whole, rest = divmod(train.steps - self.env_steps, most)
        return whole + (rest > self._adaptation_steps)

    def pac_bayes_obstacle(self) -> str | None:
        """Why certificate B cannot hold for this life, however it goes on."""
        lineage = self.learner.world.lineage
        if not self.config.method.has_posterior:
            return NO_POSTERIOR.format(self.config.train.method)
        if self.family.span is None:
            return NO_RANGE
        if self.family.stream.not_iid:
            return self.family.stream.not_iid
        if lineage[-1] in lineage[:-1]:
            return "The run given to --init had the same seed, and so met the same tasks. Use another seed."
        if self.config.train.tasks != self.planned_tasks:
            return f"The life was extended past its plan of {self.planned_tasks} tasks."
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
            "counts": np.array([self.tasks, self.env_steps, self.evaluation_steps, self.planned_tasks]),
            "ledger": self.ledger.to_array(),
            "code_changed_at": np.array(self.code_changed_at),
            "snapshot_times": np.array([snapshot.time for snapshot in self.snapshots], np.int64),
        }
        state |= prefixed("probe", self.measures.state())
        for snapshot in self.snapshots:
            state |= prefixed(
                f"snapshot{snapshot.time}", {**snapshot.prior._asdict(), "moments": snapshot.moments}
            )
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.learner.restore(part_of("learner", state))
        self.tasks, self.env_steps, self.evaluation_steps, self.planned_tasks = state["counts"].tolist()
        self.measures = Measures.restored(part_of("probe", state))
        self.ledger = self.ledger.restored(state["ledger"])
        self.code_changed_at = int(state.get("code_changed_at", 0))
        self.snapshots = []
        for time in state["snapshot_times"].tolist():
            stored = part_of(f"snapshot{time}", state)
            self.snapshots.append(Snapshot(time, Gaussian(stored["mean"], stored["std"]), stored["moments"]))


def new_life(config: Config, inherited: World | None = None) -> Life:
    family = Family(config.family)
    config = replace(config, family=config.family.model_copy(update={"horizon": family.horizon}))
    return Life(config, family, blueprint_for(family, config), inherited)
