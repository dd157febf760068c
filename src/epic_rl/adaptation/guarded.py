"""A learner of one task, with a guard that decides which of its policies is kept."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from epic_rl.adaptation.guard import KeepBest, mean_return
from epic_rl.certificates.claims import Evidence
from epic_rl.certificates.requirement import FailureRule
from epic_rl.methods.base import Learner, Metrics, State, UpdateContext
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.trajectory import Trajectory

_LIVE_FAILURE_MARGIN = 0.1
_MEASURING_SHARE = 0.1
_LARGEST_TRIAL_SHARE = 0.5  # unless the settings ask for more


@runtime_checkable
class Anchored(Protocol):
    """A learner that stays near the best policy so far, and so is told of each decision."""

    def accept(self) -> None: ...

    def revert(self) -> None: ...


class Guarded(Learner):
    """Divides the budget into stages.

    While it learns, each new policy is judged against the best so far. In the trial nothing learns, and the
    result is judged against the start. No evaluation follows on a live machine, so there the last episodes
    measure the policy that was chosen.
    """

    def __init__(self, learner: Learner, rule: FailureRule, is_live: bool = False) -> None:
        super().__init__(learner.setup)
        assert learner.setup.adapt is not None
        self.learner = learner
        self.metrics = learner.metrics
        self.start = learner.setup.posterior
        self.measured_returns: list[float] = []  # of `posterior`, and played after it was chosen

        self._settings = learner.setup.adapt
        self._is_live = is_live
        self._needs_proof = is_live and bool(rule.failures)
        self._has_trial = self._needs_proof or self._settings.trial_share > 0
        self._guard = KeepBest(rule)
        self.trial_guard = KeepBest(rule, _LIVE_FAILURE_MARGIN if self._needs_proof else None)

        self._stage: Literal["learning", "trial", "measuring"] = "learning"
        self._learning_share = 1 - self._settings.trial_share
        self._steps = 0
        self._longest_episode = 0
        self._is_warming_up = True  # only the critics have learned so far

        self._incumbent = self.start
        self._incumbent_evidence: Evidence | None = None
        self._start_evidence: Evidence | None = None
        self._trial_evidence: Evidence | None = None
        # Where failures count, a policy that the budget left untried is not kept.
        self._start_won = self._has_trial and bool(rule.failures)

    @property
    def posterior(self) -> WeightPosterior:
        """The result, once the budget is spent."""
        return self.start if self._start_won else self.learner.posterior

    @property
    def best_so_far(self) -> WeightPosterior:
        """The result, if it is stopped now."""
        is_chosen = self._start_won or self._trial_evidence is not None or self._stage == "measuring"
        return self.posterior if is_chosen else self._incumbent

    def behaviour(self, task: int, visit: int) -> WeightPosterior:
        if self._stage == "measuring":
            return self.posterior
        if self._stage == "trial":
            return self.learner.posterior
        if self._is_warming_up and self._has_trial:
            return self.start  # the trial needs its episodes to compare with
        return self.learner.behaviour(task, visit)

    def update(self, batch: Trajectory, context: UpdateContext) -> Metrics:
        metrics: Metrics = {}
        if self._stage == "learning":
            metrics = self._learn(batch, context)
        elif self._stage == "trial" and not context.cut:
            self._judge_trial(_evidence_of(batch))
        elif not context.cut:
            self._measure(_evidence_of(batch))
        self._advance(batch)
        return metrics

    def _learn(self, batch: Trajectory, context: UpdateContext) -> Metrics:
        if not context.cut:
            self._judge_latest(_evidence_of(batch), self.behaviour(context.task, context.visit))
        progress = context.progress / self._learning_share
        metrics = self.learner.update(batch, context._replace(progress=progress))
        self._is_warming_up = progress < self._settings.warm_share
        return metrics

    def _judge_latest(self, evidence: Evidence, played: WeightPosterior) -> None:
        if self._is_warming_up or self._incumbent_evidence is None:
            self._start_evidence = _joined(self._start_evidence, evidence)
            self._incumbent_evidence = self._start_evidence
            self._incumbent = played
            return
        decision = self._guard.judge(self._incumbent_evidence, evidence)
        if decision == "accept":
            # One lucky episode should not set a bar that no later policy can reach.
            old_returns = np.full_like(evidence.returns, mean_return(self._incumbent_evidence))
            self._incumbent_evidence = _joined(replace(evidence, returns=old_returns), evidence, evidence)
            self._incumbent = played
        if isinstance(self.learner, Anchored):
            if decision == "accept":
                self.learner.accept()
            elif decision == "revert":
                self.learner.revert()

    def _judge_trial(self, evidence: Evidence) -> None:
        assert self._start_evidence is not None
        self._trial_evidence = _joined(self._trial_evidence, evidence)
        self._start_won = self.trial_guard.judge(self._start_evidence, self._trial_evidence) != "accept"

    def _measure(self, evidence: Evidence) -> None:
        """These returns choose nothing, which keeps their mean unbiased. A failure still counts."""
        self.measured_returns += evidence.returns.tolist()
        if self._start_won or self._start_evidence is None or self._trial_evidence is None:
            return
        self._trial_evidence = _joined(self._trial_evidence, evidence)
        if self.trial_guard.fails_more(self._start_evidence, self._trial_evidence):
            self._start_won = True
            self.measured_returns = []

    def _advance(self, batch: Trajectory) -> None:
        self._steps += int(batch.lengths.sum())
        self._longest_episode = max(self._longest_episode, int(batch.lengths.max()))
        progress = self._steps / self._settings.steps
        self._learning_share = 1 - self._trial_share() - self._measuring_share()
        if self._stage == "learning" and progress >= self._learning_share:
            if self._has_trial:
                self._stage = "trial"
            elif self._is_live:
                self._stage = "measuring"
        elif self._stage == "trial" and self._is_live and progress >= 1 - self._measuring_share():
            self._stage = "measuring"

    def _trial_share(self) -> float:
        asked = self._settings.trial_share
        if not self._is_live:
            return asked
        # Measuring takes its steps from the trial before it takes any from learning.
        share = max(asked - self._measuring_share(), min(asked, self._longest_episode / self._settings.steps))
        if not self._needs_proof:
            return share
        needed = (self.trial_guard.least_episodes + 1) * self._longest_episode / self._settings.steps
        return max(share, min(needed, _LARGEST_TRIAL_SHARE))

    def _measuring_share(self) -> float:
        """Stages change between episodes, so it takes room for two to be sure of one."""
        if not self._is_live:
            return 0.0
        return max(_MEASURING_SHARE, (2 * self._longest_episode - 1) / self._settings.steps)

    def checkpoint(self) -> State:
        """It lives for one block, and checkpoints fall between blocks, so only the result is stored."""
        return self.learner.checkpoint() | {"start_won": np.array(self._start_won)}

    def restore(self, stored: Mapping[str, np.ndarray]) -> None:
        self.learner.restore(stored)
        self._start_won = bool(stored["start_won"])


def _evidence_of(batch: Trajectory) -> Evidence:
    return Evidence(
        returns=batch.returns,
        return_range=None,
        scope="",
        terminated=batch.terminated,
        costs=batch.total_costs,
        successes=batch.successes,
    )


def _joined(*parts: Evidence | None) -> Evidence:
    given = [part for part in parts if part is not None]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in given])
        for name in ("returns", "terminated", "costs", "successes")
    }
    return replace(given[0], **columns)
