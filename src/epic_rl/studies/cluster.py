"""Running cells on a Ray cluster, whose machines share no disk with this one."""

from collections import Counter, deque
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray

from epic_rl.errors import InputError, describe
from epic_rl.storage.folder import RunFolder
from epic_rl.storage.result_file import FAILURE
from epic_rl.studies import bundles
from epic_rl.studies.bundles import Bundle
from epic_rl.studies.local import Job, workers_for
from epic_rl.studies.plan import Cell, Scorings

_RETRIES = 3
_SPARE_CELLS = 4  # queued beyond the cluster's cores, which an autoscaler sees as demand


class _KilledError(Exception):
    """A signal ended the cell, as when its machine is going away."""


def _run_there(run: Bundle, code: Bundle, release: str, workers: int, scorings: Scorings) -> Bundle:
    if version("epic-rl") != release:
        raise InputError(f"The worker has epic-rl {version('epic-rl')}. Install {release} on every machine.")
    with TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch, "run"))
        code_folder = Path(scratch, "code")
        code_folder.mkdir()
        bundles.unpack(run, folder.path)
        bundles.unpack(code, code_folder)
        config = folder.read_config()
        family = config.family.model_copy(update={"search_path": str(code_folder)})
        train = config.train
        if train.method_path:
            train = train.model_copy(update={"method_path": str(code_folder)})
        folder.write_config(replace(config, family=family, train=train))
        job = Job(folder.path, workers, scorings, cwd=code_folder)
        job.finish()
        if job.process.returncode < 0:
            raise _KilledError((folder.path / FAILURE).read_text(encoding="utf-8"))
        return bundles.pack_outcome(folder.path)


def shared(code: Mapping[str, Bundle]) -> dict[str, Any]:
    """Ray's reference to each cell's code. A bundle that cells share goes to the cluster once."""
    distinct = {id(bundle): bundle for bundle in code.values()}
    references = {key: ray.put(bundle) for key, bundle in distinct.items()}
    return {cell: references[id(bundle)] for cell, bundle in code.items()}


def run_cells(cells: Sequence[Cell], out: Path, code: dict[str, Any]) -> Generator[Cell]:
    """Yields each cell as it ends, well or not. A cell takes one core."""
    # We count the retries, because Ray, if allowed any, retries a task killed for memory without limit.
    task: Any = ray.remote(_run_there).options(num_cpus=1, max_retries=0)
    retries = Counter[str]()
    waiting = deque(cells)
    running: dict[Any, Cell] = {}
    while waiting or running:
        while waiting and len(running) < ray.cluster_resources().get("CPU", 0) + _SPARE_CELLS:
            cell = waiting.popleft()
            (out / cell.name / FAILURE).unlink(missing_ok=True)
            reference = task.remote(
                run=bundles.pack_run(out / cell.name),
                code=code[cell.name],
                release=version("epic-rl"),
                workers=workers_for(cell, cores=1),
                scorings=cell.scorings,
            )
            running[reference] = cell
        ended, _ = ray.wait(list(running), timeout=1)
        for reference in ended:
            cell = running.pop(reference)
            try:
                bundle = ray.get(reference)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None) or error
                was_raised = isinstance(error, ray.exceptions.RayTaskError)
                is_lost = isinstance(cause, _KilledError) or not was_raised
                if is_lost and retries[cell.name] < _RETRIES:
                    retries[cell.name] += 1
                    waiting.append(cell)
                    continue
                bundle = {FAILURE: describe(cause).encode()}
            bundles.unpack(bundle, out / cell.name)
            yield cell
