"""A calibration as its result, and as the settings of the fleet's family."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from epic_rl.calibration.fitting import Calibration
from epic_rl.calibration.fleet import fleet_noise, fleet_parameters
from epic_rl.calibration.fleet_logs import FleetLogs
from epic_rl.calibration.machine import MachineFit, Score, covariance_of
from epic_rl.calibration.unknowns import DEFAULT_ACTION, field_of
from epic_rl.envs.effects import real_entries
from epic_rl.envs.family import Family
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.parameters import written_parameters

_UPPER_END = 0.975
_LISTED_GAPS = 100


def result_of(calibration: Calibration, logs: FleetLogs, tests: FleetLogs | None) -> dict[str, Any]:
    model = calibration.model
    fits = calibration.fits
    errors = {when: [getattr(fit, when) for fit in fits.values()] for when in ("before", "after")}
    by_entry = {when: _root_mean_squares(scores) for when, scores in errors.items()}
    gaps = [*logs.gaps, *(tests.gaps if tests else ())]
    return {
        "machines": {name: _estimates(calibration, fit) for name, fit in fits.items()},
        "error": {when: float(np.sqrt(np.mean(each**2))) for when, each in by_entry.items()},
        "error_by_observation": {
            name: {when: float(each[entry]) for when, each in by_entry.items()}
            for entry, name in enumerate(logs.observation_names)
        },
        "predicted_steps": model.plan.window_rows and model.plan.window_rows - 1,
        "unidentified": _unidentified(calibration),
        "not_fitted": list(model.unknowns.by_chance),
        "adequate": calibration.adequate,
        "missing": calibration.missing,
        "noise": dict(zip(logs.observation_names, _noise(calibration), strict=True)),
        "rows": logs.rows,
        "fitted_rows": sum(fit.rows for fit in fits.values()),
        "scored_rows": sum(score.rows for score in errors["after"]),
        "gap_count": len(gaps),
        "gaps": gaps[:_LISTED_GAPS],
        "warnings": _warnings(calibration, logs, gaps),
    }


def _root_mean_squares(scores: list[Score]) -> np.ndarray:
    rows = max(sum(score.rows for score in scores), 1)
    return np.asarray(np.sqrt(np.sum([score.squares for score in scores], axis=0) / rows))


def _noise(calibration: Calibration) -> list[float]:
    model = calibration.model
    noise = fleet_noise(list(calibration.fits.values()), model.plan.spread)
    return list(np.where(real_entries(model.replay.observation_space), noise, 0.0).tolist())


def _interval(estimate: Any, lower: Any, upper: Any) -> dict[str, Any]:
    return {"estimate": estimate, "lower": lower, "upper": upper}


def _estimates(calibration: Calibration, fit: MachineFit) -> dict[str, dict[str, Any]]:
    """With 95% intervals. A choice has none of its own."""
    unknowns = calibration.model.unknowns
    errors = stdtrit(fit.freedom, _UPPER_END)
    reaches = errors * np.sqrt(np.diag(covariance_of(calibration.model, fit)))
    estimates = {
        number.name: _interval(*(number.value(centre + side * reach) for side in (0, -1, 1)))
        for number, centre, reach in zip(unknowns.numbers, fit.coordinates, reaches, strict=True)
    }
    estimates |= {
        name: _interval(value, value, value) for name, value in fit.choices.items() if name != DEFAULT_ACTION
    }
    for name in unknowns.noises:
        entry = name.rpartition(".")[2]
        noise = float(fit.noise[int(entry)] if entry.isdecimal() else np.sqrt(np.mean(fit.noise**2)))
        factor = math.exp(errors * math.sqrt(0.75 / fit.rows))  # it is estimated from differences
        estimates[name] = _interval(noise, noise / factor, noise * factor)
    return dict(sorted(estimates.items()))


def _unidentified(calibration: Calibration) -> list[str]:
    """Those of which a typical machine's log says no more than the guess did."""
    numbers = calibration.model.unknowns.numbers
    stds = [np.sqrt(np.diag(covariance_of(calibration.model, fit))) for fit in calibration.fits.values()]
    is_vague = np.median(stds, axis=0) > field_of(numbers, "useful_std")
    return [number.name for number, flag in zip(numbers, is_vague, strict=True) if flag]


def _warnings(calibration: Calibration, logs: FleetLogs, gaps: list[dict[str, Any]]) -> list[str]:
    warnings = []
    if gaps:
        warnings.append(
            f"Steps are missing in {len(gaps):,} places, the first before row {gaps[0]['row']} of "
            f"{gaps[0]['file']}. No prediction crosses such a gap."
        )
    if calibration.dropped_rows:
        warnings.append(
            f"{calibration.dropped_rows:,} rows after gaps were left out, since the hidden state is "
            "unknown there. To use them, make that state a parameter, and list it in logs.per_episode."
        )
    if logs.clipped_rows:
        warnings.append(
            f"The actions of {logs.clipped_rows:,} rows lay outside the action space, and were clipped."
        )
    if len(calibration.fits) == 1:
        warnings.append(
            "The logs are of one machine, so the family describes that machine, and not its fleet."
        )
    return warnings


def fleet_family(family: Family, calibration: Calibration) -> FamilySettings:
    unknowns = calibration.model.unknowns
    fitted, correlation = fleet_parameters(unknowns, list(calibration.fits.values()))
    stated = {each.name: each.value for each in written_parameters(family.settings, family.signature)}
    kept = {
        name: stated[name] if name in stated else _column(family, name)
        for name in family.stream.names
        if name not in fitted and not name.startswith("effects.observation_noise")
    }
    settings = replace(family, env_factory=calibration.model.replay.env_factory).with_written(kept | fitted)
    effects: Mapping[str, Any] = settings.effects
    if any(noise := _noise(calibration)):
        effects = {**effects, "observation_noise": noise}
    return settings.model_copy(update={"effects": effects, "correlation": correlation})


def _column(family: Family, name: str) -> Any:
    """A table's column that was not fitted."""
    values = family.stream.values(name)
    return family.as_written(name, values[0]) if len(set(values)) == 1 else {"choice": values}
