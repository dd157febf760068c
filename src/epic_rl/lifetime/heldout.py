"""Scoring a frozen player on tasks that training never met, and certificate C from that."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from epic_rl.guarantees import claims as certificates
from epic_rl.guarantees.claims import Claims, Evidence
from epic_rl.lifetime.conditions import Conditions, check_conditions, episode_limit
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

    def sit(
        self,
        player: Player,
        on_progress: OnProgress = None,
        stage: str = "New tasks",
        fail_fast: bool = False,
    ) -> Outcomes:
        trials = (Trial(self.task(index), self.seeds) for index in range(self.count))
        return play_all(player, trials, counter(on_progress, stage, self.count), fail_fast)

    def mean_return(self, outcomes: Outcomes) -> float | None:
        """A broken episode counts as the bottom of the range, and with no range there is no mean."""
        span = self.family.span
        mean = float(np.mean(np.nan_to_num(outcomes.returns, nan=span.low) if span else outcomes.returns))
        return None if np.isnan(mean) else mean


@dataclass(frozen=True)
class Subject:
    """What a certificate is about, besides the family."""

    weights: str | None = None  # their hash
    history: str = ""  # sentences about its training, each after a space

    def words(self, player: Player, family: Family, cut_at: np.ndarray) -> str:
        weights = f"The weights' hash is {self.weights}, and the" if self.weights else "The"
        return (
            f"It covers {player.words}, in one episode of {episode_limit(family.horizon, cut_at)}, "
            f"on {family.words}. {weights} environment is {family.code_words}.{self.history}"
        )


def certify_heldout(
    player: Player,
    exam: Exam,
    claims: Claims,
    on_progress: OnProgress = None,
    subject: Subject = Subject(),
) -> tuple[dict[str, Any], Outcomes, Conditions]:
    family, pilot_steps = exam.family, 0
    if claims.cvar and claims.cvar_threshold is None and family.span:
        # The threshold must not depend on the certifying episodes, so it has its own.
        pilot_exam = replace(exam, seeds=replace(exam.seeds, purpose=Purpose.PILOT), count=_PILOT_TASKS)
        pilot = pilot_exam.sit(player, on_progress, "Pilot tasks")
        threshold = family.span.to_return(float(np.quantile(family.span.scores(pilot.returns), claims.cvar)))
        claims, pilot_steps = claims.model_copy(update={"cvar_threshold": threshold}), pilot.steps
    nothing_to_bound = family.span is None and not (claims.failures or claims.quantile)
    outcomes = exam.sit(player, on_progress, fail_fast=nothing_to_bound)
    conditions = check_conditions(family, player.simulator, list(outcomes.recordings))
    scope = (
        f"{subject.words(player, family, outcomes.cut_at)}{conditions.notes} It rests on {exam.count} tasks "
        f"drawn apart from training with seed {exam.seeds.seed}, which gives the same tasks each time."
    )
    evidence = Evidence(
        outcomes.returns,
        family.span,
        scope,
        outcomes.terminated,
        outcomes.costs,
        obstacle=family.stream.not_iid or conditions.obstacle,
    )
    return (
        certificates.certify(evidence, claims)
        | {
            "mean_return": exam.mean_return(outcomes),
            "tasks": exam.count,
            "evaluation_steps": outcomes.steps + pilot_steps,
            "first_fault": outcomes.first_fault,
            "inert_parameters": list(conditions.inert),
            "identity": {
                "weights": subject.weights,
                "code": family.code_hash,
                "table": family.stream.table_hash,
                "seed": exam.seeds.seed,
            },
        },
        outcomes,
        conditions,
    )
