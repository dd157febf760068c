"""A quick trial of a family, to find its faults before a long run does."""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from epic_rl.certificates.doubts import review
from epic_rl.certificates.requirement import Requirement
from epic_rl.envs.audit import Recording
from epic_rl.envs.family import Family
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.errors import InputError
from epic_rl.evaluation.conditions import check_conditions, time_limit_doubts
from epic_rl.evaluation.evaluators import Evaluator, PolicyEvaluator, play_all, play_all_unbroken
from epic_rl.evaluation.precision import require_signal_kept
from epic_rl.evaluation.results import EvalResults
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.posterior import initial_posterior
from epic_rl.rollouts.rollout import Simulator
from epic_rl.seeding import Purpose, Seeds

_TASKS = 8
_SECONDS = 3.0  # after which a slow environment gets no more tasks
_SEEDS = Seeds(0, Purpose.CHECK)


def _sample_specs(family: Family, first: int, count: int) -> list[EpisodeSpec]:
    tasks = (family.stream.task(_SEEDS, index, _TASKS) for index in range(first, first + count))
    return [EpisodeSpec(task, _SEEDS) for task in tasks]


def sample_episodes(family: Family, evaluator: Evaluator, first: int = 0, count: int = 4) -> EvalResults:
    return play_all_unbroken(evaluator, _sample_specs(family, first, count))


def require_reported(family: Family, requirement: Requirement, evaluator: Evaluator) -> None:
    """Before any work. Episodes that break are left for the work itself to report."""
    if requirement.fail_cost_above is None and not requirement.fail_unless_success:
        return
    played = play_all(evaluator, _sample_specs(family, 0, 3))
    if np.isnan(played.returns).all():
        return
    if requirement.fail_unless_success and played.success_rate is None:
        raise InputError(
            f"requirement.fail_unless_success needs info['is_success'] at an episode's last step, and "
            f"{family.name} never reported it. Report it at every step, since the horizon may end an episode."
        )
    if requirement.fail_cost_above is not None and np.isnan(played.costs).all():
        is_robot = family.environment and family.environment.is_robot
        remedy = "Set family.speed_limit" if is_robot else "Report it at every step, as 0 where there is none"
        raise InputError(
            f"requirement.fail_cost_above needs a cost, but {family.name} never reported "
            f"info[{family.settings.cost_key!r}]. {remedy}, or name another entry in family.cost_key."
        )


def require_learnable(family: Family, requirement: Requirement, evaluator: PolicyEvaluator) -> None:
    """Before training: the environment reports what the requirement needs, and the policy can see it all."""

    def sample() -> list[Recording]:
        return list(play_all(evaluator, _sample_specs(family, 0, 4)).recordings)

    require_reported(family, requirement, evaluator)
    require_signal_kept(family, evaluator.posterior.model.observation_space, evaluator.simulator, sample)


def robot_warnings(family: Family) -> list[str]:
    unbounded = family.robot.unbounded_actuators() if family.robot and family.settings.task else []
    if not unbounded:
        return []
    return [
        f"These actuators have no ctrlrange and no other limit, so their controls go only from -1 to 1: "
        f"{', '.join(unbounded)}. Give each a ctrlrange, or set family.default_ctrlrange."
    ]


def check_family(
    family: Family,
    model: PolicyModel,
    simulator: Simulator,
    requirement: Requirement,
    assumptions: Collection[str] = (),
) -> dict[str, Any]:
    evaluator = PolicyEvaluator(initial_posterior(model, 0), simulator, "mean")
    requirement.require_decidable(family.return_range)
    require_learnable(family, requirement, evaluator)
    recordings = list(sample_episodes(family, evaluator).recordings)
    conditions = check_conditions(family, simulator, recordings, assumptions)
    played, seconds = _timed_episodes(family, evaluator)
    conditions = replace(conditions, doubts=(*conditions.doubts, *time_limit_doubts(played.cut_at)))
    return {
        "family": family.name,
        "observation_space": str(model.observation_space),
        "action_space": str(model.action_space),
        "horizon": family.horizon,
        "returns": played.returns.tolist(),
        "return_range": list(family.return_range) if family.return_range else None,
        "steps_per_second": played.steps / seconds,
        "respects_seed": conditions.respects_seed,
        "inert_parameters": list(conditions.inert),
        "untested_parameters": [name for name in family.stream.names if name not in conditions.tried],
        "iid": family.stream.not_iid is None,
        "warnings": conditions.warnings + _warnings(family, played.returns, assumptions),
    }


def _timed_episodes(family: Family, evaluator: Evaluator) -> tuple[EvalResults, float]:
    started = time.perf_counter()
    parts = []
    for first in range(0, _TASKS, 2):
        parts.append(sample_episodes(family, evaluator, first, count=2))
        if time.perf_counter() - started > _SECONDS:
            break
    seconds = time.perf_counter() - started
    return EvalResults.join(parts), seconds


def _warnings(family: Family, returns: np.ndarray, assumptions: Collection[str]) -> list[str]:
    warnings = robot_warnings(family)
    if family.return_range is None:
        warnings.append("There is no family.return_range, so the mean return will not be certified.")
    elif outside := sum(family.return_range.clipped(returns)):
        warnings.append(
            f"{outside} of {len(returns)} returns lie outside the declared range {family.return_range}."
        )
    if family.stream.not_iid:
        is_batched = family.trains_in_users_batches
        given = "In a batched simulator of your own, no" if is_batched else "Only the lifetime"
        warnings.append(f"{family.stream.not_iid} {given} certificate will be given.")
    elif obstacle := review(family.task_doubts(), assumptions).obstacle:
        warnings.append(f"No held-out certificate will be given. {obstacle}")
    return warnings
