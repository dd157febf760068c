"""report.html: one page with everything inside it."""

from base64 import b64encode
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from epic_rl.certificates.wording import TITLES, at_least, headline
from epic_rl.files.archive import damage_reported, write_atomically
from epic_rl.reports import figures
from epic_rl.storage import logs
from epic_rl.storage.folder import CONFIG, REPORT, RunFolder

_MOST_PARAMETERS = 24


def rendered(template: str, **values: Any) -> bytes:
    templates = Environment(
        loader=PackageLoader("epic_rl.reports", ""), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {
        "headline": headline,
        "at_least": at_least,
        "svg": lambda svg: f"data:image/svg+xml;base64,{b64encode(svg).decode()}",
    }
    return templates.get_template(template).render(**values).encode(errors="replace")


def write_report(folder: RunFolder, result: dict[str, Any]) -> None:
    with damage_reported(folder.path):
        names = (logs.TASKS, logs.BLOCKS, logs.VISITS, logs.HELDOUT)
        tasks, blocks, visits, heldout = (logs.read_log(folder.path / name) for name in names)
        # The first release logged only the KL.
        updates = {"env_steps": blocks["env_steps"], "prior_kl": blocks["kl"]}
        updates = (
            logs.read_log(folder.path / logs.UPDATES) if (folder.path / logs.UPDATES).exists() else updates
        )
        varying = [name for name in list(heldout)[2:] if len(set(heldout[name])) > 1]
        pictures = {
            "learning": figures.learning_curve(tasks, blocks, result["certificates"]["heldout"]["lower"]),
            "practice": figures.practice_curve(visits) if visits["return"] else None,
            "diagnostics": figures.diagnostics(updates),
            "parameters": {
                name: figures.return_by_parameter(name, heldout) for name in varying[:_MOST_PARAMETERS]
            },
        }
        if inference := result.get("inference"):
            shown = list(inference["parameters"].items())[:_MOST_PARAMETERS]
            pictures["by_episode"] = figures.return_by_episode(inference["returns"])
            pictures["beliefs"] = {name: figures.belief_against_truth(name, **pair) for name, pair in shown}
    page = rendered(
        "run.html",
        result=result,
        titles=TITLES,
        heldout_tasks=len(heldout["task"]),
        left_out=varying[_MOST_PARAMETERS:],
        config=(folder.path / CONFIG).read_text(encoding="utf-8"),
        **pictures,
    )
    write_atomically(folder.path / REPORT, page)
