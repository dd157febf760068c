"""A whole calibration: every machine fitted, in parallel, and the model judged."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from epic_rl.calibration.adequacy import is_adequate, missing_effects
from epic_rl.calibration.fleet_logs import FleetLogs
from epic_rl.calibration.machine import Machine, MachineFit
from epic_rl.calibration.plan import noise_parameters, plan_for
from epic_rl.calibration.problem import Model
from epic_rl.calibration.replay import Replay
from epic_rl.calibration.segments import Rails, Segment, sound_rows, within_budget
from epic_rl.calibration.unknowns import Unknowns, is_random_force
from epic_rl.controllers.protocol import Heartbeat
from epic_rl.envs.effects import EffectSettings
from epic_rl.envs.family import Family
from epic_rl.errors import InputError
from epic_rl.processes.pool import Job, Pool
from epic_rl.progress import OnProgress, counter

_SAMPLED_ROWS = 200_000
_FIRST_MACHINES = 2  # they search for a start, and the others begin from theirs
_REFITTED_MACHINES = 4
_KNOWN_STARTS = 30
_OUTLYING_ERRORS = 2.5  # times the size of a usual machine's


class Calibration(NamedTuple):
    model: Model
    fits: dict[str, MachineFit]  # by the machine's name
    adequate: bool
    missing: list[dict[str, Any]]
    dropped_rows: int


def calibrated(
    family: Family,
    unknowns: Unknowns,
    logs: FleetLogs,
    tests: FleetLogs | None,
    workers: int,
    on_progress: OnProgress,
) -> Calibration:
    for key in tests.names.keys() - logs.names.keys() if tests else ():
        raise InputError(f"--test has the machine {tests and tests.names[key]!r}, which is not in --logs.")
    sample = within_budget([each for own in logs.segments.values() for each in own], _SAMPLED_ROWS)
    with closing(
        Pool(_replay_of(family), min(workers, len(logs.names)), family.settings.step_timeout)
    ) as pool:
        (model,) = pool.results(
            [partial(_model_for, unknowns, sample, logs.observation_names, _is_robot(family))]
        )
        dropped_rows = 0
        if model.plan.window_rows is None and not unknowns.per_episode:
            dropped_rows = sum(each.drop_after_gaps() for each in (logs, tests) if each)
        machines = [
            Machine(name, logs.segments[key], tests.segments.get(key, []) if tests else None)
            for key, name in logs.names.items()
        ]
        is_short = {machine.name: machine.is_short(model) for machine in machines}
        short = [machine for machine in machines if is_short[machine.name]]
        machines = [machine for machine in machines if not is_short[machine.name]]
        if not machines:
            raise InputError(f"The log of {short[0].name!r} is too short to fit. Log more steps.")
        fits = _with_outliers_refitted(machines, _fitted(machines, model, pool, on_progress), model, pool)
        adequate = is_adequate([fit.symptoms for fit in fits], model.plan.is_disturbed)
        missing = [] if adequate else _missing(machines, fits, model, pool, on_progress)
        jobs = [_job(machine.calibrated_like, model, _some(fits)) for machine in short]
        by_name = {
            machine.name: fit
            for machine, fit in zip([*machines, *short], [*fits, *pool.results(jobs)], strict=True)
        }
    in_order = {name: by_name[name] for name in logs.names.values()}
    return Calibration(model, in_order, adequate, missing, dropped_rows)


def _replay_of(family: Family) -> Replay:
    """It can be given any effect, and not only those that the family has."""
    observation_space, action_space = family.any_spaces()
    routes: dict[str, tuple[str, ...]] = {
        f"effects.{name}": ("effects", name) for name in EffectSettings.model_fields
    }
    for entry in range(spaces.flatdim(observation_space)):
        routes[f"effects.observation_offset.{entry}"] = ("effects", "observation_offset", str(entry))
    env_factory = replace(family.env_factory, routes=routes | dict(family.env_factory.routes))
    return Replay(env_factory, observation_space, action_space)


def _is_robot(family: Family) -> bool:
    return bool(family.robot or family.settings.physics)


def _model_for(
    unknowns: Unknowns,
    sample: Sequence[Segment],
    names: Sequence[str],
    is_robot: bool,
    replay: Replay,
    heartbeat: Heartbeat,
) -> Model:
    watched = replace(replay, heartbeat=heartbeat)
    guess = unknowns.guess
    plan = plan_for(watched, guess, sample, names, is_robot)
    if not is_robot:
        unknowns = unknowns.left_to_chance(noise_parameters(watched, unknowns, sample, plan))
    unknowns = unknowns.with_default_action(replay.action_space)
    if unknowns.per_episode:
        plan = plan._replace(window_rows=None)
    if any(is_random_force(name) and np.any(value) for name, value in guess.items()):
        plan = plan._replace(is_disturbed=True)
    rails = Rails.of(sound_rows(sample))
    return Model(replay, unknowns, plan, rails, has_contacts=is_robot)


def _job(method: Any, *arguments: Any) -> Job:
    return lambda resident, heartbeat: method(*arguments, heartbeat)


def _fitted(
    machines: Sequence[Machine], model: Model, pool: Pool, on_progress: OnProgress
) -> list[MachineFit]:
    report = counter(on_progress, "Fitting machines", len(machines))
    report(0)
    fits: list[MachineFit] = []
    for group in (machines[:_FIRST_MACHINES], machines[_FIRST_MACHINES:]):
        known = [fit.coordinates for fit in fits]
        with closing(pool.results([_job(machine.calibrated, model, known) for machine in group])) as results:
            for fit in results:
                fits.append(fit)
                report(len(fits))
    return fits


def _some(fits: Sequence[MachineFit]) -> Sequence[MachineFit]:
    return fits[:: math.ceil(len(fits) / _KNOWN_STARTS)]


def _with_outliers_refitted(
    machines: Sequence[Machine], fits: Sequence[MachineFit], model: Model, pool: Pool
) -> list[MachineFit]:
    """Errors far above the fleet's may be a local minimum, which another start avoids."""
    most_usual = np.median([fit.misfit for fit in fits]) + math.log(_OUTLYING_ERRORS)
    known = [fit.coordinates for fit in _some([fit for fit in fits if fit.misfit <= most_usual])]
    outliers = [index for index, fit in enumerate(fits) if fit.misfit > most_usual]
    jobs = [_job(machines[index].calibrated, model, known) for index in outliers]
    better = list(fits)
    for index, refit in zip(outliers, pool.results(jobs), strict=True):
        better[index] = min(fits[index], refit, key=lambda fit: fit.misfit)
    return better


def _missing(
    machines: Sequence[Machine], fits: Sequence[MachineFit], model: Model, pool: Pool, on_progress: OnProgress
) -> list[dict[str, Any]]:
    """The machines that show the flaw most are fitted again with each effect."""

    def severity(index: int) -> float:
        return sum(float(scores @ scores) for scores in fits[index].symptoms.scores.values())

    worst = sorted(range(len(fits)), key=severity, reverse=True)[:_REFITTED_MACHINES]
    report = counter(on_progress, "Trying missing effects", len(worst))
    report(0)
    remedies = []
    with closing(
        pool.results([_job(machines[index].remedies, model, fits[index]) for index in worst])
    ) as results:
        for each in results:
            remedies.append(each)
            report(len(remedies))
    return missing_effects(remedies)
