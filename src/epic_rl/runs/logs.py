"""The CSV files of a run."""

import csv
import io
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.lifetime.life import BlockRecord
from epic_rl.tasks.task import Task

TASKS, BLOCKS, VISITS, HELDOUT = "tasks.csv", "blocks.csv", "visits.csv", "heldout.csv"

_MOST_DRAWN_ROWS = 25_000
_OWN_COLUMNS = {
    TASKS: ["task", "return", "return_after", "env_steps"],
    BLOCKS: ["tasks", "env_steps", "return", "kl", "lifetime_lower"],
    VISITS: ["tasks", "env_steps", "return"],
    HELDOUT: ["task", "return"],
}


def header(log: str, parameters: Sequence[str]) -> bytes:
    names = [f"parameter.{name}" if name in _OWN_COLUMNS[TASKS] else name for name in parameters]
    return csv_bytes([_OWN_COLUMNS[log] + ([] if log in (BLOCKS, VISITS) else names)])


def block_rows(record: BlockRecord) -> dict[str, bytes]:
    lesson, practice = record.lesson, record.lesson.practice
    after = [None] * len(record.tasks) if lesson.after is None else lesson.after.tolist()
    steps = (record.steps_before + np.cumsum(lesson.steps)).tolist()
    rows = zip(record.tasks, lesson.first.tolist(), after, steps, strict=True)
    tasks_seen = record.tasks[-1].index + 1
    block = [tasks_seen, steps[-1], float(lesson.first.mean()), record.kl, record.lifetime_lower]
    visit_steps = (record.steps_before + np.cumsum(practice.steps.sum(axis=1))).tolist()
    visits = [
        [tasks_seen, *row]
        for row in zip(visit_steps, practice.returns.mean(axis=(1, 2)).tolist(), strict=True)
    ]
    return {
        TASKS: task_rows(rows),
        BLOCKS: csv_bytes([block]),
        VISITS: csv_bytes(visits if len(visits) > 1 else []),
    }


def task_rows(rows: Iterable[tuple[Any, ...]]) -> bytes:
    """Each row is a task and its figures. The task's parameters are written after those."""
    return csv_bytes([task.index, *figures, *_parameters(task)] for task, *figures in rows)


def _parameters(task: Task) -> list[Any]:
    return [value for _, value in sorted(task.parameters.items())]


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue().encode()


def _inert(cell: Any) -> Any:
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
