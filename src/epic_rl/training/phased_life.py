"""A life in phases. At the end of each, every phase is scored, and a fresh learner gives a reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from epic_rl.config.settings import Config
from epic_rl.envs.family import Family
from epic_rl.envs.tasks import EpisodeSpec, Task, Visit
from epic_rl.evaluation.evaluators import PolicyEvaluator, play_all_unbroken
from epic_rl.methods.base import State, part_of, prefixed
from epic_rl.policies.posterior import WeightPosterior, initial_posterior
from epic_rl.rollouts.rollout import Simulator
from epic_rl.seeding import Purpose, Seeds, Use
from epic_rl.training.life import Life, TaskAdaptation
from epic_rl.training.phases import PhaseLog, Spent, blank_curve, with_block
from epic_rl.training.stream import StreamLife
from epic_rl.training.trainer import BlockResult

_TASKS_FOR_EACH_EPISODE = 5  # that score a phase, times measures.episodes


class PhasedLife(StreamLife):
    """Its phases are stated, or are the stretches between a stream's switches."""

    def __init__(
        self,
        config: Config,
        family: Family,
        inherited: WeightPosterior | None,
        adaptation: TaskAdaptation | None,
    ) -> None:
        super().__init__(config, inherited, adaptation, family)
        assert family.stream.plan is not None
        self._plan = family.stream.plan
        self._log: PhaseLog | None = PhaseLog(self._plan)
        self._families = list(family.phases.values()) or [family] * len(self._plan.names)

    @property
    def is_over(self) -> bool:
        return super().is_over or bool(self._log and self._log.is_over)

    def _share_of_visit(self, log: PhaseLog, tasks: int, steps: int) -> float:
        return log.spent(tasks, steps).share_of(log.visit(self.settings.tasks))

    def progress(self, steps: int = 0, visits: int = 0) -> float:
        """A stated phase is a fresh start for whatever falls over a life, such as the step size."""
        if not (self._log and self._plan.is_stated):
            return super().progress(steps, visits)
        return (
            1.0 if self._log.is_over else self._share_of_visit(self._log, self.tasks, self.env_steps + steps)
        )

    @property
    def extent(self) -> tuple[int, int]:
        if all(visit.steps for visit in self._plan.visits):
            total = sum(visit.steps or 0 for visit in self._plan.visits)
            return (total if self.is_over else min(self.env_steps, total)), total
        return self.tasks, self.tasks if self.is_over and self._plan.is_stated else self.settings.tasks

    def _block_after(self, tasks: int, env_steps: int) -> list[Task]:
        """No block reaches into the next phase."""
        block = super()._block_after(tasks, env_steps)
        if self._log is None:
            return block
        if not self._plan.is_stated:
            switches = np.cumsum([visit.tasks for visit in self._plan.visits[:-1]]).tolist()
            end = min((switch for switch in switches if switch > tasks), default=tasks + len(block))
            return block[: end - tasks]
        visit = self._log.visit(self.settings.tasks)
        left = self._log.spent(tasks, env_steps).tasks_left(visit, self._steps_a_task(visit))
        return [self._plan.tasks[visit.phase](self.seeds, task.index) for task in block[:left]]

    def _steps_a_task(self, visit: Visit) -> int:
        settings = self.settings
        return (
            settings.task_steps or settings.draws * self._families[visit.phase].horizon
        ) + self._adaptation_steps

    def _before_block(self) -> None:
        if self._log and self._log.start.tasks == self.tasks:
            self.learner.begin_phase(self._plan.visits[self._log.number].phase)

    def _after_block(self, block: BlockResult, progress_before: float, simulator: Simulator) -> None:
        if not self._plan.is_stated:
            super()._after_block(block, progress_before, simulator)
        if (log := self._log) is None:
            return
        tasks_before = self.tasks - len(block.tasks)
        log.record(self._share_of_visit(log, tasks_before, self.env_steps - int(block.steps.sum())), block)
        has_ended = log.spent(self.tasks, self.env_steps).share_of(self._plan.visits[log.number]) >= 1
        if (has_ended or self.is_over) and (self._plan.is_stated or self._config.measures.probes):
            log.score(self._scores(simulator), self._reference(log, simulator))
        if has_ended:
            log.advance(self.tasks, self.env_steps)

    def _scores(self, simulator: Simulator) -> np.ndarray:
        """Every visit's end plays the same tasks and noise, so scores differ only by the policy."""
        seeds = Seeds(self.settings.seed, Purpose.MEASURE)
        evaluator = PolicyEvaluator.of(
            self.learner.posterior, simulator, self._config.certificate.deterministic
        )
        indices = range(_TASKS_FOR_EACH_EPISODE * self._config.measures.episodes)
        scores = []
        for task_of in self._plan.tasks:
            results = play_all_unbroken(
                evaluator, (EpisodeSpec(task_of(seeds, index), seeds) for index in indices)
            )
            self.evaluation_steps += results.steps
            scores.append(
                [results.returns.mean(), np.nan if results.success_rate is None else results.success_rate]
            )
        return np.array(scores)

    def _reference(self, log: PhaseLog, simulator: Simulator) -> np.ndarray | None:
        """The curve of the same method from new weights, on this phase alone, with the same budget."""
        if not self._config.measures.probes:
            return None
        if log.number == 0 and len(self.initial_posterior.lineage) == 1:
            return log.curve
        if (earlier := log.earlier_reference()) is not None:
            return earlier
        visit = log.visit(self.settings.tasks)
        rng = Seeds(self.settings.seed, Purpose.MEASURE).rng(Use.INITIAL, log.number, episode=1)
        learner = self._new_learner(initial_posterior(self.learner.model, int(rng.integers(2**63))))
        budget = {"tasks": visit.tasks or self.settings.tasks, "steps": visit.steps}
        adaptation = self.adaptation.from_scratch() if self.adaptation else None
        fresh = Life(learner, self.settings.model_copy(update=budget), adaptation=adaptation)
        curve = blank_curve()
        while (share := (spent := Spent(fresh.tasks, fresh.env_steps)).share_of(visit)) < 1:
            count = min(self.settings.memory, spent.tasks_left(visit, self._steps_a_task(visit)))
            indices = range(log.start.tasks + fresh.tasks, log.start.tasks + fresh.tasks + count)
            fresh.play([self._plan.tasks[visit.phase](self.seeds, index) for index in indices], simulator)
            curve = with_block(curve, share, fresh.learn(simulator))
        self.evaluation_steps += fresh.env_steps + fresh.evaluation_steps
        return curve

    def measures(self) -> dict[str, Any] | None:
        by_phase = self._log and self._log.measures([family.return_range for family in self._families])
        by_probe = super().measures()
        if not (by_phase and by_probe):
            return by_phase or by_probe
        return by_probe | by_phase | {"formulas": by_probe["formulas"] | by_phase["formulas"]}

    def checkpoint(self) -> State:
        return super().checkpoint() | (prefixed("phases", self._log.checkpoint()) if self._log else {})

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """A life that was stored with no log of its phases goes on without one."""
        super().restore(state)
        self._log = None
        if stored := part_of("phases", state):
            self._log = PhaseLog(self._plan)
            self._log.restore(stored)
