"""The figures of a life in phases: every phase at the end of each, and each one's curve."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from epic_rl.reports.figures import PALETTE, drawing

_MOST_LABELLED = 20
_LABEL_LENGTH = 24


def phase_figures(measures: Mapping[str, Any]) -> dict[str, bytes]:
    figures = {"The return on each phase at the end of each": _matrix(measures, "returns", "Return")}
    if any(value is not None for row in measures["successes"] for value in row):
        figures["The success on each phase at the end of each"] = _matrix(measures, "successes", "Success")
    return figures | {"Each phase's return over the life": _curves(measures)}


def _labels(names: Sequence[str]) -> tuple[Sequence[int], list[str]]:
    places = range(0, len(names), -(-len(names) // _MOST_LABELLED))
    return places, [names[place][:_LABEL_LENGTH] for place in places]


def _matrix(measures: Mapping[str, Any], key: str, title: str) -> bytes:
    """Each column is coloured by its own range, since phases may differ in their size of reward."""
    values = np.array(measures[key], float)
    known = np.nan_to_num(values)
    shades = values if key == "successes" else (values - known.min(axis=0)) / (np.ptp(known, axis=0) + 1e-12)
    svg = io.BytesIO()
    with drawing(
        svg, f"{title} on the phase", "At the end of", (8, 1.6 + 0.35 * min(len(values), 20))
    ) as axes:
        axes.imshow(shades, cmap="Blues", vmin=0, vmax=1.6, aspect="auto")
        axes.set_xticks(*_labels(measures["phases"]), rotation=30, ha="right")
        axes.set_yticks(*_labels(measures["visits"]))
        if max(values.shape) <= _MOST_LABELLED:
            for row, column in np.argwhere(~np.isnan(values)).tolist():
                axes.text(column, row, f"{values[row, column]:.3g}", ha="center", va="center", fontsize=8)
    return svg.getvalue()


def _curves(measures: Mapping[str, Any]) -> bytes:
    """A phase's own training is drawn in full, and its scores at the other phases' ends as dots."""
    returns = np.array(measures["returns"], float)
    svg = io.BytesIO()
    with drawing(
        svg, "Solid: in training. Dotted: a fresh learner. Dots: scored", "Return", (8, 3.8)
    ) as axes:
        for phase, name in enumerate(measures["phases"]):
            label = name[:_LABEL_LENGTH] if phase < _MOST_LABELLED else None
            colour = PALETTE[phase % len(PALETTE)]
            axes.plot(np.arange(len(returns)) + 1, returns[:, phase], "o", color=colour, label=label)
        for number, name in enumerate(measures["visits"]):
            colour = PALETTE[measures["phases"].index(name) % len(PALETTE)]
            for key, line in (("curves", "-"), ("reference_curves", ":")):
                curve = np.array(measures[key][number], float)
                stretches = np.flatnonzero(~np.isnan(curve))
                axes.plot(number + stretches / len(curve), curve[stretches], line, color=colour)
        places, labels = _labels(measures["visits"])
        axes.set_xticks(np.add(places, 0.5), labels)
        axes.figure.legend(loc="outside right center")
    return svg.getvalue()
