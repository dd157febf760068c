"""What a worker process does: it runs the jobs that it is sent, and says when one hangs."""

import faulthandler
import math
import os
import pickle
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from traceback import walk_stack
from types import FrameType
from typing import IO

from epic_rl.processes.signals import StopHandler, Stopped
from epic_rl.processes.supervisor import die_of

_BUILD_SECONDS = 120.0  # building an environment may import large libraries
_STEP_PATIENCE = 2.0  # the rest of the supervisor's grace is for close()


class _Watchdog(StopHandler):
    """Writes a traceback among the replies when a step takes too long, even in C code that holds the GIL.

    It also times a stop. That waits for the end of a step if it can, since an environment that is
    interrupted as it is being built never gets its close().
    """

    def __init__(self, replies: IO[bytes], step_timeout: float) -> None:
        super().__init__()
        self._replies, self._timeout = replies, step_timeout
        self._renew_at, self._hung_at = 0.0, -math.inf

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
        if building:
            self._arm(max(self._timeout, _BUILD_SECONDS))
            self._renew_at = 0.0
        # Rearming starts a thread, which costs more than many a step.
        elif (now := time.monotonic()) >= self._renew_at:
            self._arm(1.1 * self._timeout)
            self._renew_at = now + 0.1 * self._timeout

    def _arm(self, seconds: float) -> None:
        self._hung_at = time.monotonic() + seconds
        faulthandler.dump_traceback_later(seconds, file=self._replies)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        faulthandler.cancel_dump_traceback_later()  # waits for a traceback that is being written
        self.stop = Stopped(signal.SIGTERM)
        if number == signal.SIGTERM and time.monotonic() < self._hung_at:
            signal.signal(signal.SIGALRM, self)
            signal.setitimer(signal.ITIMER_REAL, _STEP_PATIENCE)
        elif not any(caller.f_code.co_name == "close" for caller, _ in walk_stack(frame)):
            raise self.stop


def serve() -> None:
    """A worker's whole life."""
    # The environment may print, and that must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    try:
        with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
            local, step_timeout = pickle.load(sys.stdin.buffer)
            # Nor may it, or a program that it starts, read the requests.
            requests = os.fdopen(os.dup(0), "rb")
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            watchdog = _Watchdog(replies, step_timeout)
            signal.signal(signal.SIGTERM, watchdog)
            replies.write(b"!")
            replies.flush()
            while True:
                for job in pickle.load(requests):
                    with watchdog.job():
                        result = job(local, watchdog.step)
                    pickle.dump(result, replies)
                    replies.flush()
        os._exit(0)
    except Stopped as stop:
        die_of(stop.number)
