"""The CSV files of a run."""

import csv
import io
import random
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.certificates.claims import Evidence
from epic_rl.certificates.requirement import FailureRule
from epic_rl.envs.tasks import Task
from epic_rl.training.trainer import BlockResult, Totals

TASKS, BLOCKS, VISITS, UPDATES = TRAINING_LOGS = ("tasks.csv", "blocks.csv", "visits.csv", "updates.csv")
HELDOUT = "heldout.csv"

_MOST_DRAWN_ROWS = 25_000
_OWN_COLUMNS = {
    TASKS: ["task", "return", "return_after", "env_steps"],
    BLOCKS: ["tasks", "env_steps", "return", "kl", "lifetime_lower"],
    VISITS: ["tasks", "env_steps", "return"],
    UPDATES: ["tasks", "env_steps"],
}


def parameter_columns(names: Iterable[str], taken: Collection[str]) -> list[str]:
    return [f"parameter.{name}" if name in taken else name for name in names]


def header(log: str, parameter_names: Sequence[str], metric_names: Sequence[str]) -> bytes:
    further = {TASKS: parameter_columns(parameter_names, _OWN_COLUMNS[TASKS]), UPDATES: metric_names}
    return csv_bytes([[*_OWN_COLUMNS[log], *further.get(log, [])]])


def heldout_bytes(
    tasks: Iterable[Task], parameter_names: Sequence[str], evidence: Evidence, rule: FailureRule
) -> bytes:
    """`tasks` has one for each episode."""
    columns = {"return": evidence.returns}
    if rule.failures:
        columns |= {"cost": np.asarray(evidence.costs), "failed": evidence.failed(rule).astype(int)}
    names = parameter_columns(parameter_names, {*_OWN_COLUMNS[TASKS], *columns})
    rows = zip(tasks, *(column.tolist() for column in columns.values()), strict=True)
    return csv_bytes([["task", *columns, *names]]) + task_rows(rows, parameter_names)


def block_rows(
    block: BlockResult, totals: Totals, parameter_names: Sequence[str], metric_names: Sequence[str]
) -> dict[str, bytes]:
    """`totals` are those at the block's end."""
    steps_before = totals.env_steps - block.steps.sum()
    returns_after = [None] * len(block.tasks) if block.after is None else block.after.tolist()
    task_ends = (steps_before + np.cumsum(block.steps)).tolist()
    tasks = zip(block.tasks, block.first.tolist(), returns_after, task_ends, strict=True)

    visit_ends = (steps_before + np.cumsum(block.visit_steps.sum(axis=1))).tolist()
    visit_returns = block.returns.mean(axis=(1, 2)).tolist()
    visits = [[totals.tasks, *row] for row in zip(visit_ends, visit_returns, strict=True)]

    counts = [totals.tasks, totals.env_steps]
    summary = [*counts, float(block.first.mean()), block.metrics.get("prior_kl"), totals.lifetime_lower]
    return {
        TASKS: task_rows(tasks, parameter_names),
        BLOCKS: csv_bytes([summary]),
        VISITS: csv_bytes(visits if len(visits) > 1 else []),
        UPDATES: csv_bytes([[*counts, *map(block.metrics.get, metric_names)]]),
    }


def task_rows(rows: Iterable[tuple[Any, ...]], parameter_names: Sequence[str]) -> bytes:
    """Each row is a task and its figures. The task's parameters are written after those."""
    return csv_bytes(
        [task.index, *figures, *map(task.parameters.get, parameter_names)] for task, *figures in rows
    )


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([inert(cell) for cell in row] for row in rows)
    return text.getvalue().encode()


def inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def read_log(path: Path) -> dict[str, list[str]]:
    """For drawing. A long life gives a random sample of its rows, in order, so that memory stays bounded."""
    with path.open(encoding="utf-8", newline="") as file:
        share = 1.0 if path.name == HELDOUT else _MOST_DRAWN_ROWS / max(1, sum(1 for _ in file))
        file.seek(0)
        rng = random.Random(0)
        names, *rows = (
            row for index, row in enumerate(csv.reader(file)) if not index or rng.random() < share
        )
    return {name: [row[index] for row in rows] for index, name in enumerate(names)}
