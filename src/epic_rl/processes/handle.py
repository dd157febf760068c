"""A worker process, as the process that starts it sees it.

A general process pool would not do: it cannot say which job killed a worker, and
`multiprocessing` would run the user's script again in each one.
"""

import os
import pickle
import re
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from threading import Event
from typing import IO, Any, NamedTuple, cast

import cloudpickle

from epic_rl.errors import EpicError, EpisodeError
from epic_rl.processes.supervisor import describe_status, start_python
from epic_rl.processes.worker import Accesses, Channel, Note
from epic_rl.user_code import recording

_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from epic_rl.processes.worker import serve; serve()"
)


class Lost(NamedTuple):
    """A job that took its worker with it."""

    how: str  # a predicate, such as "hung for more than ..."
    last_note: Any
    status: int | None = None  # the worker's, if it died


class Worker:
    """It starts when it is first needed, and again after each loss. Every job is given `resident`."""

    def __init__(
        self,
        resident: Any,
        step_timeout: float,
        on_accesses: Callable[[list[recording.Access]], None] = recording.add_accesses,
    ) -> None:
        self._on_accesses = on_accesses
        self._step_timeout = step_timeout
        self._greeting = pickle.dumps(sys.path) + cloudpickle.dumps((resident, step_timeout))
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, jobs: Sequence[Callable[[Any, Channel], Any]], abandoned: Event) -> Iterator[Any]:
        """Each job's result, or `Lost`. An EpicError that a job raises is raised here."""
        done = 0
        while done < len(jobs) and not abandoned.is_set():
            process = self._process or self._start()
            if abandoned.is_set():  # it may have started too late to be stopped with the others
                return
            _send(process, cloudpickle.dumps(jobs[done:]))
            while done < len(jobs) and self._process is process:
                reply = self._reply(process)
                if isinstance(reply, EpicError):
                    self.dismiss()  # it has gone on to the next job
                    raise reply
                yield reply
                done += 1

    def _reply(self, process: subprocess.Popen[bytes]) -> Any:
        replies = cast(BufferedReader, process.stdout)
        last_note = None
        with suppress(EOFError, pickle.UnpicklingError):
            while mark := replies.peek(1)[:1]:
                if mark != pickle.PROTO:  # the watchdog has written a traceback
                    place = _place(self.dismiss())
                    return Lost(
                        f"hung for more than family.step_timeout ({self._step_timeout:g} s){place}", last_note
                    )
                reply = pickle.load(replies)
                if isinstance(reply, Accesses):
                    self._on_accesses(reply.accesses)
                elif isinstance(reply, Note):
                    last_note = reply.value
                else:
                    return reply
        self.dismiss()
        status = process.returncode
        return Lost(f"killed its worker process ({describe_status(status)})", last_note, status)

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
    package = str(Path(__file__).parents[1]) + os.sep
    libraries = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
    frames = [found for found in re.findall(r'File "([^<].*)", line (\d+)', main) if package not in found[0]]
    frames.sort(key=lambda frame: frame[0].startswith(libraries))
    return " at {}, line {}".format(*frames[0]) if frames else ""
