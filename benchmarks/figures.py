"""Draw the learning curves that `benchmarks.experiments` recorded, a picture for each experiment."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.experiments import EXPERIMENTS, MODEL_BASED, NATURAL_GRADIENT, PAPER_TASKS, WORLD_POLICIES
from benchmarks.lives import CURVE_POINTS
from benchmarks.tables import ROOT, read_table
from epic_rl.reports.figures import PALETTE, saved, style

COLUMNS = 3
_METHODS = (*WORLD_POLICIES, *NATURAL_GRADIENT, *MODEL_BASED, "epicg-sac")


def _look(case, cases):
    """A method looks the same in every picture."""
    place = (_METHODS if case in _METHODS else cases).index(case)
    return {"color": PALETTE[place % len(PALETTE)], "linestyle": "-" if place < len(PALETTE) else "--"}


def _draw(axes, name, family):
    """The mean over seeds, within a standard error. Returns the line of each case."""
    experiment, lines = EXPERIMENTS[name], {}
    rows = [row for row in read_table("paper") if (row["experiment"], row["family"]) == (name, family)]
    x = (np.arange(CURVE_POINTS) + 0.5) * (experiment.steps or PAPER_TASKS) / CURVE_POINTS
    for case in experiment.cases:
        curves = np.array([row["curve"].split() for row in rows if row["case"] == case], float)
        if len(curves):
            middle, look = curves.mean(axis=0), _look(case, experiment.cases)
            (lines[case],) = axes.plot(x, middle, **look)
            error = curves.std(axis=0) / math.sqrt(max(len(curves) - 1, 1))
            axes.fill_between(x, middle - error, middle + error, color=look["color"], alpha=0.15, linewidth=0)
    axes.set(title=family, xlabel="Environment steps" if experiment.steps else "Tasks")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return lines


def picture(panels):
    """Each panel is an experiment's name and a family."""
    width, lines = 2 if len(panels) == 4 else min(len(panels), COLUMNS), {}
    height = math.ceil(len(panels) / width)
    figure = Figure(figsize=(max(3.2 * width, 6.4), 2.4 * height + 0.8), layout="constrained")
    for place, panel in enumerate(panels, 1):
        lines |= _draw(figure.add_subplot(height, width, place), *panel)
    figure.supylabel("Return", size="medium")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=7 if width == COLUMNS else 4)
    return figure


if __name__ == "__main__":
    done = {(row["experiment"], row["family"]) for row in read_table("paper")}
    pictures = {name: [(name, family) for family in each.families] for name, each in EXPERIMENTS.items()}
    pictures["summary"] = [*pictures["robots"][::2], ("cartpole", "cartpole-goal-0.5")]
    for name, wanted in pictures.items():
        if panels := [panel for panel in wanted if panel in done]:
            with style():
                (ROOT / "docs" / "figures" / f"paper-{name}.svg").write_bytes(saved(picture(panels), "svg"))
