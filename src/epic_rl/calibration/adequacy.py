"""Whether a fit's errors are only noise, and if not, which missing effect would explain them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from epic_rl.calibration.errors import whitening_of
from epic_rl.calibration.fit import Fit, fitted_with_choices
from epic_rl.calibration.problem import Problem
from epic_rl.calibration.unknowns import LAG, Choice, Number, Unknowns
from epic_rl.envs.effects import is_real

_FALSE_ALARM = 0.01  # for each test
_LEAST_SHARE = 0.01  # of the errors' variance: a long log shows the slightest flaw, and no model is perfect
_LEAST_AUTOCORRELATION = 0.15
_NEGLIGIBLE_ERROR = 1e-3  # in spreads
_TRIED_LAG = 0.2
_LEAST_GAIN = 0.03  # by which an effect must shrink the errors to be named
_DELAYS = 4
_MOST_OFFSETS = 8
_OFFSET = "effects.observation_offset"


class Symptoms(NamedTuple):
    """Of one machine's errors."""

    rows: int
    autocorrelation: float
    # For each effect that the family lacks: the errors' projection on what it would change, in standard
    # errors. An offset has one for each entry.
    scores: dict[str, np.ndarray]
    squares: float  # the sum of the squared errors, in the scores' units
    is_negligible: bool


def _absent(unknowns: Unknowns, name: str) -> bool:
    numbers = [number.name for number in (*unknowns.numbers, *unknowns.per_episode)]
    return not any(each.startswith(name) for each in (*numbers, *unknowns.guessed_choices))


def _trials(problem: Problem) -> dict[str, list[dict[str, Any]]]:
    """A small change of each effect that is not fitted."""
    model = problem.model
    unknowns = model.unknowns
    stated = unknowns.others
    trials: dict[str, list[dict[str, Any]]] = {}
    if (
        is_real(model.replay.action_space)
        and model.replay.action_space.is_bounded()
        and _absent(unknowns, LAG)
    ):
        trials[LAG] = [{LAG: min(stated.get(LAG, 0.0) + _TRIED_LAG, 0.99)}]
    if _absent(unknowns, "effects.observation_delay") and _absent(unknowns, "effects.action_delay"):
        trials["effects.observation_delay"] = [
            {"effects.observation_delay": stated.get("effects.observation_delay", 0) + 1}
        ]
    states = np.flatnonzero(model.plan.is_state)
    is_stated = any(name.startswith(_OFFSET) for name in stated)
    if _absent(unknowns, _OFFSET) and not is_stated and len(states) <= _MOST_OFFSETS:
        trials[_OFFSET] = [{f"{_OFFSET}.{entry}": 0.05 * model.plan.spread[entry]} for entry in states]
    return trials


def symptoms_of(problem: Problem, fit: Fit) -> Symptoms:
    """A score test for each effect, with whatever the fitted parameters could mimic taken out of it."""
    whitening = whitening_of(fit.noise)
    lasting = max(fit.autocorrelation, 0.0) if problem.model.plan.is_disturbed else 0.0
    root_weights = np.sqrt(fit.weights) * fit.shows_noise.repeat(fit.errors.shape[1])

    def prepared(values: np.ndarray) -> np.ndarray:
        """Outliers count for less, and what a disturbance carries from row to row is removed."""
        rows = (root_weights * values.ravel()).reshape(fit.errors.shape)
        return np.asarray(rows[1:] - lasting * rows[:-1]).ravel()

    def white_errors(changes: Mapping[str, Any]) -> np.ndarray:
        return problem.white_errors(fit.point, fit.starts, whitening, changes)

    unchanged = white_errors({})
    mimicked = (
        np.array([prepared(column) for column in fit.jacobian.T]).reshape(-1, prepared(unchanged).size).T
    )
    errors = prepared(unchanged)
    scores = {}
    for name, changes in _trials(problem).items():
        directions = np.array([prepared(white_errors(each) - unchanged) for each in changes]).T
        size = np.linalg.norm(directions)
        directions -= mimicked @ np.linalg.lstsq(mimicked, directions)[0]
        axes, lengths, _ = np.linalg.svd(directions, full_matrices=False)
        axes = axes[:, lengths > 1e-2 * size]
        # Each axis is scaled by the errors where it lies, since some entries have no noise at all.
        variances = np.tile(
            np.mean(errors.reshape(-1, fit.errors.shape[1]) ** 2, axis=0), len(fit.errors) - 1
        )
        scores[name] = axes.T @ errors / np.sqrt(np.maximum(variances @ axes**2, 1e-12))
    return Symptoms(
        rows=max(fit.rows, 1),
        autocorrelation=fit.autocorrelation,
        scores=scores,
        squares=float(errors.size),
        is_negligible=bool(np.diag(fit.noise).max() < _NEGLIGIBLE_ERROR**2),
    )


def is_adequate(machines: Sequence[Symptoms], is_disturbed: bool) -> bool:
    """Random forces in the simulator make errors last, so there that is no symptom."""
    machines = [each for each in machines if not each.is_negligible]
    if not machines:
        return True
    rows = sum(each.rows for each in machines)
    lasting = sum(each.rows * each.autocorrelation for each in machines) / rows
    if (
        not is_disturbed
        and lasting > _LEAST_AUTOCORRELATION
        and ndtr(-lasting * np.sqrt(rows)) < _FALSE_ALARM
    ):
        return False
    for name in machines[0].scores:
        scores = np.concatenate([each.scores[name] for each in machines])
        explained = float(scores @ scores)
        share = (explained - len(scores)) / sum(each.squares for each in machines)
        if len(scores) and chdtrc(len(scores), explained) < _FALSE_ALARM and share > _LEAST_SHARE:
            return False
    return True


class Remedy(NamedTuple):
    """An effect that was added to one machine's model, which was then fitted again."""

    gain: float  # the share by which the errors shrank
    values: dict[str, float]


def remedies_for(problem: Problem, fit: Fit) -> dict[str, Remedy]:
    """By kind: "lag", "delay" or "offset"."""
    unknowns = problem.model.unknowns
    trials = _trials(problem)
    additions: dict[str, list[tuple[list[Number], list[Choice]]]] = {}
    if LAG in trials:
        additions["lag"] = [([Number.of(LAG, [0.05, 0.45], least=0.0)], [])]
    if "effects.observation_delay" in trials:
        # The two differ only in an episode's first steps, which a long run hardly has.
        names = ["effects.action_delay"] if LAG in trials else []
        if not (names and problem.model.has_contacts):
            names.append("effects.observation_delay")
        additions["delay"] = [([], [Choice(name, list(range(1, _DELAYS + 1)), guess=1)]) for name in names]
    if _OFFSET in trials:
        offsets = [
            Number(name, False, 0.0, size) for trial in trials[_OFFSET] for name, size in trial.items()
        ]
        additions["offset"] = [(offsets, [])]

    def refitted(numbers: list[Number], choices: list[Choice]) -> Fit:
        others = {**unknowns.others, **fit.point.choices}
        wider = replace(unknowns, numbers=[*unknowns.numbers, *numbers], choices=choices, others=others)
        wider = wider.with_default_action(problem.model.replay.action_space)
        coordinates = np.append(fit.point.coordinates, [number.guess for number in numbers])
        start = fit.point._replace(coordinates=coordinates, choices=wider.guessed_choices)
        return fitted_with_choices(problem.with_unknowns(wider), start)

    control = refitted([], [])  # further rounds alone may gain something

    def remedy(numbers: list[Number], choices: list[Choice]) -> Remedy:
        refit = refitted(numbers, choices)
        added = refit.point.coordinates[len(unknowns.numbers) :].tolist()
        values = dict(zip((number.name for number in numbers), added, strict=True))
        values |= {choice.name: refit.point.choices[choice.name] for choice in choices}
        return Remedy(1 - float(np.exp(refit.misfit - control.misfit)), values)

    return {
        kind: max((remedy(*each) for each in variants), key=lambda each: each.gain)
        for kind, variants in additions.items()
    }


def missing_effects(machines: Sequence[Mapping[str, Remedy]]) -> list[dict[str, Any]]:
    """Those that shrink the errors, the best first, each with the settings that would fit it."""
    missing: list[dict[str, Any]] = []
    for kind in machines[0]:
        remedies = [machine[kind] for machine in machines]
        gain = float(np.mean([remedy.gain for remedy in remedies]))
        if gain > _LEAST_GAIN:
            best = max(remedies, key=lambda remedy: remedy.gain)
            values = {
                name: [each.values[name] for each in remedies if name in each.values] for name in best.values
            }
            spans = {name: _spanning(name, found) for name, found in values.items()}
            if kind == "offset":
                spans = {_OFFSET: {name.rpartition(".")[2]: span for name, span in spans.items()}}
            settings = {f"family.{name}": span for name, span in spans.items()}
            missing.append({"effect": kind, "error_removed": gain, "settings": settings})
    return sorted(missing, key=lambda each: -each["error_removed"])


def _spanning(name: str, values: Sequence[float]) -> dict[str, Any]:
    """A first guess that holds these values."""
    if name == LAG:
        return {"uniform": [0.0, round(min(max(values) + 0.2, 0.95), 2)]}
    if name.startswith(_OFFSET):
        reach = float(f"{2 * max(map(abs, values)):.2g}")
        return {"uniform": [-reach, reach]}
    return {"choice": list(range(int(max(values)) + 1))}
