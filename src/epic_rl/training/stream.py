"""A life on a family's stream of tasks: its blocks, budgets, snapshots and probes. It writes no file."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from epic_rl.certificates import pac_bayes
from epic_rl.certificates.doubts import review
from epic_rl.certificates.wording import NO_POSTERIOR, NO_RANGE
from epic_rl.config.settings import Config
from epic_rl.envs.family import Family
from epic_rl.envs.loading import load_family
from epic_rl.envs.tasks import Task
from epic_rl.errors import InputError
from epic_rl.methods.base import Learner, SnapshotTarget, State, part_of, prefixed
from epic_rl.nn.normaliser import Moments
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.posterior import Gaussian, WeightPosterior, initial_posterior
from epic_rl.rollouts.rollout import Simulator
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.seeding import Purpose, Seeds, Use
from epic_rl.training.life import Life, TaskAdaptation, learn_one_task, new_learner, require_block_fits
from epic_rl.training.measures import Probe, lifelong_measures, take_probe
from epic_rl.training.snapshots import Snapshot, pack_snapshots, unpack_snapshots
from epic_rl.training.trainer import BlockResult, OnUpdate, Totals
from epic_rl.training.validation import Validation


def policy_model_for(family: Family, config: Config) -> PolicyModel:
    """Builds example tasks, so that a mistake in the family shows before any training."""
    first, *others = family.stream.example_tasks()
    model = config.policy.build(*family.spaces_of(first))
    family.require_numeric(config.policy.task_inputs)
    if not family.is_stock:
        for task in others:
            model.require_spaces(*family.spaces_of(task), f"the task with {task.parameters}")
    return model


class StreamLife(Life):
    def __init__(
        self,
        config: Config,
        inherited: WeightPosterior | None = None,
        adaptation: TaskAdaptation | None = None,
        family: Family | None = None,
    ) -> None:
        """`family` is the config's, if that is loaded already."""
        self.family = family or load_family(config.family)
        horizon = config.family.horizon if self.family.phases else self.family.horizon
        self._config = replace(config, family=config.family.model_copy(update={"horizon": horizon}))
        model = policy_model_for(self.family, self._config)
        for part in self.family.parts:
            config.requirement.require_decidable(part.return_range)
        require_block_fits(model, config.train, self.family.horizon)
        if adaptation and config.train.steps is not None and config.train.steps <= adaptation.steps:
            raise InputError(f"train.steps must be more than one task's adapt.steps ({adaptation.steps}).")
        start = self._starting_posterior(model, inherited)
        super().__init__(
            self._new_learner(start),
            config.train,
            # The lifetime certificate is made of the training episodes, and a batch's may share their noise.
            return_range=None if self.family.trains_in_users_batches else self.family.return_range,
            failure_rule=config.requirement,
            adaptation=adaptation,
        )
        self.initial_posterior = self.learner.posterior
        self.validation: Validation | None = None
        self._inherited: WeightPosterior | None = None
        if config.validates_on(self.family):
            self.validation = Validation(self.family, config, self.seeds.generation)
            if inherited:
                self.learner.go_on_from(inherited.carried)
                self._inherited = replace(start, carried=inherited.carried)
        self.probes: list[Probe] = []
        self.snapshots: list[Snapshot] = []
        self.code_changed_at = 0  # the tasks that were met under other code than the environment's now
        self._lagging: WeightPosterior | None = None  # with train.lag, the policy that plays the next block

    def _starting_posterior(self, model: PolicyModel, inherited: WeightPosterior | None) -> WeightPosterior:
        if self._config.family.holdout == 1:
            raise InputError("family.holdout = 1 leaves no row to train on. It is for certifying only.")
        start = initial_posterior(model, self._config.train.seed, inherited)
        leaks = review(self.family.leaks(start.splits), self._config.certificate.assume)
        if leaks.obstacle:
            raise InputError(f"--init cannot be used. {leaks.obstacle}")
        splits = tuple(dict.fromkeys(filter(None, (*start.splits, self.family.split))))
        return replace(start, splits=splits)

    def _new_learner(self, start: WeightPosterior) -> Learner:
        return new_learner(start, self._config, self.family.stream, self._config.validates_on(self.family))

    @property
    def policy(self) -> WeightPosterior:
        """The life's result so far: its best checkpoint, if checkpoints are judged."""
        return (self.validation and self.validation.best) or self.learner.posterior

    @property
    def config(self) -> Config:
        """Extending a life changes its `settings`."""
        return replace(self._config, train=self.settings)

    @property
    def totals(self) -> Totals:
        return Totals(self.tasks, self.env_steps, self.lifetime.lower(self._config.certificate.delta))

    @property
    def out_of_steps(self) -> bool:
        return self._affordable_tasks(self.env_steps) == 0

    @property
    def has_stalled(self) -> bool:
        patience = self.settings.patience
        return bool(self.validation and patience and self.validation.has_stalled(patience))

    @property
    def is_over(self) -> bool:
        return self.tasks >= self.settings.tasks or self.out_of_steps or self.has_stalled

    def blocks(self, simulator: Simulator, on_update: OnUpdate | None = None) -> Iterator[BlockResult]:
        """After an error, restore an earlier state before going on."""
        if self.validation and self._inherited and not self.validation.history:
            self._judge(self._inherited, simulator, thorough=True)
        played_ahead = None
        while not self.is_over:
            if self.tasks in self.snapshot_times():
                self.snapshots.append(Snapshot.of(self.learner.posterior, self.tasks))
            self._before_block()
            progress_before = self.progress()
            tasks = self._block_after(self.tasks, self.env_steps)
            if played_ahead is None:
                played_ahead = self._trainer.collect(tasks, simulator, posterior=self._lagging)
            self._keep(tasks, played_ahead)
            if self.settings.lag:
                block, played_ahead = self._learn_while_playing(simulator, on_update)
            else:
                block = self.learn(simulator, snapshot=self._snapshot_target(), on_update=on_update)
                played_ahead = None
            self._after_block(block, progress_before, simulator)
            yield block

    def _before_block(self) -> None:
        """For a subclass."""

    def _after_block(self, block: BlockResult, progress_before: float, simulator: Simulator) -> None:
        if self._validation_is_due(progress_before):
            checkpoint = replace(self.learner.posterior, carried=self.learner.carried())
            self._judge(checkpoint, simulator, thorough=self.is_over)
        if self._probe_is_due(progress_before):
            self._probe(block, simulator)

    @property
    def extent(self) -> tuple[int, int]:
        """How far the life has come, and how far it goes, for a display of progress."""
        return self.tasks, self.settings.tasks

    def measures(self) -> dict[str, Any] | None:
        return lifelong_measures(self.probes, self.family.return_range)

    def _block_after(self, tasks: int, env_steps: int) -> list[Task]:
        """It has no task if the life is over by then."""
        later_snapshots = [time for time in self.snapshot_times() if time > tasks]
        end = min(
            tasks + self.settings.memory,
            tasks + self._affordable_tasks(env_steps),
            self.settings.tasks,
            *later_snapshots,
        )
        return [self.family.stream.task(self.seeds, index) for index in range(tasks, end)]

    def _affordable_tasks(self, env_steps: int) -> int:
        """How many tasks to take on next, so that each has steps to learn from within train.steps."""
        if self.settings.steps is None:
            return self.settings.memory
        steps_a_task = self.settings.draws * self.family.horizon + self._adaptation_steps
        whole, rest = divmod(self.settings.steps - env_steps, steps_a_task)
        return whole + 1 if rest > self._adaptation_steps else whole

    def _learn_while_playing(
        self, simulator: Simulator, on_update: OnUpdate | None
    ) -> tuple[BlockResult, Trajectory | None]:
        """The policy from before the update plays on, so no bit depends on which of the two ends first."""
        upcoming = self._block_after(self.tasks + self.waiting_tasks, self.env_steps + self.waiting_steps)
        next_update = self._trainer.updates + 1
        self._lagging = self.learner.posterior
        batch = None
        # Environments stay on this thread, where Ctrl-C reaches them.
        with ThreadPoolExecutor(1) as thread:
            learning = thread.submit(
                self.learn, simulator, snapshot=self._snapshot_target(), on_update=on_update
            )
            if upcoming:
                batch = self._trainer.collect(
                    upcoming, simulator, posterior=self._lagging, update=next_update
                )
        return learning.result(), batch

    def _validation_is_due(self, progress_before: float) -> bool:
        if self.validation is None:
            return False
        steps_allowed = self.settings.validation * self.env_steps
        return self.is_over or self.validation.is_due(progress_before, self.progress(), steps_allowed)

    def _judge(self, checkpoint: WeightPosterior, simulator: Simulator, thorough: bool) -> None:
        assert self.validation is not None
        steps_before = self.validation.steps
        score = self.validation.judge(checkpoint, self.tasks, simulator, thorough)
        self.evaluation_steps += self.validation.steps - steps_before
        self.learner.validated(score.failures, score.episodes)

    def _probe_is_due(self, progress_before: float) -> bool:
        """After the first block, the last, and evenly between."""
        probes = self._config.measures.probes
        if probes == 0:
            return False
        if self.is_over:
            return True
        gaps = probes - 1
        has_crossed = int(gaps * self.progress()) > int(gaps * progress_before)
        return gaps > 0 and (has_crossed or not self.probes)

    def _probe(self, block: BlockResult, simulator: Simulator) -> None:
        """Of the block's last task. None of it reaches the learner."""
        earlier = [self.family.stream.task(self.seeds, probe.task) for probe in self.probes]
        control = self.from_scratch(block.tasks[-1], int(block.visit_steps[:, -1].sum()), simulator)
        probe, steps = take_probe(self.learner, earlier, block, control, self.config, simulator)
        self.probes.append(probe)
        self.evaluation_steps += steps + int(control.steps.sum()) + control.evaluation_steps

    def from_scratch(self, task: Task, steps: int, simulator: Simulator) -> BlockResult:
        """The same method with the same budget, on this task alone, from new weights."""
        rng = Seeds(self.settings.seed, Purpose.MEASURE).rng(Use.INITIAL, task.index)
        start = initial_posterior(self.learner.model, int(rng.integers(2**63)))
        return learn_one_task(
            self._new_learner(start),
            task,
            simulator,
            steps=max(steps, 1) if self.settings.task_steps else None,
            updates=self.settings.task_updates,
            adaptation=self.adaptation.from_scratch() if self.adaptation else None,
        )

    def pac_bayes_obstacle(self) -> str | None:
        """Why the PAC-Bayes certificate cannot hold for this life, however it goes on."""
        *earlier_seeds, seed = self.learner.posterior.lineage
        if not self._config.has_posterior:
            return NO_POSTERIOR.format(self._config.method_name)
        if self.family.return_range is None:
            return NO_RANGE
        if self.family.stream.not_iid:
            return self.family.stream.not_iid
        if seed in earlier_seeds:
            return "The run given to --init had the same seed, and so met the same tasks. Use another seed."
        if self.settings.tasks != self.planned_tasks:
            return f"The life was extended past its plan of {self.planned_tasks} tasks."
        return None

    def snapshot_times(self) -> list[int]:
        shares = self._config.certificate.snapshots
        if not shares or self.pac_bayes_obstacle():
            return []
        return pac_bayes.snapshot_times(shares, self.planned_tasks, self.settings.memory)

    def _snapshot_target(self) -> SnapshotTarget | None:
        times = self.snapshot_times()
        if not (times and self.snapshots and self.family.return_range):
            return None
        latest = self.snapshots[-1]
        window = self.planned_tasks - latest.time
        weight = 1 / len(times)
        delta = self._config.certificate.delta
        kl_coef = partial(pac_bayes.kl_coef, window, weight, delta, self.family.return_range)
        return SnapshotTarget(latest.prior, kl_coef)

    def checkpoint(self) -> State:
        state = super().checkpoint() | pack_snapshots(self.snapshots)
        state["code_changed_at"] = np.array(self.code_changed_at)
        state |= {f"probe/{index}": probe.to_array() for index, probe in enumerate(self.probes)}
        if self.validation:
            state |= prefixed("validation", self.validation.checkpoint())
        if lagging := self._lagging:
            state |= prefixed("lagging", lagging.weights._asdict() | {"moments": lagging.moments.to_array()})
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        super().restore(state)
        self.snapshots = unpack_snapshots(state)
        self.code_changed_at = int(state["code_changed_at"])
        probes = part_of("probe", state)
        self.probes = [Probe.from_array(probes[str(index)]) for index in range(len(probes))]
        if self.validation:
            self.validation.restore(part_of("validation", state), like=self.initial_posterior)
        self._lagging = None
        if lagging := part_of("lagging", state):
            weights = Gaussian(lagging["mean"], lagging["std"])
            moments = Moments.from_array(lagging["moments"])
            self._lagging = replace(self.learner.posterior, weights=weights, moments=moments)
