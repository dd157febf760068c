"""Several methods' learning curves on one family."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from epic_rl.reports.estimates import interquartile_mean
from epic_rl.reports.figures import PALETTE, binned, numbers, saved, style
from epic_rl.reports.gathering import Run
from epic_rl.runs import logs
from epic_rl.runs.archive import damage_reported

_POINTS = 60
_DASHES = ("-", "--", ":", "-.")


def _curve(run: Run) -> tuple[np.ndarray, ...]:
    """Tasks seen, steps, and the return: after learning the task, for a method that does."""
    with damage_reported(run.folder / logs.TASKS):
        log = logs.read_log(run.folder / logs.TASKS)
        before, after = numbers(log["return"]), numbers(log["return_after"])
        columns = (
            numbers(log["task"]) + 1,
            numbers(log["env_steps"]),
            np.where(np.isnan(after), before, after),
        )
    return tuple(binned(column, _POINTS) for column in columns)


def learning_curves(family: str, variants: Mapping[str, list[Run]], order: Sequence[str]) -> dict[str, bytes]:
    """As SVG and PDF. `order` fixes each variant's colour, so that it is the same in every figure."""
    with style():
        figure = Figure(figsize=(9, 3.6 + 0.08 * len(variants)), layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for variant, runs in variants.items():
            place, curves = order.index(variant), [_curve(run) for run in runs]
            colour, dashes = PALETTE[place % len(PALETTE)], _DASHES[place // len(PALETTE) % len(_DASHES)]
            for column, axes in enumerate(panels):
                # Only where every seed has data, so that a curve never jumps as one drops out.
                grid = min((curve[column] for curve in curves), key=lambda x: x[-1])
                returns = np.column_stack([np.interp(grid, curve[column], curve[-1]) for curve in curves])
                middle, low, high = interquartile_mean([returns], resamples=400)
                axes.plot(grid, middle, color=colour, linestyle=dashes, marker="o" if len(grid) < 3 else "")
                if low is not None:
                    axes.fill_between(grid, low, high, color=colour, alpha=0.15, linewidth=0)
        panels[0].set(xlabel="Tasks seen", ylabel="Return")
        panels[1].set(xlabel="Environment steps")
        panels[1].xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.suptitle(family[:100])
        labels = [variant[:60] for variant in variants]
        figure.legend(
            panels[0].lines, labels, loc="outside lower center", ncols=2 if max(map(len, labels)) > 30 else 3
        )
        return {kind: saved(figure, kind) for kind in ("svg", "pdf")}
