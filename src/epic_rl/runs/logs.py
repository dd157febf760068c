"""The CSV files of a run."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from epic_rl.lifetime.life import BlockRecord
from epic_rl.tasks.task import Task

TASKS, BLOCKS, HELDOUT = "tasks.csv", "blocks.csv", "heldout.csv"

_OWN_COLUMNS = {
    TASKS: ["task", "return", "return_after", "env_steps"],
    BLOCKS: ["tasks", "env_steps", "return", "kl", "lifetime_lower"],
    HELDOUT: ["task", "return"],
}


def header(log: str, parameters: Sequence[str]) -> bytes:
    names = [f"parameter.{name}" if name in _OWN_COLUMNS[TASKS] else name for name in parameters]
    return _encoded([_OWN_COLUMNS[log] + ([] if log == BLOCKS else names)])


def block_rows(record: BlockRecord) -> dict[str, bytes]:
    after = [None] * len(record.tasks) if record.returns_after is None else record.returns_after.tolist()
    rows = zip(record.tasks, record.returns.tolist(), after, record.steps.tolist(), strict=True)
    tasks_seen = record.tasks[-1].index + 1
    block = [
        tasks_seen,
        int(record.steps[-1]),
        float(record.returns.mean()),
        record.kl,
        record.lifetime_lower,
    ]
    return {TASKS: task_rows(rows), BLOCKS: _encoded([block])}


def task_rows(rows: Iterable[tuple[Any, ...]]) -> bytes:
    """Each row is a task and its figures. The task's parameters are written after those."""
    return _encoded([task.index, *figures, *_parameters(task)] for task, *figures in rows)


def _parameters(task: Task) -> list[Any]:
    return [value for _, value in sorted(task.parameters.items())]


def _encoded(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue().encode()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def read_log(path: Path) -> dict[str, list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        names, *rows = csv.reader(file)
    return {name: [row[index] for row in rows] for index, name in enumerate(names)}
