"""A run's figures as SVG. Long runs are averaged into bins, so the page stays small."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

Log = Mapping[str, Sequence[str]]

# Okabe and Ito's, for colour-blind readers, less the yellow that is faint on white.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
(_BLUE, _ORANGE, _GREEN), _GREY = PALETTE[:3], "#777777"
_MOST_POINTS = 400
_MOST_DOTS = 1000
_MOST_CATEGORIES = 12
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.titlesize": "medium",
    "font.size": 10,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "epic-rl",
    "text.parse_math": False,
}
_NO_METADATA = {"svg": ("Date", "Creator", "Type", "Format"), "pdf": ("CreationDate", "Creator", "Producer")}


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]


def saved(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, metadata=dict.fromkeys(_NO_METADATA[kind]))
    return file.getvalue()


@contextmanager
def _drawing(svg: io.BytesIO, x_label: str, y_label: str, size: tuple[float, float]) -> Iterator[Axes]:
    with style():
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.add_subplot(xlabel=x_label[:60], ylabel=y_label)
        yield axes
        svg.write(saved(figure, "svg"))


def numbers(cells: Sequence[str]) -> np.ndarray:
    return np.array([cell or "nan" for cell in cells], float)


def binned(values: np.ndarray, bins: int = _MOST_POINTS) -> np.ndarray:
    return np.array([part.mean() for part in np.array_split(values, min(bins, len(values)))])


def _marker(points: Any) -> str:
    return "o" if len(points) < 30 else ""


def learning_curve(tasks: Log, blocks: Log, heldout_lower: float | None) -> bytes:
    svg, seen = io.BytesIO(), binned(numbers(blocks["tasks"]))
    with _drawing(svg, "Tasks seen", "Return", (8, 3.6)) as axes:
        returns = binned(numbers(blocks["return"]))
        axes.plot(
            seen, returns, color=_BLUE, marker=_marker(seen), label="Return before learning from the task"
        )
        if any(tasks["return_after"]):
            after, index = binned(numbers(tasks["return_after"])), binned(numbers(tasks["task"]) + 1)
            axes.plot(index, after, color=_GREY, marker=_marker(index), label="Return after learning from it")
        if any(blocks["lifetime_lower"]):
            lower = binned(numbers(blocks["lifetime_lower"]))
            axes.plot(seen, lower, color=_GREEN, linestyle=":", label="Lifetime certificate")
        if heldout_lower is not None:
            axes.axhline(heldout_lower, color=_ORANGE, linestyle="--", label="Held-out certificate")
        axes.figure.legend(loc="outside lower center", ncols=2)
    return svg.getvalue()


def practice_curve(visits: Log) -> bytes:
    svg, steps = io.BytesIO(), binned(numbers(visits["env_steps"]))
    with _drawing(svg, "Environment steps", "Return", (8, 3)) as axes:
        axes.plot(steps, binned(numbers(visits["return"])), color=_BLUE, marker=_marker(steps))
    return svg.getvalue()


def diagnostics(updates: Log) -> bytes | None:
    """A panel for each of the learner's metrics."""
    series = {name: numbers(cells) for name, cells in updates.items() if np.isfinite(numbers(cells)).any()}
    names = [name for name in series if name not in ("tasks", "env_steps")]
    if not names:
        return None
    with style():
        rows = -(-len(names) // 3)
        figure = Figure(figsize=(8, 1.7 * rows + 0.4))
        figure.subplots_adjust(0.08, 0.55 / (1.7 * rows + 0.4), 0.98, 1 - 0.3 / (1.7 * rows + 0.4), 0.35, 0.6)
        for place, name in enumerate(names, 1):
            known, axes = np.isfinite(series[name]), figure.add_subplot(rows, 3, place, title=name)
            steps, values = (binned(each[known], 100) for each in (series["env_steps"], series[name]))
            axes.plot(steps, values, color=_BLUE, marker=_marker(steps), markersize=3)
            axes.locator_params(nbins=3)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.supxlabel("Environment steps", fontsize="medium")
        return saved(figure, "svg")


def return_by_parameter(name: str, given: Sequence[Any], returns: np.ndarray, failed: np.ndarray) -> bytes:
    svg, whole = io.BytesIO(), np.isfinite(returns)
    returns, cells, failed = returns[whole], np.array([str(cell) for cell in given])[whole], failed[whole]
    with _drawing(svg, name, "Held-out return", (4, 3)) as axes:
        try:
            values = cells.astype(float)
        except ValueError:
            common = [label for label, _ in Counter(cells.tolist()).most_common(_MOST_CATEGORIES)]
            means = [returns[cells == label].mean() for label in common]
            bars = axes.bar(range(len(common)), means, color=_BLUE)
            if failed.any():
                axes.bar_label(bars, [f"{failed[cells == label].sum()} ×" for label in common], color=_ORANGE)
            axes.set_xticks(range(len(common)), [label[:16] for label in common], rotation=30, ha="right")
        else:
            axes.plot(
                values[:_MOST_DOTS], returns[:_MOST_DOTS], ".", color=_BLUE, alpha=0.3, markeredgewidth=0
            )
            _mark_failures(axes, values, returns, failed)
            if len(values) >= 40:
                order = np.argsort(values)
                axes.plot(
                    binned(values[order], 8), binned(returns[order], 8), "o-", color="black", markersize=4
                )
    return svg.getvalue()


def _mark_failures(axes: Axes, x: np.ndarray, y: np.ndarray, failed: np.ndarray) -> None:
    axes.plot(x[failed][:_MOST_DOTS], y[failed][:_MOST_DOTS], "x", color=_ORANGE, markersize=5)


def parameter_map(pair: Mapping[str, np.ndarray], returns: np.ndarray, failed: np.ndarray) -> bytes:
    svg, ((x_name, x), (y_name, y)) = io.BytesIO(), pair.items()
    with _drawing(svg, x_name, y_name[:60], (4, 3)) as axes:
        shown = slice(_MOST_DOTS)
        dots = axes.scatter(
            x[shown], y[shown], 12, returns[shown], cmap="Blues_r", linewidths=0.2, edgecolors=_GREY
        )
        axes.figure.colorbar(dots, label="Return")
        _mark_failures(axes, x, y, failed)
    return svg.getvalue()


def return_histogram(returns: np.ndarray, failed: np.ndarray) -> bytes:
    svg, whole = io.BytesIO(), np.isfinite(returns)
    with _drawing(svg, "Return", "Episodes", (4, 3)) as axes:
        parts = [returns[whole & failed], returns[whole & ~failed]]
        edges: Any = (
            np.unique(np.linspace(returns[whole].min(), returns[whole].max(), 31)) if whole.any() else []
        )
        axes.hist(parts, list(edges) if len(edges) > 1 else 1, stacked=True, color=[_ORANGE, _BLUE])
    return svg.getvalue()


def belief_against_truth(name: str, true: Sequence[float], inferred: Sequence[float]) -> bytes:
    svg = io.BytesIO()
    with _drawing(svg, f"True {name}", "Inferred", (4, 3)) as axes:
        axes.plot(*[(min(true), max(true))] * 2, color=_GREY, linestyle=":")
        axes.plot(true, inferred, "o", color=_BLUE, alpha=0.6, markeredgewidth=0)
    return svg.getvalue()


def return_by_episode(returns: Sequence[float]) -> bytes:
    svg = io.BytesIO()
    with _drawing(svg, "Episode on a new task", "Mean return", (4, 3)) as axes:
        axes.plot(range(1, len(returns) + 1), returns, color=_BLUE, marker=_marker(returns))
        axes.locator_params(axis="x", integer=True)
    return svg.getvalue()
