"""Draw the learning curves that `benchmarks.adaptive` recorded."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.adaptive import CURVE_POINTS, STEPS
from benchmarks.tables import ROOT, read_table
from epic_rl.reports.figures import PALETTE, saved, style

LABELS = {
    "adaptive": "epic-adaptive",
    "multitask": "PPO with domain randomisation",
    "multitask-gru": "The same with a GRU",
    "no-inference": "Ours with no inference",
}
COLUMNS = 3


def learning_curves():
    rows, parts = read_table("adaptive_curves"), np.arange(1, CURVE_POINTS + 1)
    families = [name for name in STEPS if any(row["family"] == name for row in rows)]
    height, lines = math.ceil(len(families) / COLUMNS), {}
    figure = Figure(figsize=(3.2 * COLUMNS, 2.0 * height + 0.6), layout="constrained")
    for place, family in enumerate(families, 1):
        axes = figure.add_subplot(height, COLUMNS, place, title=family)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for (case, label), colour in zip(LABELS.items(), PALETTE, strict=False):
            seeds = [row for row in rows if (row["family"], row["case"]) == (family, case)]
            if seeds:
                returns = np.mean([[float(row[str(part)]) for part in parts] for row in seeds], axis=0)
                (lines[label],) = axes.plot(
                    (parts - 0.5) * STEPS[family] / CURVE_POINTS, returns, color=colour
                )
    figure.supylabel("Return on each new task", size="medium")
    figure.supxlabel("Environment steps", size="medium")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines))
    return figure


if __name__ == "__main__":
    with style():
        (ROOT / "docs" / "figures" / "adaptive.svg").write_bytes(saved(learning_curves(), "svg"))
