"""The page that compares a set of runs, with its figures beside it as files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from epic_rl.certificates.wording import CAUTION
from epic_rl.files.archive import damage_reported, write_atomically
from epic_rl.reports import groups
from epic_rl.reports.figures import PALETTE, binned, numbers, saved, style
from epic_rl.reports.gathering import Run
from epic_rl.reports.groups import interquartile_mean
from epic_rl.reports.page import rendered
from epic_rl.storage import logs
from epic_rl.training.measures import FORMULAS

_POINTS = 60
_DASHES = ("-", "--", ":", "-.")


def _curve(run: Run) -> tuple[np.ndarray, ...]:
    """Tasks seen, steps, and the return: after learning the task, for a method that does."""
    with damage_reported(run.folder / logs.TASKS):
        log = logs.read_log(run.folder / logs.TASKS)
        before, after = numbers(log["return"]), numbers(log["return_after"])
        seen, steps = numbers(log["task"]) + 1, numbers(log["env_steps"])
    return tuple(binned(each, _POINTS) for each in (seen, steps, np.where(np.isnan(after), before, after)))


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


def write_comparison(runs: list[Run], page: Path, figure_folder: Path) -> dict[str, Any]:
    found = groups.grouped(runs)
    summary = {
        "standings": list(groups.standings(found)),
        "overall": list(groups.overall(found)),
        "contests": list(groups.contests(found)),
        "warnings": list(groups.cautions(runs, found)),
    }
    order = list(dict.fromkeys(run.variant for run in runs))
    pictures = {family: learning_curves(family, variants, order) for family, variants in found.items()}
    figure_folder.mkdir(parents=True, exist_ok=True)
    for number, (family, kinds) in enumerate(pictures.items(), 1):
        stem = re.sub(r"[^A-Za-z0-9_.]+", "-", family).strip("-")[:100]
        for kind, content in kinds.items():
            write_atomically(figure_folder / f"{number}-{stem}.{kind}", content)
    content = rendered(
        "comparison.html", runs=runs, pictures=pictures, caution=CAUTION, formulas=FORMULAS, **summary
    )
    write_atomically(page, content)
    return {"report": str(page), "figures": str(figure_folder), "runs": len(runs)} | summary
