"""Scoring a frozen player on tasks that training never met, and certificate C from that."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from epic_rl.guarantees import claims as certificates
from epic_rl.guarantees.claims import Claims, Evidence
from epic_rl.lifetime.players import Outcomes, Player, play_all
from epic_rl.lifetime.progress import OnProgress, counter
from epic_rl.seeding import Purpose, Seeds
from epic_rl.tasks.family import Family
from epic_rl.tasks.task import Task, Trial

_PILOT_TASKS = 100


@dataclass(frozen=True)
class Exam:
    """New tasks of a family, one episode each."""

    family: Family
    seeds: Seeds
    count: int
    lifespan: int  # how many tasks of a changing stream there are to choose from

    def task(self, index: int) -> Task:
        return self.family.stream.task(self.seeds, index, self.lifespan)

    def sit(self, player: Player, on_progress: OnProgress = None, stage: str = "New tasks") -> Outcomes:
        trials = (Trial(self.task(index), self.seeds) for index in range(self.count))
        return play_all(player, trials, counter(on_progress, stage, self.count))

    def mean_return(self, outcomes: Outcomes) -> float | None:
        """A broken episode counts as the bottom of the range, and with no range there is no mean."""
        span = self.family.span
        mean = float(np.mean(np.nan_to_num(outcomes.returns, nan=span.low) if span else outcomes.returns))
        return None if np.isnan(mean) else mean


def certify_heldout(
    player: Player, exam: Exam, claims: Claims, on_progress: OnProgress = None
) -> tuple[dict[str, Any], Outcomes]:
    family, pilot_steps = exam.family, 0
    if claims.cvar and claims.cvar_threshold is None and family.span:
        # The threshold must not depend on the certifying episodes, so it has its own.
        pilot_exam = replace(exam, seeds=replace(exam.seeds, purpose=Purpose.PILOT), count=_PILOT_TASKS)
        pilot = pilot_exam.sit(player, on_progress, "Pilot tasks")
        threshold = family.span.to_return(float(np.quantile(family.span.scores(pilot.returns), claims.cvar)))
        claims, pilot_steps = claims.model_copy(update={"cvar_threshold": threshold}), pilot.steps
    outcomes = exam.sit(player, on_progress)
    if family.span is None and not (claims.failures or claims.quantile):
        outcomes.require_unbroken()
    scope = (
        f"It covers {player.words}, in one episode of at most {family.horizon} steps, on {family.words}. "
        f"It rests on {exam.count} tasks that were drawn afresh, apart from training."
    )
    evidence = Evidence(
        outcomes.returns,
        family.span,
        scope,
        outcomes.terminated,
        outcomes.costs,
        obstacle=family.stream.not_iid,
    )
    return certificates.certify(evidence, claims) | {
        "mean_return": exam.mean_return(outcomes),
        "tasks": exam.count,
        "evaluation_steps": outcomes.steps + pilot_steps,
        "first_fault": outcomes.first_fault,
    }, outcomes
