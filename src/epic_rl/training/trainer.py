"""The trainer draws weights, plays them, and hands the episodes to the learner. A `Life` drives it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from epic_rl.certificates.requirement import FailureRule
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.methods.base import Learner, Metrics, SnapshotTarget, UpdateContext
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rl.constraint import failures_of
from epic_rl.rollouts.rollout import Simulator, play_unbroken
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.seeding import Use

ENDLESS = 2**62

# Hears the steps that the block has spent so far, and the last update's metrics.
OnUpdate = Callable[[int, Metrics], None]


class BlockBudget(NamedTuple):
    steps: int  # on all of its tasks together
    task_steps: int | None  # None for a single update
    updates: int | None


@dataclass(frozen=True)
class BlockResult:
    tasks: Sequence[Task]
    returns: np.ndarray  # (visits, tasks, draws), each played before that visit's update
    visit_steps: np.ndarray  # (visits, tasks): those that were learned from
    evaluation_steps: int  # the rest, such as those played past a budget so that a return is whole
    metrics: Metrics
    # These have an entry for each task.
    steps: np.ndarray
    during: np.ndarray  # the mean return over the task's training
    after: np.ndarray | None  # for a method that learns within a task
    success: float = math.nan  # the share of its episodes that ended in success, if they say

    @property
    def first(self) -> np.ndarray:
        return self.returns[0].mean(axis=1)


class Totals(NamedTuple):
    """Of a life so far."""

    tasks: int
    env_steps: int
    lifetime_lower: float | None


class Trainer:
    def __init__(self, learner: Learner, draws: int, failure_rule: FailureRule) -> None:
        self.learner = learner
        self.updates = 0
        self._draws = draws
        self._failure_rule = failure_rule

    @property
    def metric_names(self) -> list[str]:
        safety = []
        if self._failure_rule.failures:
            safety.append("failure_rate")
        if self._failure_rule.fail_cost_above is not None:
            safety.append("cost")
        return [*safety, *self.learner.metrics]

    def collect(
        self,
        tasks: Sequence[Task],
        simulator: Simulator,
        visit: int = 0,
        posterior: WeightPosterior | None = None,
        update: int | None = None,
    ) -> Trajectory:
        """By default, the learner's own policy plays, for the next update."""
        posterior = posterior or self.learner.behaviour(tasks[0].index, visit)
        episodes = range(visit * self._draws, (visit + 1) * self._draws)
        specs = [
            EpisodeSpec(task, self.learner.setup.seeds, episode) for task in tasks for episode in episodes
        ]
        noise = self._weight_noise(posterior, specs, self.updates if update is None else update)
        policies = PolicyBatch(posterior.model, posterior.normaliser, posterior.weights.at(noise))
        task_numbers = np.array([self.learner.task_numbers(task) for task in tasks])
        played = play_unbroken(simulator, policies, specs)
        extras = {"weight_noise": noise, "task": np.repeat(task_numbers, self._draws, axis=0)}
        extras |= self.learner.extras_of(specs, horizon=played.rewards.shape[1])
        return replace(played, extras={**played.extras, **extras})

    def _weight_noise(self, posterior: WeightPosterior, specs: list[EpisodeSpec], update: int) -> np.ndarray:
        if self.learner.redraws == "never":
            return np.zeros((len(specs), posterior.model.size), np.float32)
        if self.learner.redraws == "each update":
            keys = [(update, spec.episode) for spec in specs]
        else:
            keys = [(spec.task.index, spec.episode) for spec in specs]
        seeds = self.learner.setup.seeds
        drawn = {key: posterior.weights.noise(seeds.rng(Use.WEIGHTS, *key)) for key in set(keys)}
        return np.stack([drawn[key] for key in keys])

    def learn(
        self,
        tasks: Sequence[Task],
        batch: Trajectory,
        simulator: Simulator,
        budget: BlockBudget,
        progress: Callable[[int, int], float],
        snapshot: SnapshotTarget | None,
        on_update: OnUpdate | None,
    ) -> BlockResult:
        """Updates on the batch, and then visits the same tasks again for as long as the budget allows.

        `progress` gives the share of the life that is over, after so many of this block's steps and visits.
        """
        steps_spent = np.zeros(len(tasks), np.int64)
        steps_played = 0
        returns = []
        visit_steps = []
        metrics = []
        successes = []
        for visit in count():
            lengths = _affordable_lengths(batch, steps_spent, budget)
            is_whole = (lengths == batch.lengths) & ~batch.extras.get("cut", np.False_)
            context = UpdateContext(
                progress=progress(int(steps_spent.sum()), visit),
                task=tasks[0].index,
                visit=visit,
                cut=not is_whole.all(),
                snapshot=snapshot,
            )
            counted = replace(batch, lengths=lengths, terminated=batch.terminated & is_whole)
            metrics.append(self._safety_metrics(batch) | self.learner.update(counted, context))
            self.updates += 1

            returns.append(batch.returns.reshape(len(tasks), -1))
            successes.append(batch.successes)
            visit_steps.append(lengths.reshape(len(tasks), -1).sum(axis=1))
            steps_spent += visit_steps[-1]
            steps_played += int(batch.lengths.sum())
            if on_update:
                on_update(int(steps_spent.sum()), metrics[-1])
            if _is_spent(budget, steps_spent, updates=visit + 1):
                break
            batch = self.collect(tasks, simulator, visit + 1)

        mean_returns = np.mean(returns, axis=2)
        return BlockResult(
            tasks=tasks,
            returns=np.array(returns),
            visit_steps=np.array(visit_steps),
            evaluation_steps=steps_played - int(steps_spent.sum()),
            metrics=mean_metrics(metrics),
            steps=steps_spent,
            during=mean_returns.mean(axis=0),
            after=mean_returns[-1] if len(returns) > 1 else None,
            success=math.nan if np.isnan(successes).all() else float(np.mean(np.equal(successes, 1))),
        )

    def _safety_metrics(self, batch: Trajectory) -> Metrics:
        metrics = {}
        if self._failure_rule.failures:
            metrics["failure_rate"] = float(failures_of(self._failure_rule, batch).mean())
        if self._failure_rule.fail_cost_above is not None:
            metrics["cost"] = float(np.nan_to_num(batch.total_costs).mean())
        return metrics


def _is_spent(budget: BlockBudget, steps_spent: np.ndarray, updates: int) -> bool:
    if budget.task_steps is None or updates == budget.updates:
        return True
    return bool(steps_spent.max() >= budget.task_steps or steps_spent.sum() >= budget.steps)


def _affordable_lengths(batch: Trajectory, steps_spent: np.ndarray, budget: BlockBudget) -> np.ndarray:
    """How many steps of each episode fit in both its task's budget and the block's."""
    by_task = batch.lengths.reshape(len(steps_spent), -1)
    lengths = _within(by_task, (budget.task_steps or ENDLESS) - steps_spent[:, None])
    return _within(lengths.ravel(), budget.steps - steps_spent.sum()).astype(np.int32)


def _within(lengths: np.ndarray, steps: np.ndarray | np.integer) -> np.ndarray:
    """The lengths of episodes played one after another along the last axis, stopping after so many steps."""
    ends = np.minimum(np.cumsum(lengths, axis=-1, dtype=np.int64), steps)
    return np.diff(ends, axis=-1, prepend=0)


def mean_metrics(rows: Sequence[Metrics]) -> Metrics:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}
