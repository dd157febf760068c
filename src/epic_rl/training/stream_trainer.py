"""The trainer on a family's stream of tasks: blocks, budgets, snapshots and probes. It writes no file."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from epic_rl.certificates import pac_bayes
from epic_rl.certificates.wording import NO_POSTERIOR, NO_RANGE
from epic_rl.config.settings import Config
from epic_rl.envs.family import Family
from epic_rl.envs.tasks import Task
from epic_rl.errors import InputError
from epic_rl.methods.base import Metrics, SnapshotTarget, State, part_of, prefixed
from epic_rl.nn.normaliser import Moments
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.posterior import Gaussian, WeightPosterior, initial_posterior
from epic_rl.rollouts.rollout import Simulator
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.training.measures import Probe, take_probe
from epic_rl.training.trainer import BlockResult, Trainer, new_learner, require_block_fits


@dataclass(frozen=True)
class Snapshot:
    time: int  # how many tasks had been met
    prior: Gaussian
    moments: np.ndarray  # of the normaliser, to prove later that it has not moved


def policy_model_for(family: Family, config: Config) -> PolicyModel:
    """Builds example tasks, so that a mistake in the family shows before any training."""
    examples = family.stream.example_tasks()
    model = config.policy.build(*family.spaces_of(examples[0]))
    family.require_numeric(config.policy.task_inputs)
    if not family.is_stock:
        for task in examples[1:]:
            model.require_spaces(*family.spaces_of(task), f"the task with {task.parameters}")
    return model


class StreamTrainer(Trainer):
    def __init__(self, config: Config, inherited: WeightPosterior | None = None) -> None:
        self.family = family = Family(config.family)
        self._config = config = replace(
            config, family=config.family.model_copy(update={"horizon": family.horizon})
        )
        train, model, adaptation = config.train, policy_model_for(family, config), config.per_task_adaptation
        config.requirement.require_decidable(family.return_range)
        require_block_fits(model, train, family.horizon)
        if adaptation and train.steps is not None and train.steps <= adaptation.steps:
            raise InputError(f"train.steps must be more than one task's adapt.steps ({adaptation.steps}).")
        if config.family.holdout == 1:
            raise InputError("family.holdout = 1 leaves no row to train on. It is for certifying only.")
        start = initial_posterior(model, train.seed, inherited)
        if leak := family.leak(start.splits):
            raise InputError(f"--init cannot be used. {leak}")
        splits = tuple(dict.fromkeys(filter(None, (*start.splits, family.split))))
        learner = new_learner(replace(start, splits=splits), config, family.stream)
        # The lifetime certificate is made of the training episodes, and a batch's may share their noise.
        super().__init__(
            learner,
            train,
            None if family.trains_in_users_batches else family.return_range,
            adaptation,
            config.requirement,
        )
        self.initial_posterior, self.planned_tasks = learner.posterior, train.tasks
        self.probes: list[Probe] = []
        self.snapshots: list[Snapshot] = []
        self.evaluation_steps = 0
        self._lagging: WeightPosterior | None = None  # with train.lag, the policy that plays the next block
        self.code_changed_at = 0  # the tasks that were met under other code than the environment's now

    @property
    def config(self) -> Config:
        """Extending a life changes its `settings`."""
        return replace(self._config, train=self.settings)

    @property
    def lifetime_lower(self) -> float | None:
        return self.lifetime.lower(self._config.certificate.delta)

    @property
    def out_of_steps(self) -> bool:
        return self._affordable_tasks(self.env_steps) == 0

    @property
    def is_over(self) -> bool:
        return self.tasks >= self.settings.tasks or self.out_of_steps

    def blocks(
        self, simulator: Simulator, on_update: Callable[[int, Metrics], None] = lambda spent, metrics: None
    ) -> Iterator[BlockResult]:
        """After an error, restore an earlier state before going on."""
        times, stream = self.snapshot_times(), self.family.stream
        ahead = None
        while not self.is_over:
            if self.tasks in times:
                posterior = self.learner.posterior
                self.snapshots.append(Snapshot(self.tasks, posterior.weights, posterior.moments.to_array()))
            tasks, progress = self._block_after(self.tasks, self.env_steps), self.progress()
            batch = self.accept(tasks, ahead or self.collect(tasks, simulator, posterior=self._lagging))
            learn = partial(self.learn, simulator, self._target(times), on_update)
            if self.settings.lag:
                upcoming = self._block_after(
                    self.tasks + len(tasks), self.env_steps + int(batch.lengths.sum())
                )
                block, ahead = self._overlapped(learn, upcoming, simulator)
            else:
                block = learn()
            block = self.end_block(block)
            self.evaluation_steps += block.evaluation_steps
            if self._probe_is_due(progress):
                earlier = [stream.task(self.seeds, probe.task) for probe in self.probes]
                probe, steps = take_probe(self.learner, earlier, block, self.config, simulator)
                self.probes, self.evaluation_steps = [*self.probes, probe], self.evaluation_steps + steps
            yield block

    def _block_after(self, tasks: int, env_steps: int) -> list[Task]:
        """It has no task if the life is over by then."""
        stops = [time for time in self.snapshot_times() if time > tasks]
        end = min(
            tasks + self.settings.memory,
            tasks + self._affordable_tasks(env_steps),
            self.settings.tasks,
            *stops,
        )
        return [self.family.stream.task(self.seeds, index) for index in range(tasks, end)]

    def _overlapped(
        self, learn: Callable[[], BlockResult], upcoming: list[Task], simulator: Simulator
    ) -> tuple[BlockResult, Trajectory | None]:
        """The policy from before the update plays on, so no bit depends on which of the two ends first."""
        self._lagging = self.learner.posterior
        # Environments stay on this thread, where Ctrl-C reaches them.
        with ThreadPoolExecutor(1) as thread:
            learning = thread.submit(learn)
            ahead = self.collect(upcoming, simulator, posterior=self._lagging) if upcoming else None
        return learning.result(), ahead

    def _probe_is_due(self, progress_before: float) -> bool:
        """After the first block, the last, and evenly between."""
        gaps = self._config.measures.probes - 1
        crossed = int(gaps * self.progress()) > int(gaps * progress_before)
        return gaps >= 0 and (self.is_over or (gaps > 0 and (crossed or not self.probes)))

    def _affordable_tasks(self, env_steps: int) -> int:
        """How many tasks to take on next, so that each has steps to learn from within train.steps."""
        train, adapting = self.settings, self.adaptation.steps if self.adaptation else 0
        if train.steps is None:
            return train.memory
        whole, rest = divmod(train.steps - env_steps, train.draws * self.family.horizon + adapting)
        return whole + (rest > adapting)

    def pac_bayes_obstacle(self) -> str | None:
        """Why the PAC-Bayes certificate cannot hold for this life, however it goes on."""
        lineage = self.learner.posterior.lineage
        if not self._config.method.has_posterior:
            return NO_POSTERIOR.format(self.settings.method)
        if self.family.return_range is None:
            return NO_RANGE
        if self.family.stream.not_iid:
            return self.family.stream.not_iid
        if lineage[-1] in lineage[:-1]:
            return "The run given to --init had the same seed, and so met the same tasks. Use another seed."
        if self.settings.tasks != self.planned_tasks:
            return f"The life was extended past its plan of {self.planned_tasks} tasks."
        return None

    def snapshot_times(self) -> list[int]:
        shares = () if self.pac_bayes_obstacle() else self._config.certificate.snapshots
        return pac_bayes.snapshot_times(shares, self.planned_tasks, self.settings.memory)

    def _target(self, times: list[int]) -> SnapshotTarget | None:
        if not (times and self.snapshots and self.family.return_range):
            return None
        latest, delta = self.snapshots[-1], self._config.certificate.delta
        window = self.planned_tasks - latest.time
        return SnapshotTarget(
            latest.prior, partial(pac_bayes.kl_coef, window, 1 / len(times), delta, self.family.return_range)
        )

    def checkpoint(self) -> State:
        state = prefixed("learner", self.learner.checkpoint()) | {
            "counts": np.array([self.tasks, self.env_steps, self.evaluation_steps, self.planned_tasks]),
            "ledger": self.lifetime.to_array(),
            "code_changed_at": np.array(self.code_changed_at),
            "snapshot_times": np.array([snapshot.time for snapshot in self.snapshots], np.int64),
        }
        if self.learner.replay:
            state["replay_end"] = np.array(self.learner.replay.end)
        state |= {f"probe/{index}": probe.to_array() for index, probe in enumerate(self.probes)}
        for each in self.snapshots:
            state |= prefixed(f"snapshot{each.time}", each.prior._asdict() | {"moments": each.moments})
        if lagging := self._lagging:
            state |= prefixed("lagging", lagging.weights._asdict() | {"moments": lagging.moments.to_array()})
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.learner.restore(part_of("learner", state))
        self.tasks, self.env_steps, self.evaluation_steps, self.planned_tasks = state["counts"].tolist()
        self.probes = [
            Probe.from_array(state[f"probe/{index}"]) for index in range(len(part_of("probe", state)))
        ]
        self.lifetime = self.lifetime.restored(state["ledger"])
        self.code_changed_at = int(state["code_changed_at"])
        stored = {time: part_of(f"snapshot{time}", state) for time in state["snapshot_times"].tolist()}
        self.snapshots = [
            Snapshot(time, Gaussian(s["mean"], s["std"]), s["moments"]) for time, s in stored.items()
        ]
        self._lagging = None
        if lagging := part_of("lagging", state):
            weights, moments = (
                Gaussian(lagging["mean"], lagging["std"]),
                Moments.from_array(lagging["moments"]),
            )
            self._lagging = replace(self.learner.posterior, weights=weights, moments=moments)
