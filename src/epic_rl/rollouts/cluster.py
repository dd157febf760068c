"""A simulator whose workers are on a Ray cluster, which shares no disk with this machine."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from epic_rl.envs.audit import Audit, Recording, Trace, is_same
from epic_rl.envs.family import Family
from epic_rl.envs.user_files import UserFiles
from epic_rl.errors import InputError
from epic_rl.processes import ray_workers
from epic_rl.processes.worker import Channel
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.rollouts.workers import WorkerSimulator
from epic_rl.user_code.shipping import files_to_send

_TRIAL_TASKS = 4
_TRIAL_STEPS = 3


def ray_simulator(
    family: Family, local: GymnasiumSimulator, count: int | None, controller_files: UserFiles | None
) -> WorkerSimulator:
    """By default, it keeps all of the cluster's cores busy."""
    audit, traces = _trial(family, local)
    files, folders = _travelling(family, controller_files)
    check = partial(_require_same, audit, traces)
    worker = ray_workers.RayWorker(local, family.settings.step_timeout, files, folders, check)
    return WorkerSimulator(local.horizon, [worker] * (count or ray_workers.cores()), is_remote=True)


def _trial(family: Family, local: GymnasiumSimulator) -> tuple[Audit, list[Trace]]:
    """A few steps here show which files the environment opens, and what it should do there."""
    action_space = family.any_spaces()[1]
    action_space.seed(0)
    actions = [action_space.sample() for _ in range(min(_TRIAL_STEPS, family.horizon))]
    recordings = [Recording(task.parameters, 0, actions) for task in family.stream.example_tasks()]
    audit = Audit(family.env_factory, family.settings.cost_key, recordings[:_TRIAL_TASKS], family.horizon)
    with closing(WorkerSimulator.of(local, 1, family.settings.step_timeout)) as simulator:
        first, second = (simulator.call(audit.traces) for _ in range(2))
    if isinstance(first, str) or isinstance(second, str) or not all(map(is_same, first, second)):
        return replace(audit, recordings=[]), []  # nothing that a worker could be held to
    return audit, first


def _require_same(audit: Audit, traces: list[Trace], resident: Any, channel: Channel) -> None:
    """Otherwise a missing file would count as the controller's failure, or quietly change the environment."""
    if not all(map(is_same, audit.traces(channel.heartbeat), traces)):
        raise InputError(
            "The environment behaves otherwise on the cluster than here. Install the same packages on every "
            "machine, and put each file that was not sent at the same path there."
        )


def _travelling(family: Family, controller_files: UserFiles | None) -> tuple[list[Path], list[Path]]:
    """The files, and the folders that hold them."""
    by_root = [(Path(family.settings.search_path or family.files.root), family.files)]
    if controller_files:
        by_root.append((controller_files.root, controller_files))
    files = list(family.model_files)
    folders: list[Path] = []
    for root, used in by_root:
        sent = files_to_send(root, set(used.paths()).difference(family.model_files))
        files += sent
        folders += _folders_of(sent, root)
    if unpacked := family.source.unpacked():
        files += [path for path in unpacked.rglob("*") if path.is_file()]
        folders.append(unpacked)
    return files, folders


def _folders_of(files: Iterable[Path], root: Path) -> list[Path]:
    return [folder for file in files for folder in file.parents if folder.is_relative_to(root)]
