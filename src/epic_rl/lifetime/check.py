"""A quick trial of a family, to find its faults before a long run does."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from epic_rl.lifetime.birth import first_world
from epic_rl.policies.blueprint import Blueprint
from epic_rl.seeding import Purpose, Seeds
from epic_rl.simulators.episodes import Actors, Episodes, Simulator
from epic_rl.tasks.family import Family
from epic_rl.tasks.task import Task, Trial

_TASKS = 8
_PAIRS = 4  # of episodes for each parameter, before it is said to change nothing
_SECONDS = 3.0  # after which a slow environment gets no more tasks
_SEEDS = Seeds(0, Purpose.CHECK)


def check_family(family: Family, blueprint: Blueprint, simulator: Simulator) -> dict[str, Any]:
    world = first_world(blueprint, 0, None)

    def play(*tasks: Task) -> Episodes:
        """The untrained policy acts almost at random, and the same way for the same task index."""
        trials = [Trial(task, _SEEDS) for task in tasks]
        weights = np.tile(world.weights.mean, (len(tasks), 1))
        episodes = simulator.play(trials, Actors(blueprint, world.normaliser, weights))
        episodes.raise_first_fault(trials)
        return episodes

    tasks = [family.stream.task(_SEEDS, index, _TASKS) for index in range(_TASKS)]
    repeatable = _same(play(tasks[0], tasks[0]))
    parts, started = list[Episodes](), time.perf_counter()
    while len(parts) < _TASKS // 2 and (not parts or time.perf_counter() - started < _SECONDS):
        parts.append(play(*tasks[2 * len(parts) :][:2]))
    episodes, seconds = Episodes.join(parts), time.perf_counter() - started

    def changes_something(name: str) -> bool:
        ends = family.stream.examples(name)[0], family.stream.examples(name)[-1]
        pairs = (
            [replace(task, parameters=task.parameters | {name: end}) for end in ends]
            for task in tasks[:_PAIRS]
        )
        return not all(_same(play(*pair)) for pair in pairs)

    varying = [name for name in family.stream.names if len(family.stream.examples(name)) > 1]
    # Where episodes differ anyway, a difference says nothing about the parameter.
    tested = varying if repeatable else []
    inert = [name for name in tested if not changes_something(name)]
    return {
        "family": family.name,
        "observation_space": str(blueprint.observation_space),
        "action_space": str(blueprint.action_space),
        "horizon": family.horizon,
        "returns": episodes.returns.tolist(),
        "return_range": list(family.span) if family.span else None,
        "steps_per_second": float(episodes.lengths.sum() / seconds),
        "respects_seed": repeatable,
        "inert_parameters": inert,
        "untested_parameters": [name for name in family.stream.names if name not in tested],
        "iid": family.stream.not_iid is None,
        "warnings": _warnings(family, episodes.returns, repeatable, inert),
    }


def _same(pair: Episodes) -> bool:
    length = pair.lengths[0]
    records = (
        pair.inputs[:, : length + 1],
        pair.rewards[:, :length],
        pair.lengths,
        pair.costs,
        pair.masks,
    )
    return all(np.array_equal(record[0], record[1], equal_nan=True) for record in records)


def _warnings(family: Family, returns: np.ndarray, repeatable: bool, inert: list[str]) -> list[str]:
    warnings = [
        f"The parameter {name!r} changes nothing: episodes at two of its values were identical. "
        "The environment may read it only when it is built, or overwrite it in reset."
        for name in inert
    ]
    if not repeatable:
        warnings.append(
            "The environment ignores its seed: the same seed and actions gave different episodes, so runs "
            "will not repeat. Call super().reset(seed=seed), and draw only from self.np_random."
        )
    if family.span is None:
        warnings.append("There is no family.return_range, so the mean return will not be certified.")
    elif outside := sum(family.span.clipped(returns)):
        warnings.append(f"{outside} of {len(returns)} returns lie outside the declared range {family.span}.")
    if family.stream.not_iid:
        warnings.append(f"{family.stream.not_iid} Only the lifetime certificate will be given.")
    return warnings
