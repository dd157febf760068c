"""A run's figures as SVG. Long runs are averaged into bins, so the page stays small."""

import io
import math
import warnings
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
_BLUE, _ORANGE, _GREEN = PALETTE[:3]
_GREY = "#777777"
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
    """Matplotlib's warnings are about a figure's looks, and a user can do nothing about them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        content = _encoded(figure, kind)
        if kind == "svg" and any("missing from font" in str(warning.message) for warning in caught):
            # As text and not as outlines, the labels are drawn in the reader's own fonts.
            with matplotlib.rc_context({"svg.fonttype": "none"}):
                content = _encoded(figure, kind)
    return content


def _encoded(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, metadata=dict.fromkeys(_NO_METADATA[kind]))
    return file.getvalue()


@contextmanager
def drawing(svg: io.BytesIO, x_label: str, y_label: str, size: tuple[float, float]) -> Iterator[Axes]:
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
    svg = io.BytesIO()
    seen = binned(numbers(blocks["tasks"]))
    with drawing(svg, "Tasks seen", "Return", (8, 3.6)) as axes:
        returns = binned(numbers(blocks["return"]))
        axes.plot(
            seen, returns, color=_BLUE, marker=_marker(seen), label="Return before learning from the task"
        )
        if any(tasks["return_after"]):
            after = binned(numbers(tasks["return_after"]))
            index = binned(numbers(tasks["task"]) + 1)
            axes.plot(index, after, color=_GREY, marker=_marker(index), label="Return after learning from it")
        if any(blocks["lifetime_lower"]):
            lower = binned(numbers(blocks["lifetime_lower"]))
            axes.plot(seen, lower, color=_GREEN, linestyle=":", label="Lifetime certificate")
        if heldout_lower is not None:
            axes.axhline(heldout_lower, color=_ORANGE, linestyle="--", label="Held-out certificate")
        axes.figure.legend(loc="outside lower center", ncols=2)
    return svg.getvalue()


def practice_curve(visits: Log) -> bytes:
    svg = io.BytesIO()
    steps = binned(numbers(visits["env_steps"]))
    with drawing(svg, "Environment steps", "Return", (8, 3)) as axes:
        axes.plot(steps, binned(numbers(visits["return"])), color=_BLUE, marker=_marker(steps))
    return svg.getvalue()


def diagnostics(updates: Log) -> bytes | None:
    """A panel for each of the learner's metrics."""
    series = {name: numbers(cells) for name, cells in updates.items() if np.isfinite(numbers(cells)).any()}
    names = [name for name in series if name not in ("tasks", "env_steps")]
    if not names:
        return None
    with style():
        rows = math.ceil(len(names) / 3)
        height = 1.7 * rows + 0.4
        figure = Figure(figsize=(8, height))
        figure.subplots_adjust(
            left=0.08, right=0.98, bottom=0.55 / height, top=1 - 0.3 / height, wspace=0.35, hspace=0.6
        )
        for place, name in enumerate(names, 1):
            known = np.isfinite(series[name])
            steps = binned(series["env_steps"][known], bins=100)
            values = binned(series[name][known], bins=100)
            axes = figure.add_subplot(rows, 3, place, title=name)
            axes.plot(steps, values, color=_BLUE, marker=_marker(steps), markersize=3)
            axes.locator_params(nbins=3)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.supxlabel("Environment steps", fontsize="medium")
        return saved(figure, "svg")


def return_by_parameter(name: str, given: Sequence[Any], returns: np.ndarray, failed: np.ndarray) -> bytes:
    svg = io.BytesIO()
    whole = np.isfinite(returns)
    cells = np.array([str(cell) for cell in given])[whole]
    with drawing(svg, name, "Held-out return", (4, 3)) as axes:
        try:
            values = cells.astype(float)
        except ValueError:
            _plot_by_label(axes, cells, returns[whole], failed[whole])
        else:
            _plot_by_number(axes, values, returns[whole], failed[whole])
    return svg.getvalue()


def _plot_by_label(axes: Axes, labels: np.ndarray, returns: np.ndarray, failed: np.ndarray) -> None:
    common = [label for label, _ in Counter(labels.tolist()).most_common(_MOST_CATEGORIES)]
    means = [returns[labels == label].mean() for label in common]
    bars = axes.bar(range(len(common)), means, color=_BLUE)
    if failed.any():
        axes.bar_label(bars, [f"{failed[labels == label].sum()} ×" for label in common], color=_ORANGE)
    axes.set_xticks(range(len(common)), [label[:16] for label in common], rotation=30, ha="right")


def _plot_by_number(axes: Axes, values: np.ndarray, returns: np.ndarray, failed: np.ndarray) -> None:
    axes.plot(values[:_MOST_DOTS], returns[:_MOST_DOTS], ".", color=_BLUE, alpha=0.3, markeredgewidth=0)
    _mark_failures(axes, values, returns, failed)
    if len(values) >= 40:
        order = np.argsort(values)
        centres = binned(values[order], bins=8)
        means = binned(returns[order], bins=8)
        axes.plot(centres, means, "o-", color="black", markersize=4)


def _mark_failures(axes: Axes, x: np.ndarray, y: np.ndarray, failed: np.ndarray) -> None:
    axes.plot(x[failed][:_MOST_DOTS], y[failed][:_MOST_DOTS], "x", color=_ORANGE, markersize=5)


def parameter_map(pair: Mapping[str, np.ndarray], returns: np.ndarray, failed: np.ndarray) -> bytes:
    svg = io.BytesIO()
    (x_name, x), (y_name, y) = pair.items()
    with drawing(svg, x_name, y_name[:60], (4, 3)) as axes:
        shown = slice(_MOST_DOTS)
        dots = axes.scatter(
            x[shown], y[shown], s=12, c=returns[shown], cmap="Blues_r", linewidths=0.2, edgecolors=_GREY
        )
        axes.figure.colorbar(dots, label="Return")
        _mark_failures(axes, x, y, failed)
    return svg.getvalue()


def return_histogram(returns: np.ndarray, failed: np.ndarray) -> bytes:
    svg = io.BytesIO()
    whole = np.isfinite(returns)
    edges = []
    if whole.any():
        edges = np.unique(np.linspace(returns[whole].min(), returns[whole].max(), 31)).tolist()
    with drawing(svg, "Return", "Episodes", (4, 3)) as axes:
        parts = [returns[whole & failed], returns[whole & ~failed]]
        axes.hist(parts, bins=edges if len(edges) > 1 else 1, stacked=True, color=[_ORANGE, _BLUE])
    return svg.getvalue()


def belief_against_truth(name: str, true: Sequence[float], inferred: Sequence[float]) -> bytes:
    svg = io.BytesIO()
    with drawing(svg, f"True {name}", "Inferred", (4, 3)) as axes:
        ends = (min(true), max(true))
        axes.plot(ends, ends, color=_GREY, linestyle=":")
        axes.plot(true, inferred, "o", color=_BLUE, alpha=0.6, markeredgewidth=0)
    return svg.getvalue()


def return_by_episode(returns: Sequence[float]) -> bytes:
    svg = io.BytesIO()
    with drawing(svg, "Episode on a new task", "Mean return", (4, 3)) as axes:
        axes.plot(range(1, len(returns) + 1), returns, color=_BLUE, marker=_marker(returns))
        axes.locator_params(axis="x", integer=True)
    return svg.getvalue()
