"""report.html: one page with everything inside it."""

from base64 import b64encode
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from epic_rl.certificates.kinds import KINDS
from epic_rl.certificates.wording import at_least, short_of_requirement
from epic_rl.files.archive import damage_reported, write_atomically
from epic_rl.files.migrations.logs import updates_from_blocks
from epic_rl.reports import figures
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
        names = (logs.TASKS, logs.BLOCKS, logs.VISITS, logs.HELDOUT)
        tasks, blocks, visits, heldout = (logs.read_log(folder.path / name) for name in names)
        if (folder.path / logs.UPDATES).exists():
            updates = logs.read_log(folder.path / logs.UPDATES)
        else:
            updates = updates_from_blocks(blocks)
        figure_columns = 4 if "failure" in result["certificates"] else 2
        varying = [name for name in list(heldout)[figure_columns:] if len(set(heldout[name])) > 1]
        returns = figures.numbers(heldout["return"])
        failed = (
            figures.numbers(heldout["failed"]) > 0 if figure_columns > 2 else np.zeros(len(returns), bool)
        )
        pictures = {
            "learning": figures.learning_curve(tasks, blocks, result["certificates"]["heldout"]["lower"]),
            "practice": figures.practice_curve(visits) if visits["return"] else None,
            "diagnostics": figures.diagnostics(updates),
            "parameters": {
                name: figures.return_by_parameter(name, heldout[name], returns, failed)
                for name in varying[:MOST_PARAMETERS]
            },
        }
        if inference := result.get("inference"):
            shown = list(inference["parameters"].items())[:MOST_PARAMETERS]
            pictures["by_episode"] = figures.return_by_episode(inference["returns"])
            pictures["beliefs"] = {name: figures.belief_against_truth(name, **pair) for name, pair in shown}
    page = rendered(
        "run.html",
        result=result,
        heldout_tasks=len(heldout["task"]),
        left_out=varying[MOST_PARAMETERS:],
        config=(folder.path / CONFIG).read_text(encoding="utf-8"),
        **pictures,
    )
    write_atomically(folder.path / REPORT, page)
