"""Looking at families and runs, without training."""

from collections.abc import Mapping
from contextlib import closing
from copy import deepcopy
from pathlib import Path
from typing import Any

from epic_rl.api.arguments import checked
from epic_rl.config.resolution import FamilySource, resolve
from epic_rl.envs.builtin import FAMILIES, gymnasium_id
from epic_rl.envs.family import Family
from epic_rl.envs.phased_family import load_whole
from epic_rl.errors import InputError
from epic_rl.evaluation.check import check_family
from epic_rl.files.outputs import output_path
from epic_rl.reports.comparison import write_comparison
from epic_rl.reports.gathering import gather
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.storage.folder import CONFIG, REPORT
from epic_rl.training.stream import policy_model_for


def families() -> dict[str, Any]:
    """The built-in families, as `epic families --json` prints them."""
    return {
        "families": [
            {
                "name": name,
                "horizon": family.horizon,
                "parameters": deepcopy(family.parameters),
                "return_range": family.environment.return_range(family.horizon),
                "gymnasium_id": gymnasium_id(name),
            }
            for name, family in FAMILIES.items()
        ]
    }


@checked
def check(family: FamilySource, *, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Build and step a few of a family's tasks. Returns what `epic check --json` prints.

    Args:
        family: A built-in family's name, a TOML file for your own, or a dictionary of that shape.
        settings: Any settings by their dotted names, as with `--set`: {"learner.discount": 0.9}.
    """
    config = resolve(family, settings or {})[0]
    whole = load_whole(config.family)
    model = policy_model_for(whole, config)

    def findings_on(part: Family) -> dict[str, Any]:
        with closing(simulator_for(part, config.train.workers)) as simulator:
            return check_family(part, model, simulator, config.requirement, config.certificate.assume)

    if not whole.phases:
        found = findings_on(whole)
    else:
        phases = {name: findings_on(part) for name, part in whole.phases.items()}
        warnings = [
            f"In the phase {name!r}: {text}" for name, own in phases.items() for text in own["warnings"]
        ]
        found = next(iter(phases.values())) | {"phases": phases, "iid": False, "warnings": warnings}
    return found | {"warnings": config.warnings(model, whole) + found["warnings"]}


@checked
def report(*folders: str | Path, out: str | Path = "comparison.html") -> dict[str, Any]:
    """Write a page that compares runs. Returns what `epic report --json` prints.

    Args:
        *folders: Runs, studies, or folders of them.
        out: The page. Its figures are also saved as SVG and PDF, in a folder beside it.
    """
    page = output_path(out, (".html", ".htm"))
    if page.name == REPORT and page.with_name(CONFIG).exists():
        raise InputError(f"{page} is a run's own report. Choose another --out.")
    runs = gather([Path(folder) for folder in folders])
    if not any(run.result for run in runs):
        raise InputError("None of these runs has finished. `epic resume` finishes one.")
    return write_comparison(runs, page, page.with_name(f"{page.stem}-figures"))
