"""A study from its file to its report, going on from wherever it stopped."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from epic_rl import limits
from epic_rl.api.arguments import checked
from epic_rl.errors import InputError, require_extra
from epic_rl.processes import on_cluster
from epic_rl.progress import OnProgress, counter
from epic_rl.reports.comparison import write_comparison
from epic_rl.reports.gathering import RESULTS, Run, gather, write_results
from epic_rl.schema import Section, Whole, parse
from epic_rl.storage.folder import CONFIG, REPORT, RESULT, RunFolder
from epic_rl.storage.result_file import FAILURE, STUDY, read_cells, write_cells
from epic_rl.studies import local
from epic_rl.studies.bundles import pack_code
from epic_rl.studies.plan import Cell, plan_for, records_of

_log = logging.getLogger("epic_rl")

_FIGURES = "figures"


class _Request(Section):
    jobs: Annotated[Whole, Field(ge=1, le=limits.WORKERS)] | None


@checked
def study(
    source: str | Path,
    *,
    out: str | Path,
    jobs: int | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """Run a grid of runs. Returns what `epic study --json` prints, with "passed" false if a cell failed.

    Args:
        source: A built-in study's name, such as "figure-1-small", or a TOML file.
        out: The study's folder. Given the same one again, it finishes the cells that are left.
        jobs: How many cells to run at once. They share the cores.
        ray: The address of a Ray cluster to run on.
        dry_run: Only check the cells, count the work, and with `ray` log the files that would be sent.
        on_progress: Called with a `Progress` as the work goes on.
    """
    started = time.perf_counter()
    folder = Path(out)
    jobs = parse(_Request, {"jobs": jobs}).jobs
    if ray is not None:
        if jobs:
            raise InputError("Give --jobs for this machine or --ray for a cluster, not both.")
        require_extra("ray", "ray")
    cells = plan_for(source, read_cells(folder))
    _require_same_study(folder, cells)
    left = [cell for cell in cells if not _is_done(folder / cell.name, cell)]
    steps = sum(cell.most_steps for cell in left)
    work = {"study": str(folder), "cells": len(cells), "cells_left": len(left), "most_env_steps": steps}
    code = {} if ray is None else pack_code(left)
    if dry_run:
        return work
    _log.info("%d of %d cells to run, learning from at most %s steps.", len(left), len(cells), f"{steps:,}")

    with ExitStack() as stack:
        run_cells = partial(local.run_cells, jobs=jobs or 1)
        if ray is not None:
            from epic_rl.studies import cluster

            stack.enter_context(on_cluster(ray))
            run_cells = partial(cluster.run_cells, code=cluster.shared(code))
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(RunFolder(folder).locked())
        _require_same_study(folder, cells)
        write_cells(folder, records_of(cells))
        count = counter(on_progress, "Cells", len(cells))
        try:
            for cell in left:
                _prepare(folder / cell.name, cell)
            done = len(cells) - len(left)
            count(done)
            for cell in stack.enter_context(closing(run_cells(left, folder))):
                if (failure := folder / cell.name / FAILURE).exists():
                    _log.warning("%s failed: %s", cell.name, failure.read_text(encoding="utf-8"))
                done += 1
                count(done)
            runs = gather([folder])
            write_results(runs, folder / RESULTS)
            summary = write_comparison(runs, folder / REPORT, folder / _FIGURES)
        except (KeyboardInterrupt, OSError) as error:
            error.add_note("The study is saved. The same command goes on with it.")
            raise
    outcome = {"results": str(folder / RESULTS), "seconds": time.perf_counter() - started}
    return work | summary | outcome | _failures(runs)


def _failures(runs: Sequence[Run]) -> dict[str, Any]:
    failed = {run.folder.name: run.failure for run in runs if run.failure}
    unmet = []
    if failed:
        unmet.append(f"{len(failed)} of {len(runs)} cells failed. The same command tries them again.")
    return {"failed": failed, "cells_left": len(failed), "passed": not failed, "unmet": unmet}


def _require_same_study(folder: Path, cells: Sequence[Cell]) -> None:
    stored = read_cells(folder)
    wanted = records_of(cells)
    if stored is None:
        if folder.is_file():
            raise InputError(f"{folder} is a file. Choose a folder for --out.")
        for name in (RESULTS, REPORT, RESULT, _FIGURES, *wanted):
            if os.path.lexists(folder / name):
                raise InputError(f"{folder} holds {name} but no {STUDY}. Choose another --out.")
    elif stored != wanted:
        other = next(name for name in (*wanted, *stored) if stored.get(name) != wanted.get(name))
        raise InputError(
            f"{folder} holds a different study: they differ at {other}. Choose another --out. "
            "`epic report` can compare several studies' folders."
        )


def _is_done(path: Path, cell: Cell) -> bool:
    return local.is_complete(path, cell.scorings) and not (path / FAILURE).exists()


def _prepare(path: Path, cell: Cell) -> None:
    if not (path / CONFIG).exists():
        with RunFolder(path).created(cell.config, cell.inherited):
            pass
