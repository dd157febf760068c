"""Running cells on a Ray cluster, whose machines share no disk with this one."""

import logging
import socket
import subprocess
import sys
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import ray

from epic_rl.errors import InputError, describe
from epic_rl.storage.folder import RunFolder
from epic_rl.storage.result_file import FAILURE
from epic_rl.studies import bundles
from epic_rl.studies.bundles import Bundle
from epic_rl.studies.local import Job, workers_for
from epic_rl.studies.plan import Cell, Scorings

_CONNECT_SECONDS, _ANSWER_SECONDS = 5, 20
_RETRIES = 3
_SPARE_CELLS = 4  # queued beyond the cluster's cores, which an autoscaler sees as demand


class _KilledError(Exception):
    """A signal ended the cell, as when its machine is going away."""


@contextmanager
def connected(address: str) -> Iterator[None]:
    try:
        if address != "auto":
            _require_answer(address)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, subprocess.SubprocessError) as error:
        cause = (
            "it does not answer as Ray does"
            if isinstance(error, subprocess.SubprocessError)
            else describe(error)
        )
        raise InputError(
            f"The Ray cluster at {address} cannot be used: {cause}. Start one with `ray start --head`, "
            "give the HOST:PORT that it prints, and check that this machine has the cluster's token."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def _require_answer(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    place = urlsplit(address if "://" in address else f"//{address}")
    if not (place.hostname and place.port):
        raise ValueError("the address is not HOST:PORT, ray://HOST:PORT or auto")
    socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
    if not place.scheme:
        command = [sys.executable, "-m", "ray.scripts.scripts", "health-check", "--address", address]
        subprocess.run(command, check=True, capture_output=True, timeout=_ANSWER_SECONDS)


def _run_there(run: Bundle, code: Bundle, release: str, workers: int, scorings: Scorings) -> Bundle:
    if version("epic-rl") != release:
        raise InputError(f"The worker has epic-rl {version('epic-rl')}. Install {release} on every machine.")
    with TemporaryDirectory() as scratch:
        folder, code_folder = RunFolder(Path(scratch, "run")), Path(scratch, "code")
        bundles.unpack(run, folder.path)
        bundles.unpack(code, code_folder)
        config = folder.read_config()
        folder.write_config(
            replace(config, family=config.family.model_copy(update={"search_path": str(code_folder)}))
        )
        job = Job(folder.path, workers, scorings)
        job.finish()
        if job.process.returncode < 0:
            raise _KilledError((folder.path / FAILURE).read_text(encoding="utf-8"))
        return bundles.without_settings(bundles.pack_run(folder.path))


def shared_code(cells: Sequence[Cell]) -> dict[str, Any]:
    """By cell. Each folder of code goes to the cluster once."""
    families = {_code_key(cell): cell.config.family for cell in cells}
    stored = {key: ray.put(bundles.pack_code(family)) for key, family in families.items()}
    return {cell.name: stored[_code_key(cell)] for cell in cells}


def _code_key(cell: Cell) -> tuple[str | None, ...]:
    family = cell.config.family
    return family.search_path, *family.modules


def run_cells(cells: Sequence[Cell], out: Path, code: dict[str, Any]) -> Generator[Cell]:
    """Yields each cell as it ends, well or not. A cell takes one core."""
    # We count the retries, because Ray, if allowed any, retries a task killed for memory without limit.
    task = ray.remote(_run_there).options(num_cpus=1, max_retries=0)
    waiting, running, retries = deque(cells), dict[Any, Cell](), Counter[str]()
    while waiting or running:
        while waiting and len(running) < ray.cluster_resources().get("CPU", 0) + _SPARE_CELLS:
            cell = waiting.popleft()
            (out / cell.name / FAILURE).unlink(missing_ok=True)
            sent = (bundles.pack_run(out / cell.name), code[cell.name], version("epic-rl"))
            running[task.remote(*sent, workers_for(cell, 1), cell.scorings)] = cell
        for ended in ray.wait(list(running), timeout=1)[0]:
            cell = running.pop(ended)
            try:
                bundle = ray.get(ended)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None) or error
                lost = isinstance(cause, _KilledError) or not isinstance(error, ray.exceptions.RayTaskError)
                if lost and retries[cell.name] < _RETRIES:
                    retries[cell.name] += 1
                    waiting.append(cell)
                    continue
                bundle = {FAILURE: describe(cause).encode()}
            bundles.unpack(bundle, out / cell.name)
            yield cell
