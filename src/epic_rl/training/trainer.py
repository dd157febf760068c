"""The one trainer. It draws weights, plays and scores each task, and only then lets the learner see it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from epic_rl import limits
from epic_rl.certificates.lifetime import LifetimeCertificate
from epic_rl.certificates.requirement import FailureRule
from epic_rl.certificates.scores import ReturnRange
from epic_rl.config.settings import Config, TrainSettings
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.tasks import EpisodeSpec, Task, TaskStream
from epic_rl.errors import InputError
from epic_rl.methods.adapt import ADAPTERS, adapter
from epic_rl.methods.base import AdaptSettings, Learner, Metrics, Setup, SnapshotTarget, UpdateContext
from epic_rl.methods.sac import require_can_adapt
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rl.constraint import failures_of
from epic_rl.rollouts.rollout import Simulator, play_unbroken
from epic_rl.rollouts.trajectory import Trajectory, bytes_per_episode
from epic_rl.seeding import Purpose, Seeds, Use

_ENDLESS = 2**62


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

    @property
    def first(self) -> np.ndarray:
        return self.returns[0].mean(axis=1)


class Trainer:
    """`play` some tasks, `learn` from all that were played, and `end_block`."""

    def __init__(
        self,
        learner: Learner,
        settings: TrainSettings,
        return_range: ReturnRange | None = None,
        adaptation: AdaptSettings | None = None,  # with which each task also gets a policy of its own
        failure_rule: FailureRule = FailureRule(),  # noqa: B008
    ) -> None:
        self._failure_rule = failure_rule
        self.learner = learner
        self.settings = settings
        self.adaptation = adaptation
        self.seeds = learner.setup.seeds
        # Tasks that share their draws are not independent, so together they are one sample.
        self.lifetime = LifetimeCertificate(
            return_range, "block" if learner.redraws == "each update" else "task"
        )
        self.tasks = self.env_steps = 0  # in the blocks that have ended
        self.pending: list[tuple[Sequence[Task], Trajectory]] = []
        self.unscored = np.empty((0, settings.draws))  # the returns of a sample that is not over

    @property
    def metric_names(self) -> list[str]:
        adapted = ADAPTERS[self.adaptation.method].metrics if self.adaptation else ()
        rule = self._failure_rule
        safety = ["failure_rate"] * bool(rule.failures) + ["cost"] * (rule.fail_cost_above is not None)
        return [*safety, *self.learner.metrics, *(f"adapt_{name}" for name in adapted)]

    def _safety(self, batch: Trajectory) -> Metrics:
        found = {
            "failure_rate": failures_of(self._failure_rule, batch),
            "cost": np.nan_to_num(batch.total_costs),
        }
        return {name: float(values.mean()) for name, values in found.items() if name in self.metric_names}

    def progress(self, spent: int = 0, visits: int = 0) -> float:
        """The share of the life that is over, once the current block has spent so many steps and visits."""
        settings = self.settings
        within = max(spent / (settings.task_steps or np.inf), visits / (settings.task_updates or np.inf))
        tasks = self.tasks + within
        return max(tasks / settings.tasks, (self.env_steps + spent) / (settings.steps or np.inf))

    def play(self, tasks: Sequence[Task], simulator: Simulator) -> Trajectory:
        return self.accept(tasks, self.collect(tasks, simulator))

    def accept(self, tasks: Sequence[Task], batch: Trajectory) -> Trajectory:
        """Scores the episodes, and keeps them for the next `learn`."""
        self.score(batch.returns.reshape(len(tasks), -1))
        self.pending.append((tasks, batch))
        return batch

    def score(self, returns: np.ndarray, block_ends: bool = False) -> None:
        self.unscored = np.vstack([self.unscored, returns])
        if block_ends or self.lifetime.unit == "task":
            self.lifetime, self.unscored = self.lifetime.including(self.unscored), self.unscored[:0]

    def collect(
        self,
        tasks: Sequence[Task],
        simulator: Simulator,
        visit: int = 0,
        posterior: WeightPosterior | None = None,
    ) -> Trajectory:
        learner, draws = self.learner, self.settings.draws
        posterior = posterior or learner.behaviour(tasks[0].index, visit)
        specs = [
            EpisodeSpec(task, self.seeds, visit * draws + draw) for task in tasks for draw in range(draws)
        ]
        if learner.redraws == "never":
            noise = np.zeros((len(specs), posterior.model.size), np.float32)
        else:
            shared = learner.redraws == "each update"
            keys = [
                (int(learner.state["updates"]) if shared else spec.task.index, spec.episode) for spec in specs
            ]
            drawn = {key: posterior.weights.noise(self.seeds.rng(Use.WEIGHTS, *key)) for key in set(keys)}
            noise = np.stack([drawn[key] for key in keys])
        policies = PolicyBatch(posterior.model, posterior.normaliser, posterior.weights.at(noise))
        numbers = np.array([learner.task_numbers(task) for task in tasks])
        extras = {"weight_noise": noise, "task": np.repeat(numbers, draws, axis=0)}
        played = play_unbroken(simulator, policies, specs)
        return replace(played, extras={**played.extras, **extras})

    def learn(
        self,
        simulator: Simulator,
        snapshot: SnapshotTarget | None = None,
        on_update: Callable[[int, Metrics], None] = lambda spent, metrics: None,
    ) -> BlockResult:
        """One update, or with train.task_steps as many visits to the same tasks as the budgets allow."""
        (groups, batches), self.pending = zip(*self.pending, strict=True), []
        tasks = [task for group in groups for task in group]
        batch = Trajectory.join(batches)
        before = self.learner.posterior
        self.score(self.unscored[:0], block_ends=True)
        task_steps, budget = self.settings.task_steps, (self.settings.steps or _ENDLESS) - self.env_steps
        budget = max(1, budget - len(tasks) * (self.adaptation.steps if self.adaptation else 0))
        spent, returns, steps, metrics, played = np.zeros(len(tasks), np.int64), [], [], [], 0
        for visit in count():
            lengths = _within(
                batch.lengths.reshape(len(tasks), -1), (task_steps or _ENDLESS) - spent[:, None]
            )
            lengths = _within(lengths.ravel(), budget - spent.sum()).astype(np.int32)
            whole = (lengths == batch.lengths) & ~batch.extras.get("cut", np.False_)
            context = UpdateContext(
                self.progress(int(spent.sum()), visit), tasks[0].index, visit, not whole.all(), snapshot
            )
            counted = replace(batch, lengths=lengths, terminated=batch.terminated & whole)
            metrics.append(self._safety(batch) | self.learner.update(counted, context))
            returns.append(batch.returns.reshape(len(tasks), -1))
            steps.append(lengths.reshape(len(tasks), -1).sum(axis=1))
            spent, played = spent + steps[-1], played + int(batch.lengths.sum())
            on_update(int(spent.sum()), metrics[-1])
            out_of_steps = spent.max() >= (task_steps or 0) or spent.sum() >= budget
            if out_of_steps or visit + 1 == self.settings.task_updates:
                break
            batch = self.collect(tasks, simulator, visit + 1)
        means = np.mean(returns, axis=2)
        per_task = (spent, means.mean(axis=0), means[-1] if visit else None)
        block = BlockResult(
            tasks, np.array(returns), np.array(steps), played - int(spent.sum()), _mean(metrics), *per_task
        )
        return self.adapted(block, before, self.adaptation, simulator) if self.adaptation else block

    def end_block(self, block: BlockResult) -> BlockResult:
        self.tasks, self.env_steps = self.tasks + len(block.tasks), self.env_steps + int(block.steps.sum())
        return replace(block, metrics=block.metrics | self.learner.end_block())

    def adapted(
        self, block: BlockResult, start: WeightPosterior, settings: AdaptSettings, simulator: Simulator
    ) -> BlockResult:
        """Each task starts from the world policy of before this block, which has not seen it."""
        results, after, evaluation_steps = [], [], block.evaluation_steps
        for task in block.tasks:
            spec = EpisodeSpec(task, replace(self.seeds, purpose=Purpose.ADAPT))
            adapted, result = adapt_to(spec, start, start.draw_for(spec), settings, simulator)
            specs = [replace(spec, episode=episode) for episode in range(self.settings.draws)]
            policies = PolicyBatch(
                start.model, adapted.normaliser, np.stack([adapted.draw_for(each) for each in specs])
            )
            scored = play_unbroken(simulator, policies, specs)
            results.append(result)
            after.append(scored.returns.mean())
            evaluation_steps += result.evaluation_steps + int(scored.lengths.sum())
        own = _mean([each.metrics for each in results])
        metrics = block.metrics | {f"adapt_{name}": value for name, value in own.items()}
        block = replace(block, evaluation_steps=evaluation_steps, metrics=metrics, after=np.array(after))
        during = np.array([result.returns.mean() for result in results])
        return replace(block, steps=block.steps + settings.steps, during=during)


def _within(lengths: np.ndarray, budget: np.ndarray | np.integer) -> np.ndarray:
    """The lengths of episodes played one after another along the last axis, stopping at the budget."""
    return np.diff(np.minimum(np.cumsum(lengths, axis=-1, dtype=np.int64), budget), axis=-1, prepend=0)


def _mean(rows: Sequence[Metrics]) -> Metrics:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}


def new_learner(posterior: WeightPosterior, config: Config, stream: TaskStream | None) -> Learner:
    if config.adapt:
        require_can_adapt(posterior.model, config.adapt)
    train, seeds = config.train, posterior.training_seeds
    known = len(stream.names if stream else config.policy.task_inputs)
    setup = Setup(
        posterior,
        config.learner,
        seeds,
        train.memory,
        train.draws,
        known,
        config.adapt,
        stream,
        config.constraint,
        train.lag,
    )
    return config.method.learner(setup)


def require_block_fits(model: PolicyModel, train: TrainSettings, horizon: int) -> None:
    most = min(limits.BLOCK_BYTES // bytes_per_episode(model, horizon), limits.EPISODES_PER_BLOCK)
    if train.memory * train.draws > most:
        raise InputError(
            f"A block of {train.memory:,} tasks × {train.draws:,} draws is too large: at a horizon of "
            f"{horizon:,}, {most:,} episodes fit the limit. Lower train.memory, train.draws or the horizon."
        )


def adapt_to(
    spec: EpisodeSpec,
    posterior: WeightPosterior,
    weights: np.ndarray,
    settings: AdaptSettings,
    simulator: Simulator,
) -> tuple[WeightPosterior, BlockResult]:
    """Uses this task's episodes alone and keeps nothing, which is what lets it be certified."""
    setup = Setup(posterior, None, _own_seeds(spec), 1, settings.episodes, adapt=settings)
    return _learn_one_task(adapter(setup, weights), spec.task, settings.steps, simulator)


def specialise(
    spec: EpisodeSpec, learner: Learner, steps: int, updates: int | None, simulator: Simulator
) -> tuple[WeightPosterior, BlockResult]:
    """As `adapt_to`, by a method's own way of meeting a task. The learner is left as it is."""
    fork = copy.copy(learner)
    fork.setup = replace(learner.setup, seeds=_own_seeds(spec))
    return _learn_one_task(fork, spec.task, steps, simulator, updates)


def _own_seeds(spec: EpisodeSpec) -> Seeds:
    rng = spec.seeds.rng(Use.ADAPTATION, spec.task.index, spec.episode)
    return Seeds(int(rng.integers(2**63)), Purpose.TRAIN)


def _learn_one_task(
    learner: Learner, task: Task, steps: int, simulator: Simulator, updates: int | None = None
) -> tuple[WeightPosterior, BlockResult]:
    budget = TrainSettings(tasks=1, draws=learner.setup.draws, task_steps=steps, task_updates=updates)
    trainer = Trainer(learner, budget)
    trainer.play([task], simulator)
    result = trainer.learn(simulator)
    return learner.posterior, result
