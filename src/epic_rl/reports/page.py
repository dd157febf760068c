"""report.html: one page with everything inside it."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from epic_rl.certificates.kinds import KINDS
from epic_rl.certificates.wording import at_least, short_of_requirement
from epic_rl.files.archive import damage_reported, write_atomically
from epic_rl.files.migrations.logs import updates_from_blocks
from epic_rl.reports import figures
from epic_rl.reports.phase_figures import phase_figures
from epic_rl.storage import logs
from epic_rl.storage.folder import CONFIG, REPORT, RunFolder

MOST_PARAMETERS = 24


def rendered(template: str, **values: Any) -> bytes:
    templates = Environment(
        loader=PackageLoader("epic_rl.reports", ""), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {
        "short_of_requirement": short_of_requirement,
        "at_least": at_least,
        "svg": lambda svg: f"data:image/svg+xml;base64,{b64encode(svg).decode()}",
    }
    return templates.get_template(template).render(kinds=KINDS, **values).encode(errors="replace")


def write_report(folder: RunFolder, result: dict[str, Any]) -> None:
    with damage_reported(folder.path):
        values = _training_figures(folder.path, result) | _heldout_figures(folder.path, result)
        if inference := result.get("inference"):
            values |= _inference_figures(inference)
        if "phases" in (measures := result["measures"] or {}):
            values["phase_figures"] = phase_figures(measures)
    config = (folder.path / CONFIG).read_text(encoding="utf-8")
    write_atomically(folder.path / REPORT, rendered("run.html", result=result, config=config, **values))


def _training_figures(run: Path, result: dict[str, Any]) -> dict[str, Any]:
    tasks = logs.read_log(run / logs.TASKS)
    blocks = logs.read_log(run / logs.BLOCKS)
    visits = logs.read_log(run / logs.VISITS)
    has_updates = (run / logs.UPDATES).exists()
    updates = logs.read_log(run / logs.UPDATES) if has_updates else updates_from_blocks(blocks)
    return {
        "learning": figures.learning_curve(tasks, blocks, result["certificates"]["heldout"]["lower"]),
        "practice": figures.practice_curve(visits) if visits["return"] else None,
        "diagnostics": figures.diagnostics(updates),
    }


def _heldout_figures(run: Path, result: dict[str, Any]) -> dict[str, Any]:
    columns = logs.read_log(run / logs.HELDOUT)
    del columns["task"]
    returns = figures.numbers(columns.pop("return"))
    failed = np.zeros(len(returns), bool)
    if "failure" in result["certificates"]:
        del columns["cost"]
        failed = figures.numbers(columns.pop("failed")) > 0
    varying = [name for name, cells in columns.items() if len(set(cells)) > 1]
    return {
        "heldout_tasks": len(returns),
        "parameters": {
            name: figures.return_by_parameter(name, columns[name], returns, failed)
            for name in varying[:MOST_PARAMETERS]
        },
        "left_out": varying[MOST_PARAMETERS:],
    }


def _inference_figures(inference: dict[str, Any]) -> dict[str, Any]:
    shown = list(inference["parameters"].items())[:MOST_PARAMETERS]
    return {
        "by_episode": figures.return_by_episode(inference["returns"]),
        "beliefs": {name: figures.belief_against_truth(name, **pair) for name, pair in shown},
    }
