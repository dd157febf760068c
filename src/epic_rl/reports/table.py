"""results.csv: a row for each run of a study."""

import json
from pathlib import Path
from typing import Any

from epic_rl.reports.gathering import Run
from epic_rl.runs.archive import write_atomically
from epic_rl.runs.logs import csv_bytes

RESULTS = "results.csv"
MEASURES = ("jump_start", "forward_transfer", "forgetting")


def figures_of(run: Run) -> dict[str, Any]:
    result, adapted = run.result or {}, run.adapted or {}
    figures = {key: result.get(key) for key in ("env_steps", "heldout_return", "tasks", "evaluation_steps")}
    for name in ("heldout", "lifetime", "pac_bayes"):
        figures[f"{name}_lower"] = result.get("certificates", {}).get(name, {}).get("lower")
    figures["adapted_return"] = adapted.get("mean_return")
    figures["adapted_lower"] = adapted["certificates"]["heldout"]["lower"] if adapted else None
    return figures | {name: (result.get("measures") or {}).get(name) for name in MEASURES}


def write_results(runs: list[Run], path: Path) -> None:
    keys = list(dict.fromkeys(key for run in runs for key in run.swept))
    rows = [
        {"family": run.family, "method": run.method, "seed": run.seed}
        | {key: json.dumps(v) if isinstance(v := run.swept.get(key), list | dict) else v for key in keys}
        | figures_of(run)
        | {"status": "failed" if run.failure else "finished", "error": run.failure, "run": run.folder.name}
        for run in runs
    ]
    write_atomically(path, csv_bytes([list(rows[0]), *(list(row.values()) for row in rows)]))
