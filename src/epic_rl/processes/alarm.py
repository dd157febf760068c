"""A time limit on the steps of code that must run in this process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

BUILD_SECONDS = 120.0  # building an environment or a controller may import large libraries


@contextmanager
def step_alarm(step_timeout: float) -> Iterator[Callable[..., None]]:
    """Gives a heartbeat. When that is not called in time, TimeoutError is raised in the code that runs.

    Unlike a worker's watchdog, it cannot stop compiled code, and it works only in the main thread.
    """
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "setitimer"):
        yield lambda building=False: None
        return

    def on_alarm(number: int, frame: FrameType | None) -> None:
        raise TimeoutError(f"it hung for more than family.step_timeout ({step_timeout:g} s)")

    def heartbeat(building: bool = False) -> None:
        seconds = max(step_timeout, BUILD_SECONDS) if building else step_timeout
        signal.setitimer(signal.ITIMER_REAL, seconds, step_timeout)

    callers_timer = signal.getitimer(signal.ITIMER_REAL)
    callers_handler = signal.signal(signal.SIGALRM, on_alarm)
    try:
        heartbeat(building=True)
        yield heartbeat
    finally:
        signal.setitimer(signal.ITIMER_REAL, *callers_timer)
        signal.signal(signal.SIGALRM, callers_handler)
