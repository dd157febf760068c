"""The page of a calibration: measured against predicted, and each machine's parameters."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from epic_rl.calibration.fitting import Calibration
from epic_rl.calibration.wording import judgement
from epic_rl.reports.figures import PALETTE, drawing
from epic_rl.reports.page import MOST_PARAMETERS, rendered

_SHOWN_OBSERVATIONS = 6
_SHOWN_MACHINES = 60
_SHOWN_ROBOT_ROWS = 150
_BLUE, _ORANGE = PALETTE[:2]


def calibration_page(name: str, result: Mapping[str, Any], calibration: Calibration, family: str) -> bytes:
    scored = {machine: fit for machine, fit in calibration.fits.items() if fit.after.rows}
    ranked = sorted(
        scored, key=lambda machine: scored[machine].after.squares.sum() / scored[machine].after.rows
    )
    shown = {"a typical machine": ranked[len(ranked) // 2], "the worst machine": ranked[-1]} if ranked else {}
    rows = _SHOWN_ROBOT_ROWS if calibration.model.has_contacts else None
    observations = list(result["error_by_observation"])[:_SHOWN_OBSERVATIONS]
    traces = {
        f"{machine}, {role}" if len(scored) > 1 else machine: {
            observation: _trace(
                observation, *(each[:rows, entry] for each in (fit.shown, fit.before.shown, fit.after.shown))
            )
            for entry, observation in enumerate(observations)
        }
        for role, machine in shown.items()
        if (fit := scored[machine])
    }
    machines = dict(list(result["machines"].items())[:_SHOWN_MACHINES])
    numbers = calibration.model.unknowns.numbers[:MOST_PARAMETERS]
    estimates = {
        number.name: _estimates(
            number.name,
            [own[number.name] for own in machines.values()],
            guessed=[number.value(number.guess + side * 3**0.5 * number.guess_std) for side in (-1, 1)],
        )
        for number in numbers
    }
    values = {"traces": traces, "estimates": estimates, "machines": machines, "family": family}
    return rendered("calibration.html", name=name, result=result, judgement=judgement(result), **values)


def _trace(name: str, measured: np.ndarray, before: np.ndarray, after: np.ndarray) -> bytes:
    svg = io.BytesIO()
    with drawing(svg, "Steps that were not fitted", name[:60], (8, 2.6)) as axes:
        axes.plot(measured, ".", color="black", markersize=3, label="Measured")
        axes.plot(before, color=_ORANGE, linestyle="--", linewidth=1, label="Predicted before")
        axes.plot(after, color=_BLUE, linewidth=1.2, label="Predicted after")
        axes.figure.legend(loc="outside upper center", ncols=3)
    return svg.getvalue()


def _estimates(name: str, machines: Sequence[Mapping[str, float]], guessed: Sequence[float]) -> bytes:
    svg = io.BytesIO()
    estimate, lower, upper = (
        np.array([each[end] for each in machines]) for end in ("estimate", "lower", "upper")
    )
    with drawing(svg, name, "Machine", (3.2, 2.6)) as axes:
        axes.axvspan(guessed[0], guessed[1], color=_ORANGE, alpha=0.15, linewidth=0)
        axes.plot(estimate, np.arange(len(machines)), "o", color=_BLUE, markersize=3)
        low, high = axes.get_xlim()
        axes.hlines(np.arange(len(machines)), lower, upper, color=_BLUE, linewidth=1)
        axes.set(xlim=(low, high), yticks=[])
    return svg.getvalue()
