"""A quick trial of a family, to find its faults before a long run does."""

import time
from typing import Any

import numpy as np

from epic_rl.lifetime.birth import first_world
from epic_rl.lifetime.conditions import Conditions, check_conditions
from epic_rl.lifetime.players import Outcomes, WorldPlayer, play_all
from epic_rl.policies.blueprint import Blueprint
from epic_rl.seeding import Purpose, Seeds
from epic_rl.simulators.episodes import Simulator
from epic_rl.tasks.family import Family
from epic_rl.tasks.task import Trial

_TASKS = 8
_SECONDS = 3.0  # after which a slow environment gets no more tasks
_SEEDS = Seeds(0, Purpose.CHECK)


def trial_run(family: Family, player: WorldPlayer, first: int = 0, count: int = 4) -> Outcomes:
    trials = (
        Trial(family.stream.task(_SEEDS, index, _TASKS), _SEEDS) for index in range(first, first + count)
    )
    return play_all(player, trials, lambda done: None, fail_fast=True)


def check_family(family: Family, blueprint: Blueprint, simulator: Simulator) -> dict[str, Any]:
    player = WorldPlayer(first_world(blueprint, 0, None), simulator, "mean")
    conditions = check_conditions(family, simulator, list(trial_run(family, player).recordings))
    parts, started = list[Outcomes](), time.perf_counter()
    while len(parts) < _TASKS // 2 and (not parts or time.perf_counter() - started < _SECONDS):
        parts.append(trial_run(family, player, 2 * len(parts), 2))
    seconds, returns = time.perf_counter() - started, np.concatenate([part.returns for part in parts])
    return {
        "family": family.name,
        "observation_space": str(blueprint.observation_space),
        "action_space": str(blueprint.action_space),
        "horizon": family.horizon,
        "returns": returns.tolist(),
        "return_range": list(family.span) if family.span else None,
        "steps_per_second": sum(part.steps for part in parts) / seconds,
        "respects_seed": conditions.repeatable and not conditions.obstacle,
        "inert_parameters": list(conditions.inert),
        "untested_parameters": [name for name in family.stream.names if name not in conditions.tried],
        "iid": family.stream.not_iid is None,
        "warnings": _warnings(family, returns, conditions, max(part.cut_at.max() for part in parts)),
    }


def _warnings(family: Family, returns: np.ndarray, conditions: Conditions, cut_at: int) -> list[str]:
    warnings = conditions.warnings
    if cut_at:
        warnings.append(
            f"The environment's own time limit cut episodes after {cut_at} steps, before the horizon of "
            f"{family.horizon}. In a factory, give gymnasium.make max_episode_steps=-1."
        )
    if family.span is None:
        warnings.append("There is no family.return_range, so the mean return will not be certified.")
    elif outside := sum(family.span.clipped(returns)):
        warnings.append(f"{outside} of {len(returns)} returns lie outside the declared range {family.span}.")
    if family.stream.not_iid:
        warnings.append(f"{family.stream.not_iid} Only the lifetime certificate will be given.")
    return warnings
