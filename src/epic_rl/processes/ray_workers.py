"""Workers on a Ray cluster. Each of Ray's own keeps a `Worker`, which contains the user's code as here.

So a job that hangs or crashes is the job's fault, and one whose machine is lost is not, and is run again.
"""

import logging
import pickle
import shutil
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from threading import Event
from typing import Any
from uuid import UUID, uuid4

import cloudpickle
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from epic_rl.errors import EpicError, EpisodeError, InputError, describe
from epic_rl.processes.handle import Lost, Worker
from epic_rl.processes.relocation import Call, Relocator, enter_mirror, mirrored, original
from epic_rl.processes.worker import Channel
from epic_rl.user_code import recording

Job = Callable[[Any, Channel], Any]

_log = logging.getLogger("epic_rl")

_ATTEMPTS = 4
_POLL_SECONDS = 0.2
_SECONDS_TO_TIDY = 10
_MOST_HOSTS = 2  # a comparison has two controllers, each with its own
_KILLED_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM)


@dataclass(frozen=True)
class _Cargo:
    """What each of Ray's workers needs once."""

    release: str
    files: Mapping[str, bytes]
    working_folder: str
    resident: bytes
    first_job: bytes
    step_timeout: float


class _Host:
    def __init__(self, key: UUID, cargo: _Cargo) -> None:
        if (release := version("epic-rl")) != cargo.release:
            raise InputError(f"A worker has epic-rl {release}. Install {cargo.release} on every machine.")
        self._scratch = TemporaryDirectory(prefix=f"epic-rl-{key}-")
        self._mirror = Path(self._scratch.name).resolve()
        for name, content in cargo.files.items():
            copy = mirrored(name, self._mirror)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        self._accesses: list[recording.Access] = []
        resident = Call(enter_mirror, (self._mirror, cargo.working_folder, cargo.resident))
        self._worker = Worker(resident, cargo.step_timeout, on_accesses=self._accesses.extend)
        self._first_job: bytes | None = cargo.first_job

    def run(self, jobs: bytes, count: int) -> tuple[list[bytes | Lost], list[recording.Access]]:
        if self._first_job:
            (reply,) = self._worker.run([partial(_run_one, self._first_job, 0)], Event())
            if isinstance(reply, Lost):
                raise RuntimeError(f"as it was first tried there, the environment {reply.how}")
            self._first_job = None
        replies = list(self._worker.run([partial(_run_one, jobs, index) for index in range(count)], Event()))
        # As the user's machine knows the files. A module with no file is known by its name.
        accesses = [
            recording.Access(str(original(module, self._mirror)), original(path, self._mirror), content)
            for module, path, content in self._accesses
        ]
        self._accesses.clear()
        return replies, accesses

    def close(self) -> None:
        self._worker.dismiss()
        self._scratch.cleanup()


_hosts: dict[UUID, _Host] = {}  # in one of Ray's workers
_unpickled: dict[bytes, Sequence[Job]] = {}  # in the worker that it keeps


def _run_one(jobs: bytes, index: int, resident: Any, channel: Channel) -> bytes:
    """Only this process has the user's modules, so both the jobs and the result pass Ray's as bytes."""
    if jobs not in _unpickled:
        _unpickled.clear()
        _unpickled[jobs] = pickle.loads(jobs)
    return bytes(cloudpickle.dumps(_unpickled[jobs][index](resident, channel)))


def _run_there(key: UUID, cargo: list[Any], jobs: bytes, count: int) -> Any:
    """`cargo` holds Ray's reference, in a list so that it is fetched only when it is needed."""
    try:
        if key not in _hosts:
            if len(_hosts) == _MOST_HOSTS:
                _hosts.pop(next(iter(_hosts))).close()
            _hosts[key] = _Host(key, ray.get(cargo[0]))
        return _hosts[key].run(jobs, count)
    except EpicError as refusal:
        return refusal


def _remove_files(key: UUID) -> None:
    """Ray ends its workers with no chance to tidy up."""
    for folder in Path(gettempdir()).glob(f"epic-rl-{key}-*"):
        shutil.rmtree(folder, ignore_errors=True)


def cores() -> int:
    return max(int(ray.cluster_resources().get("CPU", 0)), 1)


class RayWorker:
    """It has a `Worker`'s methods, and may serve several threads. A call takes any free core of the cluster.

    `first_job` runs once wherever jobs will, and may raise an EpicError.
    """

    def __init__(
        self,
        resident: Any,
        step_timeout: float,
        files: Sequence[Path],
        folders: Sequence[Path],
        first_job: Job,
    ) -> None:
        self._key = uuid4()
        self._has_sent = False
        self._relocator = Relocator({*map(str, files), *map(str, folders)})
        cargo = _Cargo(
            release=version("epic-rl"),
            files={str(file): file.read_bytes() for file in files},
            working_folder=str(Path.cwd()),
            resident=self._relocator.dumps(resident),
            first_job=self._relocator.dumps([first_job]),
            step_timeout=step_timeout,
        )
        self._cargo = [ray.put(cargo)]
        # We count the attempts, because Ray, if allowed any, retries a task killed for memory without limit.
        self._task: Any = ray.remote(_run_there).options(num_cpus=1, max_retries=0)

    def run(self, jobs: Sequence[Job], abandoned: Event) -> Iterator[Any]:
        replies = self._replies(jobs, abandoned)
        for job, reply in zip(jobs, replies, strict=False):
            for _ in range(_ATTEMPTS - 1):
                # A machine that is shut down or short of memory kills the user's code first.
                if isinstance(reply, Lost) and reply.status in _KILLED_FROM_OUTSIDE:
                    reply = next(iter(self._replies([job], abandoned)), None)
            if reply is None:
                return
            yield reply if isinstance(reply, Lost) else pickle.loads(reply)

    def _replies(self, jobs: Sequence[Job], abandoned: Event) -> list[Any]:
        """There are none if the jobs are abandoned."""
        pickled = self._relocator.dumps(jobs)
        self._has_sent = True
        for _ in range(_ATTEMPTS):
            reference = self._task.remote(self._key, self._cargo, pickled, len(jobs))
            while not ray.wait([reference], timeout=_POLL_SECONDS)[0]:
                if abandoned.is_set():
                    ray.cancel(reference, force=True)
                    return []
            try:
                outcome = ray.get(reference)
            except ray.exceptions.RayError as error:
                cause = describe(getattr(error, "cause", None) or error)
                _log.warning("One of the cluster's workers was lost, so its episodes are played again.")
                continue
            if isinstance(outcome, EpicError):
                raise outcome
            replies, accesses = outcome
            recording.add_accesses(accesses)
            return list(replies)
        raise EpisodeError(f"The cluster lost the same episodes {_ATTEMPTS} times: {cause}.")

    def stop(self) -> None:
        """A call ends when it is abandoned."""

    def dismiss(self) -> None:
        """Removes the user's files from every machine. A later call sends them again."""
        if not self._has_sent:
            return
        task: Any = ray.remote(_remove_files)
        places = [
            NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            for node in ray.nodes()
            if node["Alive"]
        ]
        removals = [task.options(num_cpus=0, scheduling_strategy=place).remote(self._key) for place in places]
        ray.wait(removals, num_returns=len(removals), timeout=_SECONDS_TO_TIDY)
        self._key = uuid4()
        self._has_sent = False
