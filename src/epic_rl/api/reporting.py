"""Comparing any set of runs."""

from pathlib import Path
from typing import Any

from epic_rl.api.arguments import checked
from epic_rl.errors import InputError
from epic_rl.reports.comparison import write_comparison
from epic_rl.reports.gathering import gather
from epic_rl.runs.folder import CONFIG, REPORT


@checked
def report(*folders: str | Path, out: str | Path = "comparison.html") -> dict[str, Any]:
    """Write a page that compares runs, studies or folders of them. Returns what `epic report --json` prints.

    The figures are also saved as SVG and PDF, in a folder beside the page.
    """
    page = Path(out)
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise InputError(f"{page} must be a file whose name ends in .html.")
    if page.name == REPORT and page.with_name(CONFIG).exists():
        raise InputError(f"{page} is a run's own report. Choose another --out.")
    runs = gather([Path(folder) for folder in folders])
    if not any(run.result for run in runs):
        raise InputError("None of these runs has finished. `epic resume` finishes one.")
    return write_comparison(runs, page, page.with_name(f"{page.stem}-figures"))
