"""The page that compares a set of runs, with its figures beside it as files."""

import re
from pathlib import Path
from typing import Any

from epic_rl.guarantees.wording import CAUTION
from epic_rl.lifetime.measures import FORMULAS
from epic_rl.reports import groups
from epic_rl.reports.curves import learning_curves
from epic_rl.reports.gathering import Run
from epic_rl.reports.page import rendered
from epic_rl.runs.archive import write_atomically


def write_comparison(runs: list[Run], page: Path, figure_folder: Path) -> dict[str, Any]:
    found = groups.grouped(runs)
    summary = {
        "standings": list(groups.standings(found)),
        "overall": list(groups.overall(found)),
        "contests": list(groups.contests(found)),
        "warnings": list(groups.cautions(runs, found)),
    }
    order = list(dict.fromkeys(run.variant for run in runs))
    pictures = {family: learning_curves(family, variants, order) for family, variants in found.items()}
    figure_folder.mkdir(parents=True, exist_ok=True)
    for number, (family, kinds) in enumerate(pictures.items(), 1):
        stem = re.sub(r"[^A-Za-z0-9_.]+", "-", family).strip("-")[:100]
        for kind, content in kinds.items():
            write_atomically(figure_folder / f"{number}-{stem}.{kind}", content)
    content = rendered(
        "comparison.html", runs=runs, pictures=pictures, caution=CAUTION, formulas=FORMULAS, **summary
    )
    write_atomically(page, content)
    return {"report": str(page), "figures": str(figure_folder), "runs": len(runs)} | summary
