"""A life: it counts what a learner meets, and scores each task before the learner sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from epic_rl import limits
from epic_rl.certificates.lifetime import LifetimeCertificate
from epic_rl.certificates.requirement import FailureRule
from epic_rl.certificates.scores import ReturnRange
from epic_rl.config.settings import Config, TrainSettings
from epic_rl.envs.tasks import Task, TaskDistribution
from epic_rl.errors import EpisodeError, InputError
from epic_rl.methods.base import Learner, Setup, SnapshotTarget, State, part_of, prefixed
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.rollout import Simulator
from epic_rl.rollouts.trajectory import Trajectory, bytes_per_episode
from epic_rl.seeding import Seeds
from epic_rl.training.trainer import ENDLESS, BlockBudget, BlockResult, OnUpdate, Trainer

# From the names under which episodes are stored to a `Trajectory`'s columns, and to its extras.
_STORED_COLUMNS = {
    "choices": "actions",
    "log_probs": "log_probs",
    "masks": "masks",
    "rewards": "rewards",
    "step_costs": "costs",
    "lengths": "lengths",
    "terminated": "terminated",
}
_STORED_EXTRAS = {"weight_noise": "weight_noise", "task_numbers": "task"}


class TaskAdaptation(Protocol):
    """Gives each task a policy of its own, apart from the world policy."""

    @property
    def steps(self) -> int:
        """For each task."""

    @property
    def metric_names(self) -> list[str]: ...

    def added_to(
        self, block: BlockResult, start: WeightPosterior, seeds: Seeds, simulator: Simulator
    ) -> BlockResult: ...

    def from_scratch(self) -> "TaskAdaptation":
        """The same, for a control that starts from random weights."""


class _Played(NamedTuple):
    tasks: Sequence[Task]
    batch: Trajectory


class Life:
    """`play` some tasks, once or several times, and then `learn` from them all. That is one block."""

    def __init__(
        self,
        learner: Learner,
        settings: TrainSettings,
        *,
        return_range: ReturnRange | None = None,
        failure_rule: FailureRule = FailureRule(),  # noqa: B008
        adaptation: TaskAdaptation | None = None,
    ) -> None:
        self.learner = learner
        self.settings = settings  # extending a life replaces them
        self.adaptation = adaptation
        self.seeds = learner.setup.seeds
        self.planned_tasks = settings.tasks
        self._trainer = Trainer(learner, settings.draws, failure_rule)

        # Tasks that share their draws are not independent, so together they are one sample.
        unit = "block" if learner.redraws == "each update" else "task"
        self.lifetime = LifetimeCertificate(return_range, unit)
        self._unscored = np.empty((0, settings.draws))  # the returns of a sample that is not over

        # These leave out the tasks that are waiting for `learn`.
        self.tasks = 0
        self.env_steps = 0
        self.evaluation_steps = 0
        self._waiting: list[_Played] = []

    @property
    def waiting_tasks(self) -> int:
        return sum(len(played.tasks) for played in self._waiting)

    @property
    def waiting_steps(self) -> int:
        return sum(int(played.batch.lengths.sum()) for played in self._waiting)

    @property
    def metric_names(self) -> list[str]:
        return self._trainer.metric_names + (self.adaptation.metric_names if self.adaptation else [])

    @property
    def _adaptation_steps(self) -> int:
        return self.adaptation.steps if self.adaptation else 0

    def progress(self, steps: int = 0, visits: int = 0) -> float:
        """The share of the life that is over, once the current block has spent so many steps and visits."""
        settings = self.settings
        within_task = max(steps / (settings.task_steps or np.inf), visits / (settings.task_updates or np.inf))
        by_tasks = (self.tasks + within_task) / settings.tasks
        by_steps = (self.env_steps + steps) / (settings.steps or np.inf)
        return max(by_tasks, by_steps)

    def collect(self, tasks: Sequence[Task], simulator: Simulator, visit: int = 0) -> Trajectory:
        """Episodes of the current policy, which are neither scored nor kept."""
        return self._trainer.collect(tasks, simulator, visit)

    def play(self, tasks: Sequence[Task], simulator: Simulator) -> Trajectory:
        """Scores the episodes, and keeps them for the next `learn`."""
        try:
            batch = self.collect(tasks, simulator)
        except EpisodeError:
            # The caller may carry on, and a certificate must not forget the tasks that went worst.
            self._score(np.full((len(tasks), self.settings.draws), np.nan))
            self.tasks += len(tasks)
            raise
        self._keep(tasks, batch)
        return batch

    def _keep(self, tasks: Sequence[Task], batch: Trajectory) -> None:
        self._score(batch.returns.reshape(len(tasks), -1))
        self._waiting.append(_Played(tasks, batch))

    def _score(self, returns: np.ndarray) -> None:
        self._unscored = np.vstack([self._unscored, returns])
        if self.lifetime.unit == "task":
            self._end_sample()

    def _end_sample(self) -> None:
        self.lifetime = self.lifetime.including(self._unscored)
        self._unscored = self._unscored[:0]

    def learn(
        self,
        simulator: Simulator,
        *,
        snapshot: SnapshotTarget | None = None,
        on_update: OnUpdate | None = None,
        consolidate: bool = True,
    ) -> BlockResult:
        """One update, or with train.task_steps as many visits to the same tasks as the budgets allow.

        To consolidate is to call the learner's `end_block`, which prepares it for later tasks.
        """
        tasks = [task for played in self._waiting for task in played.tasks]
        batch = Trajectory.join([played.batch for played in self._waiting])
        self._waiting = []
        self._end_sample()

        start = self.learner.posterior
        steps = int(batch.lengths.sum())
        try:
            budget = self._budget_for(len(tasks))
            block = self._trainer.learn(tasks, batch, simulator, budget, self.progress, snapshot, on_update)
            if self.adaptation:
                block = self.adaptation.added_to(block, start, self.seeds, simulator)
            steps = int(block.steps.sum())
        finally:  # the tasks were met, even if an update diverged
            self.tasks += len(tasks)
            self.env_steps += steps
        self.evaluation_steps += block.evaluation_steps
        if not consolidate:
            return block
        return replace(block, metrics=block.metrics | self.learner.end_block())

    def _budget_for(self, tasks: int) -> BlockBudget:
        steps_left = (self.settings.steps or ENDLESS) - self.env_steps - tasks * self._adaptation_steps
        return BlockBudget(max(1, steps_left), self.settings.task_steps, self.settings.task_updates)

    def checkpoint(self) -> State:
        """All but the learner's replay, which is stored apart."""
        state = prefixed("learner", self.learner.checkpoint()) | {
            "counts": np.array([self.tasks, self.env_steps, self.evaluation_steps, self.planned_tasks]),
            "updates": np.array(self._trainer.updates),
            "ledger": self.lifetime.to_array(),
            "unscored": self._unscored,
        }
        if self.learner.replay:
            state["replay_end"] = np.array(self.learner.replay.end)
        for index, played in enumerate(self._waiting):
            state |= prefixed(f"remembered{index}", _stored(played))
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.learner.restore(part_of("learner", state))
        self.tasks, self.env_steps, self.evaluation_steps, self.planned_tasks = state["counts"].tolist()
        self._trainer.updates = int(state["updates"])
        self.lifetime = self.lifetime.restored(state["ledger"])
        self._unscored = state["unscored"].reshape(-1, self.settings.draws)
        self._waiting = []
        while stored := part_of(f"remembered{len(self._waiting)}", state):
            self._waiting.append(_restored(stored, self.learner.model))


def _stored(played: _Played) -> State:
    batch = played.batch
    columns = {key: getattr(batch, name) for key, name in _STORED_COLUMNS.items()}
    extras = {key: batch.extras[name] for key, name in _STORED_EXTRAS.items()}
    indices = np.array([task.index for task in played.tasks])
    return columns | extras | {"inputs": batch.inputs, "task_indices": indices}


def _restored(stored: State, model: PolicyModel) -> _Played:
    observations, carries = np.split(stored["inputs"], [model.encoder.size], axis=-1)
    columns: dict[str, Any] = {name: stored[key] for key, name in _STORED_COLUMNS.items()}
    extras = {name: stored[key] for key, name in _STORED_EXTRAS.items()}
    episodes, horizon = stored["rewards"].shape
    blank = Trajectory.blank(episodes, horizon, model)
    batch = replace(blank, observations=observations, carries=carries, extras=extras, **columns)
    return _Played([Task(index, {}) for index in stored["task_indices"].tolist()], batch)


def learn_one_task(
    learner: Learner,
    task: Task,
    simulator: Simulator,
    *,
    steps: int | None,
    updates: int | None = None,
    adaptation: TaskAdaptation | None = None,
    on_update: OnUpdate | None = None,
) -> BlockResult:
    """A life of one task. With no `steps`, it makes one update."""
    settings = TrainSettings(tasks=1, draws=learner.setup.draws, task_steps=steps, task_updates=updates)
    life = Life(learner, settings, adaptation=adaptation)
    life.play([task], simulator)
    return life.learn(simulator, on_update=on_update, consolidate=False)


def setup_for(
    posterior: WeightPosterior, config: Config, stream: TaskDistribution | None, validates: bool = False
) -> Setup:
    return Setup(
        posterior=posterior,
        settings=config.learner,
        seeds=posterior.training_seeds,
        memory=config.train.memory,
        draws=config.train.draws,
        task_parameters=len(stream.names if stream else config.policy.task_inputs),
        adapt=config.adapt,
        stream=stream,
        constraint=config.constraint,
        lag=config.train.lag,
        validates=validates,
    )


def new_learner(
    posterior: WeightPosterior, config: Config, stream: TaskDistribution | None, validates: bool = False
) -> Learner:
    assert config.method is not None
    return config.method.learner(setup_for(posterior, config, stream, validates))


def require_block_fits(model: PolicyModel, train: TrainSettings, horizon: int) -> None:
    most = min(limits.BLOCK_BYTES // bytes_per_episode(model, horizon), limits.EPISODES_PER_BLOCK)
    if train.memory * train.draws > most:
        raise InputError(
            f"A block of {train.memory:,} tasks × {train.draws:,} draws is too large: at a horizon of "
            f"{horizon:,}, {most:,} episodes fit the limit. Lower train.memory, train.draws or the horizon."
        )
