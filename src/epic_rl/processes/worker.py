"""What a worker process does: it runs the jobs that it is sent, and says when one hangs."""

import faulthandler
import math
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from traceback import walk_stack
from types import FrameType
from typing import IO, Any, NamedTuple

from epic_rl.errors import EpicError
from epic_rl.processes.alarm import BUILD_SECONDS
from epic_rl.processes.signals import StopHandler, Stopped
from epic_rl.processes.supervisor import die_of
from epic_rl.user_code import recording

_STEP_PATIENCE = 2.0  # the rest of the supervisor's grace is for close()
_SLACK = 1.1  # a hang is reported within so many times its limit


class Note(NamedTuple):
    """What a job wants known, should it never finish."""

    value: Any


class Accesses(NamedTuple):
    """The user's files that a job has opened."""

    accesses: list[recording.Access]


class Channel(NamedTuple):
    """How a job speaks while it runs."""

    heartbeat: Callable[..., None]  # with building=True, what comes next may take longer than a step
    note: Callable[[Any], None]


class _Watchdog(StopHandler):
    """Writes a traceback among the replies when a step takes too long, even in C code that holds the GIL.

    It also times a stop. That waits for the end of a step if it can, since an environment that is
    interrupted as it is being built never gets its close().
    """

    def __init__(self, replies: IO[bytes], step_timeout: float) -> None:
        super().__init__()
        self._replies = replies
        self._timeout = step_timeout
        self._hung_at = -math.inf

    @contextmanager
    def job(self) -> Iterator[None]:
        self.step(building=True)
        yield
        faulthandler.cancel_dump_traceback_later()
        self._hung_at = -math.inf
        if self.stop:
            raise self.stop

    def step(self, building: bool = False) -> None:
        if self.stop:
            raise self.stop
        limit = max(self._timeout, BUILD_SECONDS) if building else self._timeout
        now = time.monotonic()
        # Rearming starts a thread, which costs more than many a step.
        if not limit <= self._hung_at - now <= _SLACK * limit:
            self._hung_at = now + _SLACK * limit
            faulthandler.dump_traceback_later(_SLACK * limit, file=self._replies)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        faulthandler.cancel_dump_traceback_later()  # waits for a traceback that is being written
        self.stop = Stopped(signal.SIGTERM)
        if number == signal.SIGTERM and time.monotonic() < self._hung_at:
            signal.signal(signal.SIGALRM, self)
            signal.setitimer(signal.ITIMER_REAL, _STEP_PATIENCE)
        elif not any(caller.f_code.co_name == "close" for caller, _ in walk_stack(frame)):
            raise self.stop


def _reply(replies: IO[bytes], message: Any) -> None:
    pickle.dump(message, replies)
    replies.flush()


def _result_of(job: Callable[[Any, Channel], Any], resident: Any, channel: Channel) -> Any:
    try:
        return job(resident, channel)
    except EpicError as refusal:
        return refusal


def serve() -> None:
    """A worker's whole life."""
    # The environment may print, and that must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    recording.start_reporting()
    try:
        with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
            resident, step_timeout = pickle.load(sys.stdin.buffer)
            # Nor may it, or a program that it starts, read the requests.
            requests = os.fdopen(os.dup(0), "rb")
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            watchdog = _Watchdog(replies, step_timeout)
            signal.signal(signal.SIGTERM, watchdog)
            channel = Channel(watchdog.step, lambda value: _reply(replies, Note(value)))
            replies.write(b"!")
            replies.flush()
            while True:
                for job in pickle.load(requests):
                    with watchdog.job():
                        result = _result_of(job, resident, channel)
                    if accesses := recording.take_accesses():
                        _reply(replies, Accesses(accesses))
                    _reply(replies, result)
        os._exit(0)
    except Stopped as stop:
        die_of(stop.number)
