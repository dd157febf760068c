"""Running cells on this machine."""

import json
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Collection, Generator, Sequence
from pathlib import Path

from epic_rl.processes.supervisor import GRACE_SECONDS, describe_status, start_python
from epic_rl.rollouts.simulators import usable_cores
from epic_rl.storage.folder import REPORT, RESULT
from epic_rl.storage.result_file import FAILURE, OUTPUT
from epic_rl.studies.plan import Cell, Scorings

# Also keeps the bits the same whatever the number of jobs.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Job:
    def __init__(self, folder: Path, workers: int, scorings: Scorings, cwd: Path | None = None) -> None:
        self._folder = folder
        self._scorings = scorings
        (folder / FAILURE).unlink(missing_ok=True)
        with (folder / OUTPUT).open("wb") as output:
            self.process = start_python(
                ["-m", "epic_rl.studies.cell", folder.resolve(), json.dumps([workers, scorings])],
                grace=3 * GRACE_SECONDS,  # its workers get theirs first, and then it saves
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )

    def finish(self) -> None:
        try:
            status = self.process.wait()
        finally:
            _stop([self])
        # The user's code may end the process with the status 0.
        has_failed = status != 0 or not is_complete(self._folder, self._scorings)
        if has_failed and not (self._folder / FAILURE).exists():
            output = (self._folder / OUTPUT).read_text(errors="replace")
            last_line = output.strip().rpartition("\n")[2][:500]
            cause = f"Its process ended with {describe_status(status)}. {last_line}".strip()
            (self._folder / FAILURE).write_text(cause, encoding="utf-8")


def is_complete(folder: Path, scorings: Scorings) -> bool:
    return all((folder / name).exists() for name in (RESULT, REPORT, *scorings))


def _stop(jobs: Collection[Job]) -> None:
    for job in jobs:
        job.process.terminate()
    for job in jobs:
        job.process.wait()


def workers_for(cell: Cell, cores: int) -> int:
    asked = cell.config.train.workers
    return cores if asked is None else min(asked, cores)


def run_cells(cells: Sequence[Cell], out: Path, jobs: int) -> Generator[Cell]:
    """Yields each cell as it ends, well or not."""
    jobs = min(jobs, usable_cores(), max(len(cells), 1))
    waiting = deque(cells)
    running: dict[Job, Cell] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                cell = waiting.popleft()
                workers = workers_for(cell, cores=usable_cores() // jobs)
                running[Job(out / cell.name, workers, cell.scorings)] = cell
            time.sleep(0.05)
            for job in [job for job in running if job.process.poll() is not None]:
                cell = running.pop(job)
                job.finish()
                yield cell
    finally:
        _stop(running)
