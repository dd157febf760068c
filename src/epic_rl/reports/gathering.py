"""Reading a set of runs, naming each by what sets it apart, and listing them in results.csv."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from epic_rl.config.settings import Config
from epic_rl.envs.family_settings import SECTIONS
from epic_rl.errors import InputError
from epic_rl.files.archive import write_atomically
from epic_rl.storage.checkpoints import FREE_SETTINGS
from epic_rl.storage.folder import CONFIG, RESULT, RunFolder
from epic_rl.storage.logs import csv_bytes
from epic_rl.storage.result_file import ADAPTED, DETERMINISTIC, FAILURE, RunResult, ScoredResult, read_cells

RESULTS = "results.csv"
MEASURES = ("jump_start", "forward_transfer", "forgetting")

_UNNAMED = (FREE_SETTINGS - {"train.tasks", "train.init"}) | {"train.seed"}
_COPIED_FILES = {"family.table", "family.model", "train.init"}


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
    by_folder = {run.folder.resolve(): run for path in paths for run in _runs_under(path)}
    runs = list(by_folder.values())

    families = [run.family for run in runs]
    for run, label in zip(runs, _labels(runs, families, of_family=True), strict=True):
        run.family += label
    methods = [(run.family, run.method) for run in runs]
    for run, label in zip(runs, _labels(runs, methods, of_family=False), strict=True):
        run.variant = run.method + label
    return runs


def _runs_under(path: Path) -> list[Run]:
    runs = _runs_at(path)
    if not runs and path.is_dir():
        runs = [run for inside in sorted(path.glob("[!.]*/")) for run in _runs_at(inside)]
    if not runs:
        raise InputError(f"{path} is not a run, a study or a folder of them. Check the path.")
    return runs


def _runs_at(path: Path) -> list[Run]:
    """Those of a study, or the one run."""
    if cells := read_cells(path):
        return [_read(path / name, cell) for name, cell in cells.items()]
    if (path / CONFIG).is_file():
        siblings = read_cells(path.resolve().parent) or {}
        return [_read(path, cell=siblings.get(path.resolve().name))]
    return []


def _read(path: Path, cell: dict[str, Any] | None) -> Run:
    folder = RunFolder(path)
    config = folder.read_config() if (path / CONFIG).exists() else None
    if cell:
        run = Run(path, cell["family"], cell["method"], cell["seed"], cell["swept"], config=config)
    else:
        assert config
        run = Run(path, config.family.source, config.method_name, config.train.seed, config=config)
    run.result = folder.read_json(RESULT, RunResult)
    run.adapted = folder.read_json(ADAPTED, ScoredResult)
    run.deterministic = folder.read_json(DETERMINISTIC, ScoredResult)
    if cell and (path / FAILURE).exists():
        run.failure = (path / FAILURE).read_text(encoding="utf-8")
    elif not run.result:
        run.failure = "It has not finished."
    return run


def _settings(config: Config, of_family: bool) -> dict[str, str]:
    """Those of the [family] section or else all the others, as text, by their dotted names."""
    sections = config.written().items()
    flat = {f"{name}.{key}": value for name, section in sections for key, value in section.items()}
    for section in SECTIONS:
        table = flat.pop(f"family.{section}", {})
        flat |= {f"family.{section}.{name}": value for name, value in table.items()}
    for key in flat.keys() & _COPIED_FILES:  # each run has its own copy, so the path says nothing
        flat[key] = hashlib.sha256(Path(flat[key]).read_bytes()).hexdigest()[:6]
    return {
        key: value if isinstance(value, str) else json.dumps(value, default=str)
        for key, value in flat.items()
        if key.startswith("family.") == of_family and key not in _UNNAMED
    }


def _labels(runs: list[Run], groups: Sequence[Hashable], of_family: bool) -> list[str]:
    """For each run, the settings in which the runs of its group differ."""
    members: dict[Hashable, dict[int, dict[str, str]]] = defaultdict(dict)
    for index, run in enumerate(runs):
        if run.config:
            members[groups[index]][index] = _settings(run.config, of_family)

    labels = [""] * len(runs)
    for group in members.values():
        keys = sorted({key for settings in group.values() for key in settings})
        differing = [key for key in keys if len({settings.get(key) for settings in group.values()}) > 1]
        for index, settings in group.items():
            shown = [f"{key.partition('.')[2]}={settings.get(key, 'none')}" for key in differing]
            if shown:
                labels[index] = f" ({', '.join(shown)})"
    return labels


def figures_of(run: Run) -> dict[str, Any]:
    result = run.result or {}
    figures = {key: result.get(key) for key in ("env_steps", "heldout_return", "tasks", "evaluation_steps")}
    for name in ("heldout", "lifetime", "pac_bayes"):
        figures[f"{name}_lower"] = result.get("certificates", {}).get(name, {}).get("lower")
    figures["adapted_return"] = run.adapted["mean_return"] if run.adapted else None
    figures["adapted_lower"] = run.adapted["certificates"]["heldout"]["lower"] if run.adapted else None
    figures["deterministic_return"] = run.deterministic["mean_return"] if run.deterministic else None
    measures = result.get("measures") or {}
    return figures | {name: measures.get(name) for name in MEASURES}


def write_results(runs: list[Run], path: Path) -> None:
    swept_keys = list(dict.fromkeys(key for run in runs for key in run.swept))
    rows = [_result_row(run, swept_keys) for run in runs]
    header = list(rows[0])
    write_atomically(path, csv_bytes([header, *(list(row.values()) for row in rows)]))


def _result_row(run: Run, swept_keys: list[str]) -> dict[str, Any]:
    row: dict[str, Any] = {"family": run.family, "method": run.method, "seed": run.seed}
    for key in swept_keys:
        value = run.swept.get(key)
        row[key] = json.dumps(value) if isinstance(value, list | dict) else value
    status = "failed" if run.failure else "finished"
    return row | figures_of(run) | {"status": status, "error": run.failure, "run": run.folder.name}
