"""Where benchmarks keep their runs, and their small tables of results."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from filelock import FileLock

ROOT = Path(__file__).parent.parent
RUNS, RESULTS = ROOT / "runs" / "benchmarks", ROOT / "benchmarks" / "results"


def fresh_run(name: str) -> Path:
    shutil.rmtree(RUNS / name, ignore_errors=True)
    return RUNS / name


def trained(name: str, arguments: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The result and the cost of `epic train`, in a process of its own."""
    return epic("train", *arguments, "--out", fresh_run(name))


def epic(*arguments: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    command = [sys.executable, "-m", "epic_rl", *map(str, arguments), "--json"]
    with (
        TemporaryFile() as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        assert process.stdout is not None
        if not (output := process.stdout.read()):
            errors.seek(0)
            sys.exit(errors.read()[-2000:].decode(errors="replace"))
        usage = os.wait4(process.pid, 0)[2]
    result = json.loads(output)
    cost = {"cpu_seconds": round(usage.ru_utime + usage.ru_stime), "peak_megabytes": usage.ru_maxrss // 1024}
    return result, cost | {"machine": machine()}


def machine() -> str:
    name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    return " ".join(re.findall(r"EPYC|Xeon|[\d.]+ ?GHz", "".join(name)) or name)


def task_column(run: str | Path, column: str, log: str = "tasks.csv") -> list[float]:
    with (Path(run) / log).open(newline="") as file:
        return [float(row[column]) for row in csv.DictReader(file)]


def read_table(table: str) -> list[dict[str, str]]:
    path = RESULTS / f"{table}.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def record(table: str, key: dict[str, Any], figures: dict[str, Any]) -> None:
    """Put a row in benchmarks/results, in place of any earlier one with the same key."""
    row = {name: _cell(value) for name, value in (key | figures).items()}
    print(", ".join(f"{name} {value}" for name, value in row.items() if value), flush=True)
    RUNS.mkdir(parents=True, exist_ok=True)
    with FileLock(RUNS / "tables.lock"):
        rows = {tuple(each[name] for name in key): each for each in [*read_table(table), row]}
        with (RESULTS / f"{table}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(row), restval="", lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows[name] for name in sorted(rows))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1e4 else f"{value:.5g}"
    return "" if value is None else str(value)
