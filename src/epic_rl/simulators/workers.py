"""Whole episodes in worker processes, which may hang or die without harming the run.

A general process pool would not do: it cannot say which episode killed a worker, and
`multiprocessing` would run the user's script again in each one.
"""

import faulthandler
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from io import BufferedReader
from queue import SimpleQueue
from typing import IO, cast

import cloudpickle

from epic_rl.errors import EpisodeError
from epic_rl.simulators.episodes import Actors, Episodes
from epic_rl.simulators.stepping import InProcessSimulator
from epic_rl.tasks.task import Trial

_JOBS_PER_WORKER = 4  # enough to even out long and short episodes, few enough to keep messages cheap
_BUILD_SECONDS = 120.0  # building an environment may import large libraries
_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from epic_rl.simulators.workers import serve; serve()"
)


class WorkerSimulator:
    def __init__(self, local: InProcessSimulator, count: int, step_timeout: float) -> None:
        self.horizon = local.horizon
        self._workers = [_Worker(local, step_timeout) for _ in range(count)]
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(count)

    def play(self, trials: Sequence[Trial], actors: Actors) -> Episodes:
        size = max(1, len(trials) // (_JOBS_PER_WORKER * len(self._workers)))

        def job(first: int) -> list[Episodes]:
            worker, rows = self._idle.get(), slice(first, first + size)
            try:
                return worker.play(trials[rows], replace(actors, weights=actors.weights[rows]))
            finally:
                self._idle.put(worker)

        return Episodes.join(
            [one for part in self._threads.map(job, range(0, len(trials), size)) for one in part]
        )

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.retire()
        self._threads.shutdown()
        for worker in self._workers:
            worker.reap()


class _Worker:
    def __init__(self, local: InProcessSimulator, step_timeout: float) -> None:
        self._horizon, self._step_timeout = local.horizon, step_timeout
        self._greeting = pickle.dumps(sys.path) + cloudpickle.dumps((local, step_timeout))
        self._process: subprocess.Popen[bytes] | None = None
        self._retired = False

    def play(self, trials: Sequence[Trial], actors: Actors) -> list[Episodes]:
        played: list[Episodes] = []
        while len(played) < len(trials) and not self._retired:
            process = self._process or self._start()
            replies, done = cast(BufferedReader, process.stdout), len(played)
            _send(process, pickle.dumps((trials[done:], replace(actors, weights=actors.weights[done:]))))
            with suppress(EOFError, pickle.UnpicklingError):
                while len(played) < len(trials) and replies.peek(1)[:1] == pickle.PROTO:
                    played.append(pickle.load(replies))
            if len(played) < len(trials):
                played.append(Episodes.blank(1, self._horizon, actors.blueprint))
                played[-1].faults[0] = self._cause_of_death(process, hung=bool(replies.peek(1)))
        return played

    def _start(self) -> subprocess.Popen[bytes]:
        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=one_thread | dict(os.environ),
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        _send(process, self._greeting)
        if not cast(IO[bytes], process.stdout).read(1):
            raise EpisodeError("A worker process could not load the environment. Try train.workers = 0.")
        return process

    def _cause_of_death(self, process: subprocess.Popen[bytes], hung: bool) -> str:
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        self.reap()
        if hung:
            return f"hung for more than family.step_timeout ({self._step_timeout:g} s)"
        return f"killed its worker process (exit status {process.returncode})"

    def retire(self) -> None:
        self._retired = True
        if process := self._process:
            process.kill()

    def reap(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()


def _send(process: subprocess.Popen[bytes], message: bytes) -> None:
    """A worker that has died shows itself in the reply that never comes."""
    with suppress(OSError):
        pipe = cast(IO[bytes], process.stdin)
        pipe.write(message)
        pipe.flush()


class _Watchdog:
    """Ends this process when a step takes too long, even inside C code that holds the GIL."""

    def __init__(self, replies: IO[bytes], step_timeout: float) -> None:
        self._replies, self._timeout, self._renew_at = replies, step_timeout, 0.0

    def start(self) -> None:
        faulthandler.dump_traceback_later(max(self._timeout, _BUILD_SECONDS), file=self._replies, exit=True)
        self._renew_at = 0.0

    def step(self) -> None:
        # Rearming starts a thread, which costs more than many a step.
        if (now := time.monotonic()) >= self._renew_at:
            faulthandler.dump_traceback_later(1.1 * self._timeout, file=self._replies, exit=True)
            self._renew_at = now + 0.1 * self._timeout


def serve() -> None:
    """A worker's whole life. It ends when the parent closes the pipe or dies."""
    # The environment may print, and that must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        local, step_timeout = pickle.load(sys.stdin.buffer)
        watchdog = _Watchdog(replies, step_timeout)
        replies.write(b"!")
        replies.flush()
        while True:
            trials, actors = pickle.load(sys.stdin.buffer)
            for trial, weights in zip(trials, actors.weights, strict=True):
                watchdog.start()
                episodes = local.play_one(trial, actors, weights, watchdog.step)
                faulthandler.cancel_dump_traceback_later()
                pickle.dump(episodes, replies)
                replies.flush()
    os._exit(0)
