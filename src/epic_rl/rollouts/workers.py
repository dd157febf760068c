"""Whole episodes in worker processes, which may hang or die without harming the run.

A general process pool would not do: it cannot say which episode killed a worker, and
`multiprocessing` would run the user's script again in each one.
"""

import os
import pickle
import re
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from queue import SimpleQueue
from threading import Event
from typing import IO, Any, cast

import cloudpickle

from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.errors import EpisodeError
from epic_rl.processes.supervisor import describe_status, start_python
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator, grouped
from epic_rl.rollouts.rollout import PolicyBatch, T
from epic_rl.rollouts.trajectory import Trajectory

_JOBS_PER_WORKER = 4  # enough to even out long and short episodes, few enough to keep messages cheap
_STRAGGLER_SECONDS = 5.0
_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from epic_rl.processes.worker import serve; serve()"
)


class WorkerSimulator:
    def __init__(self, local: GymnasiumSimulator, count: int, step_timeout: float) -> None:
        self.horizon = local.horizon
        self._workers = [_Worker(local, step_timeout) for _ in range(count)]

    def play(
        self, specs: Sequence[EpisodeSpec], policies: PolicyBatch, fail_fast: bool = False, group: int = 1
    ) -> Trajectory:
        """With `fail_fast`, a broken episode raises EpisodeError, and the others are abandoned."""
        groups = grouped(specs, policies, group)
        size = max(1, len(groups) // (_JOBS_PER_WORKER * len(self._workers)))
        idle, abandoned = SimpleQueue[_Worker](), Event()
        for worker in self._workers:
            idle.put(worker)

        def job(first: int) -> list[Trajectory]:
            worker, own = idle.get(), groups[first : first + size]
            played: list[Trajectory] = []
            try:
                for one in worker.run([partial(_play_group, *each) for each in own], abandoned):
                    its_specs = own[len(played)][0]
                    if isinstance(fault := one, str):
                        one = Trajectory.blank(len(its_specs), self.horizon, policies.model)
                        one.faults[:] = fault
                    if fail_fast and one.faults[0]:
                        worker.dismiss()  # it has gone on to the next episode
                        one.raise_first_fault(its_specs)
                    played.append(one)
            finally:
                idle.put(worker)
            return played

        with ThreadPoolExecutor(len(self._workers)) as threads:
            try:
                jobs = [threads.submit(job, first) for first in range(0, len(groups), size)]
                _raise_earliest(jobs)
            except BaseException:
                abandoned.set()
                self._stop()
                threads.shutdown(cancel_futures=True)
                self.close()
                raise
        return Trajectory.join([one for done in jobs for one in done.result()])

    def call(self, function: Callable[[Callable[..., None]], T]) -> T | str:
        (result,) = self._workers[0].run([lambda local, on_step: function(on_step)], Event())
        return cast("T | str", result)

    def _stop(self) -> None:
        for worker in self._workers:
            worker.stop()

    def close(self) -> None:
        self._stop()  # all at once, so that they share one grace period
        for worker in self._workers:
            worker.dismiss()


def _play_group(
    specs: Sequence[EpisodeSpec],
    policies: PolicyBatch,
    local: GymnasiumSimulator,
    on_step: Callable[..., None],
) -> Trajectory:
    return local.play_group(specs, policies, on_step)


def _raise_earliest(jobs: list[Future[list[Trajectory]]]) -> None:
    """Earlier jobs get a moment to fail too, so that the task blamed does not depend on a race."""
    wait(jobs, return_when=FIRST_EXCEPTION)
    failed = next((index for index, job in enumerate(jobs) if job.done() and job.exception()), None)
    if failed is not None:
        for job in jobs[failed:]:
            job.cancel()
        deadline = time.monotonic() + _STRAGGLER_SECONDS
        for job in jobs[: failed + 1]:
            if wait([job], deadline - time.monotonic()).done:
                job.result()


class _Worker:
    def __init__(self, local: GymnasiumSimulator, step_timeout: float) -> None:
        self._step_timeout = step_timeout
        self._greeting = pickle.dumps(sys.path) + cloudpickle.dumps((local, step_timeout))
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, jobs: Sequence[Callable[..., Any]], abandoned: Event) -> Iterator[Any]:
        """Each job's result, or as text how it hung or died."""
        done = 0
        while done < len(jobs) and not abandoned.is_set():
            process = self._process or self._start()
            if abandoned.is_set():  # it may have started too late to be stopped with the others
                return
            replies = cast(BufferedReader, process.stdout)
            _send(process, cloudpickle.dumps(jobs[done:]))
            hung = False
            with suppress(EOFError, pickle.UnpicklingError):
                while done < len(jobs) and (mark := replies.peek(1)[:1]):
                    if hung := mark != pickle.PROTO:
                        break
                    yield pickle.load(replies)
                    done += 1
            if done < len(jobs):
                last_words = self.dismiss()
                yield (
                    f"the environment hung for more than family.step_timeout ({self._step_timeout:g} s)"
                    + _place(last_words)
                    if hung
                    else f"the environment killed its worker process ({describe_status(process.returncode)})"
                )
                done += 1

    def _start(self) -> subprocess.Popen[bytes]:
        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._process = process = start_python(
            ["-c", _START], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=one_thread | dict(os.environ)
        )
        _send(process, self._greeting)
        if not cast(IO[bytes], process.stdout).read(1):
            self.dismiss()
            raise EpisodeError("A worker process could not load the environment. Try train.workers = 0.")
        return process

    def stop(self) -> None:
        if process := self._process:
            process.terminate()

    def dismiss(self) -> bytes:
        """Waits until the worker and all that it started are gone, and returns what was left unread."""
        unread = b""
        if process := self._process:
            process.terminate()
            with suppress(OSError, ValueError), process:
                unread = cast(IO[bytes], process.stdout).read()
            process.wait()
            self._process = None
        return unread


def _send(process: subprocess.Popen[bytes], message: bytes) -> None:
    """A worker that has died shows itself in the reply that never comes."""
    with suppress(OSError):
        pipe = cast(IO[bytes], process.stdin)
        pipe.write(message)
        pipe.flush()


def _place(tracebacks: bytes) -> str:
    """The innermost line of the user's own code, or else of a library. The main thread is listed last."""
    main = tracebacks.decode(errors="replace").rpartition("(most recent call first)")[2]
    ours = str(Path(__file__).parents[1]) + os.sep
    libraries = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
    frames = [found for found in re.findall(r'File "([^<].*)", line (\d+)', main) if ours not in found[0]]
    frames.sort(key=lambda frame: frame[0].startswith(libraries))
    return " at {}, line {}".format(*frames[0]) if frames else ""
