"""Reading a set of runs, naming each by what sets it apart, and listing them in results.csv."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from epic_rl.config.settings import Config
from epic_rl.envs.factory import SECTIONS
from epic_rl.errors import InputError
from epic_rl.files.archive import write_atomically
from epic_rl.storage.checkpoints import FREE_SETTINGS
from epic_rl.storage.folder import CONFIG, RESULT, RunFolder
from epic_rl.storage.logs import csv_bytes
from epic_rl.storage.result_file import ADAPTED, DETERMINISTIC, FAILURE, RunResult, ScoredResult, read_cells

_UNNAMED = (FREE_SETTINGS - {"train.tasks", "train.init"}) | {"train.seed"}


@dataclass
class Run:
    folder: Path
    family: str
    method: str
    seed: int
    swept: dict[str, Any] = field(default_factory=dict)
    variant: str = ""  # the method, with the settings in which its runs on this family differ
    config: Config | None = None
    result: dict[str, Any] | None = None
    adapted: dict[str, Any] | None = None
    deterministic: dict[str, Any] | None = None
    failure: str | None = None


def gather(paths: Sequence[Path]) -> list[Run]:
    """Each path is a run, a study, or a folder of those."""
    runs = list({run.folder.resolve(): run for path in paths for run in _found(path)}.values())
    for run, label in _labels(runs, [run.family for run in runs], of_family=True):
        run.family += label
    for run, label in _labels(runs, [(run.family, run.method) for run in runs], of_family=False):
        run.variant = run.method + label
    return runs


def _found(path: Path, depth: int = 0) -> list[Run]:
    if (cells := read_cells(path)) is not None:
        return [_read(path / name, cell) for name, cell in cells.items()]
    if (path / CONFIG).is_file():
        return [_read(path, (read_cells(path.resolve().parent) or {}).get(path.resolve().name))]
    inside = sorted(path.glob("[!.]*/")) if path.is_dir() and not depth else []
    runs = [run for each in inside for run in _found(each, 1)]
    if not (runs or depth):
        raise InputError(f"{path} is not a run, a study or a folder of them. Check the path.")
    return runs


def _read(path: Path, cell: dict[str, Any] | None) -> Run:
    folder = RunFolder(path)
    config = folder.read_config() if (path / CONFIG).exists() else None
    if cell:
        run = Run(path, cell["family"], cell["method"], cell["seed"], cell["swept"], config=config)
    else:
        assert config
        name = config.family.source
        run = Run(path, name, config.train.method, config.train.seed, config=config)
    run.result, run.adapted = folder.read_json(RESULT, RunResult), folder.read_json(ADAPTED, ScoredResult)
    run.deterministic = folder.read_json(DETERMINISTIC, ScoredResult)
    if cell and (path / FAILURE).exists():
        run.failure = (path / FAILURE).read_text(encoding="utf-8")
    elif not run.result:
        run.failure = "It has not finished."
    return run


def _settings(run: Run, of_family: bool) -> dict[str, str]:
    written = run.config.written() if run.config else {}
    flat = {f"{name}.{key}": value for name, section in written.items() for key, value in section.items()}
    for key in (f"family.{name}" for name in SECTIONS):
        flat |= {f"{key}.{name}": value for name, value in flat.pop(key, {}).items()}
    for key in flat.keys() & {"family.table", "family.model", "train.init"}:  # each run has its own copy
        flat[key] = hashlib.sha256(Path(flat[key]).read_bytes()).hexdigest()[:6]
    return {
        key: value if isinstance(value, str) else json.dumps(value, default=str)
        for key, value in flat.items()
        if key.startswith("family.") == of_family and key not in _UNNAMED
    }


def _labels(runs: list[Run], groups: list[Any], of_family: bool) -> Iterator[tuple[Run, str]]:
    settings = [_settings(run, of_family) for run in runs]
    members = defaultdict[Any, list[dict[str, str]]](list)
    for run, group, own in zip(runs, groups, settings, strict=True):
        members[group] += [own] if run.config else []
    differing = {
        group: sorted(key for key in set().union(*all_) if len({own.get(key) for own in all_}) > 1)
        for group, all_ in members.items()
    }
    for run, group, own in zip(runs, groups, settings, strict=True):
        shown = [f"{key.partition('.')[2]}={own.get(key, 'none')}" for key in differing[group]]
        yield run, f" ({', '.join(shown)})" if shown and run.config else ""


RESULTS = "results.csv"
MEASURES = ("jump_start", "forward_transfer", "forgetting")


def figures_of(run: Run) -> dict[str, Any]:
    result, adapted = run.result or {}, run.adapted or {}
    figures = {key: result.get(key) for key in ("env_steps", "heldout_return", "tasks", "evaluation_steps")}
    for name in ("heldout", "lifetime", "pac_bayes"):
        figures[f"{name}_lower"] = result.get("certificates", {}).get(name, {}).get("lower")
    figures["adapted_return"] = adapted.get("mean_return")
    figures["adapted_lower"] = adapted["certificates"]["heldout"]["lower"] if adapted else None
    figures["deterministic_return"] = (run.deterministic or {}).get("mean_return")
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
    for row in rows:  # last, so that a program that counts columns finds the older ones in their places
        row["deterministic_return"] = row.pop("deterministic_return")
    write_atomically(path, csv_bytes([list(rows[0]), *(list(row.values()) for row in rows)]))
