"""Playing a frozen controller on new tasks or held-out machines, until the budget or the verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from epic_rl import limits
from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.doubts import Doubt, review
from epic_rl.certificates.verdict import SequentialTest, certify
from epic_rl.certificates.wording import NO_RANGE
from epic_rl.envs.family import Family
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.errors import InputError
from epic_rl.evaluation.conditions import Conditions, check_conditions, episode_limit, time_limit_doubts
from epic_rl.evaluation.evaluators import Evaluator, batch_for, controller_doubts, play_all, play_all_unbroken
from epic_rl.evaluation.results import EvalResults
from epic_rl.progress import OnProgress, counter
from epic_rl.seeding import Purpose, Seeds

_STAGE = "New tasks"
_PILOT_TASKS = 100
_EPISODES_AT_A_TIME = 50  # few are wasted past a verdict, and the workers stay busy


@dataclass(frozen=True)
class EvalSet:
    """New tasks of a family with an episode each, or its held-out machines with several."""

    family: Family
    seeds: Seeds
    most_tasks: int
    lifespan: int  # how many tasks of a changing stream there are to choose from
    machine_episodes: int = 1
    repeats_tasks: bool = False  # each new task is a machine too, and gets that many episodes

    def __post_init__(self) -> None:
        if self.count > limits.EVALUATION_TASKS:
            raise InputError(
                f"{self.units:,} machines × {self.repeats:,} episodes is over the limit of "
                f"{limits.EVALUATION_TASKS:,} episodes. Lower certificate.tasks or certificate.episodes."
            )

    @property
    def units(self) -> int:
        return min(self.most_tasks, len(held.machines)) if (held := self.family.held_out) else self.most_tasks

    @property
    def repeats(self) -> int:
        return self.machine_episodes if self._has_machines else 1

    @property
    def _has_machines(self) -> bool:
        return bool(self.family.held_out) or self.repeats_tasks

    @property
    def count(self) -> int:
        """Of episodes."""
        return self.units * self.repeats

    def task(self, index: int) -> Task:
        if held_out := self.family.held_out:
            return replace(held_out, episodes=self.repeats).task(self.seeds, index, self.lifespan)
        return Task(
            index, self.family.stream.task(self.seeds, index // self.repeats, self.lifespan).parameters
        )

    def spec(self, index: int) -> EpisodeSpec:
        return EpisodeSpec(self.task(index), self.seeds)

    def specs(self) -> Iterator[EpisodeSpec]:
        return map(self.spec, range(self.count))

    def play(self, evaluator: Evaluator, on_progress: OnProgress = None, stage: str = _STAGE) -> EvalResults:
        return play_all(evaluator, self.specs(), counter(on_progress, stage, self.count))

    def play_unbroken(
        self, evaluator: Evaluator, on_progress: OnProgress = None, stage: str = _STAGE
    ) -> EvalResults:
        return play_all_unbroken(evaluator, self.specs(), counter(on_progress, stage, self.count))

    def evidence(self, new: EvalResults, old: EvalResults | None = None) -> Evidence:
        return Evidence(
            new.returns,
            self.family.return_range,
            scope="",
            terminated=new.terminated,
            costs=new.costs,
            successes=new.successes,
            machines=np.arange(len(new.returns)) // self.repeats if self._has_machines else None,
            seen_returns=new.seen_returns,
            old_returns=old.returns if old else None,
            old_seen_returns=old.seen_returns if old else None,
        )

    def mean_return(self, results: EvalResults) -> float | None:
        """A broken episode counts as the bottom of the range at best, and with no range there is no mean."""
        returns = self.evidence(results).known_returns
        if return_range := self.family.return_range:
            returns = np.nan_to_num(returns, nan=return_range.low)
        mean = float(np.mean(returns))
        return None if np.isnan(mean) else mean

    def description(self, episodes: int) -> str:
        if not (held := self.family.held_out):
            return (
                f"It rests on {episodes} tasks drawn apart from training with seed {self.seeds.seed}, "
                "which gives the same tasks each time."
            )
        return (
            f"It rests on {episodes // self.repeats} of the {len(held.machines)} held-out machines, with "
            f"{self.repeats} episodes each from seed {self.seeds.seed}. They must have had no part in "
            "designing or choosing the controller, and every run on this table holds out the same ones."
        )


@dataclass(frozen=True)
class Identity:
    """What a certificate is about, besides the family."""

    weights: str | None = None  # their hash
    splits: tuple[str, ...] = ()  # of the tables that it was trained on
    doubts: tuple[Doubt, ...] = ()  # about its training

    def description(self, evaluator: Evaluator, family: Family, tasks: str, cut_at: np.ndarray) -> str:
        weights = f"The weights' hash is {self.weights}, and the" if self.weights else "The"
        return (
            f"It covers {evaluator.description}, in one episode of {episode_limit(family.horizon, cut_at)}, "
            f"on {tasks}. {weights} environment is {family.code_description}."
        )


class Certified(NamedTuple):
    result: dict[str, Any]
    episodes: EvalResults
    conditions: Conditions
    evidence: Evidence
    tasks: Sequence[Task]  # one for each episode


def certify_heldout(
    evaluator: Evaluator,
    eval_set: EvalSet,
    claims: Claims,
    on_progress: OnProgress = None,
    identity: Identity = Identity(),
    old: tuple[Evaluator, Identity] | None = None,
) -> Certified:
    """`old` plays the same tasks and seeds."""
    family = eval_set.family
    evaluators = [evaluator, old[0]] if old else [evaluator]
    claims, pilot_steps = _with_cvar_threshold(claims, evaluator, eval_set, on_progress)
    known_doubts = (*family.task_doubts(identity.splits), *identity.doubts)
    if claims.until_decided:
        _require_decidable(family, claims, known_doubts)
        played, steps = _until_decided(evaluators, eval_set, claims, on_progress)
    else:
        played = _all_tasks(evaluators, eval_set, claims, on_progress)
        steps = sum(each.steps for each in played)
    results = played[0]
    conditions = check_conditions(family, evaluator.simulator, list(results.recordings), claims.assume)
    doubts = [*known_doubts, *conditions.doubts]
    doubts += time_limit_doubts(np.concatenate([each.cut_at for each in played]))
    for each, its_results in zip(evaluators, played, strict=True):
        doubts += controller_doubts(each, its_results)
    scope = _scope(evaluator, identity, eval_set, claims, results)
    evidence = replace(eval_set.evidence(*played), scope=scope, doubts=tuple(doubts))
    if old:
        weights = f" (weights {old[1].weights})" if old[1].weights else ""
        description = f"{old[0].description}{weights}, on the same tasks and seeds"
        evidence = replace(evidence, old_description=description)
    result = certify(evidence, claims) | {
        "played_in": "simulation",
        "mean_return": eval_set.mean_return(results),
        "success_rate": results.success_rate,
        "tasks": evidence.units,
        "episodes": len(results.returns),
        "evaluation_steps": steps + pilot_steps,
        "first_fault": next(filter(None, (each.first_fault for each in played)), None),
        "inert_parameters": list(conditions.inert),
        "identity": {
            "weights": identity.weights,
            "code": family.code_hash,
            "files": family.files.hashes(),
            "table": family.table and family.table.hash,
            "seed": eval_set.seeds.seed,
        },
    }
    return Certified(
        result, results, conditions, evidence, list(map(eval_set.task, range(len(results.returns))))
    )


def _scope(
    evaluator: Evaluator, identity: Identity, eval_set: EvalSet, claims: Claims, results: EvalResults
) -> str:
    family = eval_set.family
    sentences = [identity.description(evaluator, family, family.heldout_description, results.cut_at)]
    if clipped := int(results.clipped.sum()):
        sentences.append(f"Its actions were clipped to the action space in {clipped} episodes.")
    sentences.append(eval_set.description(len(results.returns)))
    if claims.until_decided:
        sentences.append("Its bound allows for stopping as soon as there is a verdict.")
    return " ".join(sentences)


def _require_decidable(family: Family, claims: Claims, doubts: tuple[Doubt, ...]) -> None:
    obstacle = review(doubts, claims.assume).obstacle
    if obstacle or (family.return_range is None and claims.require is not None):
        raise InputError(f"No number of episodes could decide this. {obstacle or NO_RANGE}")


def _all_tasks(
    evaluators: list[Evaluator], eval_set: EvalSet, claims: Claims, on_progress: OnProgress
) -> list[EvalResults]:
    nothing_to_bound = eval_set.family.return_range is None and not (claims.failures or claims.quantile)
    play = eval_set.play_unbroken if nothing_to_bound else eval_set.play
    stages = zip(evaluators, (_STAGE, "The old controller"), strict=False)
    return [play(evaluator, on_progress, stage) for evaluator, stage in stages]


def _with_cvar_threshold(
    claims: Claims, evaluator: Evaluator, eval_set: EvalSet, on_progress: OnProgress
) -> tuple[Claims, int]:
    """The threshold must not depend on the certifying episodes, so it has its own."""
    if not (claims.cvar and claims.cvar_threshold is None and (span := eval_set.family.return_range)):
        return claims, 0
    pilot_set = replace(
        eval_set, seeds=replace(eval_set.seeds, purpose=Purpose.PILOT), most_tasks=_PILOT_TASKS
    )
    pilot = pilot_set.play(evaluator, on_progress, "Pilot tasks")
    threshold = span.to_return(float(np.quantile(span.scores(pilot.returns), claims.cvar)))
    return claims.model_copy(update={"cvar_threshold": threshold}), pilot.steps


def _until_decided(
    evaluators: list[Evaluator], eval_set: EvalSet, claims: Claims, on_progress: OnProgress
) -> tuple[list[EvalResults], int]:
    """Each evaluator's episodes up to the verdict, and all the steps that were played."""
    test = SequentialTest(claims)
    report = counter(on_progress, _STAGE, eval_set.count)
    repeats = eval_set.repeats
    most = min(batch_for(evaluators[0].simulator, _EPISODES_AT_A_TIME), evaluators[0].batch_size)
    size = repeats * max(1, most // repeats)
    kept: list[list[EvalResults]] = [[] for _ in evaluators]
    steps = 0
    for first in range(0, eval_set.count, size):
        report(first)
        specs = [eval_set.spec(index) for index in range(first, min(first + size, eval_set.count))]
        batches = [play_all(evaluator, specs) for evaluator in evaluators]
        steps += sum(batch.steps for batch in batches)
        doubts = [
            d for each, batch in zip(evaluators, batches, strict=True) for d in controller_doubts(each, batch)
        ]
        is_hopeless = bool(review(doubts, claims.assume).doubts)
        decided = None if is_hopeless else test.decided_after(eval_set.evidence(*batches))
        for own, batch in zip(kept, batches, strict=True):
            own.append(batch.leading(repeats * decided) if decided else batch)
            if len(own) == _EPISODES_AT_A_TIME:  # joining drops the recordings that are not needed
                own[:] = [EvalResults.join(own)]
        if decided or is_hopeless:
            break
    return [EvalResults.join(own) for own in kept], steps
