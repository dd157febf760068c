"""The page that compares a set of runs, with its figures beside it as files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from epic_rl.certificates.wording import CAUTION
from epic_rl.files.archive import damage_reported
from epic_rl.files.outputs import require_replaceable, write_output
from epic_rl.reports import figures, groups
from epic_rl.reports.figures import PALETTE, binned, numbers, style
from epic_rl.reports.gathering import Run
from epic_rl.reports.groups import interquartile_mean
from epic_rl.reports.page import rendered
from epic_rl.storage import logs
from epic_rl.training.measures import FORMULAS

_POINTS = 60
_DASHES = ("-", "--", ":", "-.")


class _Curve(NamedTuple):
    tasks: np.ndarray
    steps: np.ndarray
    returns: np.ndarray  # after learning the task, for a method that does


def _curve(run: Run) -> _Curve:
    with damage_reported(run.folder / logs.TASKS):
        log = logs.read_log(run.folder / logs.TASKS)
        before = numbers(log["return"])
        after = numbers(log["return_after"])
        return _Curve(
            tasks=binned(numbers(log["task"]) + 1, _POINTS),
            steps=binned(numbers(log["env_steps"]), _POINTS),
            returns=binned(np.where(np.isnan(after), before, after), _POINTS),
        )


def _plot_seeds(axes: Axes, seeds: Sequence[tuple[np.ndarray, np.ndarray]], place: int) -> None:
    """Each seed is its x and its returns. `place` chooses the colour and the dashes."""
    colour = PALETTE[place % len(PALETTE)]
    dashes = _DASHES[place // len(PALETTE) % len(_DASHES)]
    # Only where every seed has data, so that a curve never jumps as one drops out.
    grid = min((x for x, _ in seeds), key=lambda x: x[-1])
    returns = np.column_stack([np.interp(grid, x, y) for x, y in seeds])
    middle, low, high = interquartile_mean([returns], resamples=400)
    axes.plot(grid, middle, color=colour, linestyle=dashes, marker="o" if len(grid) < 3 else "")
    if low is not None:
        axes.fill_between(grid, low, high, color=colour, alpha=0.15, linewidth=0)


def learning_curves(family: str, variants: Mapping[str, list[Run]], order: Sequence[str]) -> dict[str, bytes]:
    """As SVG and PDF. `order` fixes each variant's colour, so that it is the same in every figure."""
    with style():
        figure = Figure(figsize=(9, 3.6 + 0.08 * len(variants)), layout="constrained")
        by_tasks, by_steps = figure.subplots(1, 2, sharey=True)
        for variant, runs in variants.items():
            curves = [_curve(run) for run in runs]
            _plot_seeds(by_tasks, [(curve.tasks, curve.returns) for curve in curves], order.index(variant))
            _plot_seeds(by_steps, [(curve.steps, curve.returns) for curve in curves], order.index(variant))
        by_tasks.set(xlabel="Tasks seen", ylabel="Return")
        by_steps.set(xlabel="Environment steps")
        by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.suptitle(family[:100])
        labels = [variant[:60] for variant in variants]
        columns = 2 if max(map(len, labels)) > 30 else 3
        figure.legend(by_tasks.lines, labels, loc="outside lower center", ncols=columns)
        return {kind: figures.saved(figure, kind) for kind in ("svg", "pdf")}


def write_comparison(runs: list[Run], page: Path, figure_folder: Path) -> dict[str, Any]:
    by_family = groups.grouped(runs)
    summary = {
        "standings": list(groups.standings(by_family)),
        "overall": list(groups.overall(by_family)),
        "contests": list(groups.contests(by_family)),
        "warnings": list(groups.cautions(runs, by_family)),
    }
    order = list(dict.fromkeys(run.variant for run in runs))
    pictures = {family: learning_curves(family, variants, order) for family, variants in by_family.items()}

    files = {}
    for number, (family, kinds) in enumerate(pictures.items(), 1):
        stem = re.sub(r"[^A-Za-z0-9_.]+", "-", family).strip("-")[:100]
        for kind, content in kinds.items():
            files[figure_folder / f"{number}-{stem}.{kind}"] = content
    files[page] = rendered(
        "comparison.html", runs=runs, pictures=pictures, caution=CAUTION, formulas=FORMULAS, **summary
    )
    for path in files:
        require_replaceable(path)
    for path, content in files.items():
        write_output(path, content)
    return {"report": str(page), "figures": str(figure_folder), "runs": len(runs)} | summary
