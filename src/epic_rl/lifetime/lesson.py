"""What a method does with one block of tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from epic_rl.learners.adaptation import adapt
from epic_rl.learners.practice import Practice, practise
from epic_rl.learners.protocol import BoundTarget, Learner
from epic_rl.lifetime.players import WorldPlayer, fresh_draw
from epic_rl.lifetime.settings import Config
from epic_rl.seeding import Purpose, Seeds
from epic_rl.simulators.episodes import Simulator
from epic_rl.tasks.task import Task, Trial


@dataclass(frozen=True)
class Lesson:
    practice: Practice
    # The rest have an entry for each task.
    during: np.ndarray  # the mean return over the task's training
    after: np.ndarray | None  # for a method that learns within a task
    steps: np.ndarray
    evaluation_steps: int

    @property
    def first(self) -> np.ndarray:
        return self.practice.returns[0].mean(axis=1)


def teach(
    learner: Learner,
    tasks: Sequence[Task],
    simulator: Simulator,
    config: Config,
    seeds: Seeds,
    progress: Callable[[int], float],
    total_steps: int | None = None,
    target: BoundTarget | None = None,
) -> Lesson:
    """`total_steps` caps the steps that are learned from."""
    settings, world = config.per_task_adaptation, learner.world
    if settings and total_steps is not None:
        total_steps = max(1, total_steps - len(tasks) * settings.steps)
    practice = practise(learner, tasks, simulator, progress, config.train.task_steps, total_steps, target)
    means, steps = practice.returns.mean(axis=2), practice.steps.sum(axis=0)
    if settings is None:
        return Lesson(
            practice, means.mean(axis=0), means[-1] if len(means) > 1 else None, steps, practice.unused_steps
        )

    # Each task starts from the world policy of before this block, which has not seen it.
    during, after, evaluation_steps = [], [], practice.unused_steps
    for task in tasks:
        trial = Trial(task, replace(seeds, purpose=Purpose.ADAPT))
        adapted, own = adapt(world.collapsed(fresh_draw(world, trial)), trial, settings, simulator)
        scored = WorldPlayer(adapted, simulator).play(
            [replace(trial, episode=n) for n in range(config.train.draws)], fail_fast=True
        )
        during.append(own.returns.mean())
        after.append(scored.returns.mean())
        evaluation_steps += own.unused_steps + scored.steps
    return Lesson(practice, np.array(during), np.array(after), steps + settings.steps, evaluation_steps)
