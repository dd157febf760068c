"""Every request to stop unwinds the stack as Ctrl-C does, so that runs are saved and environments closed."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class StopHandler:
    """A signal handler that forked children do not inherit, or `terminate()` would not end them."""

    def __init__(self) -> None:
        self.stop: Stopped | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # Only a second Ctrl-C may cut the tidying short. Schedulers often send their signal twice.
        if self.stop is None or number == signal.SIGINT:
            self.stop = Stopped(number)
            raise self.stop


@contextmanager
def stops_raised() -> Iterator[None]:
    handler, before = StopHandler(), {}
    if threading.current_thread() is threading.main_thread():
        # An ignored signal stays so, as under nohup.
        heeded = [number for number in _STOPS if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    except Exception:
        if handler.stop:  # an extension module that is interrupted as it loads raises ImportError instead
            raise handler.stop from None
        raise
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _forget_handlers() -> None:
    for number in _STOPS:
        if isinstance(signal.getsignal(number), StopHandler):
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_handlers)
