"""Keeping a simulator that ends the whole process from choosing its exit status."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@contextmanager
def hard_exits_reported(message: str, status: int) -> Iterator[None]:
    """`os._exit`, and `exit` in C, raise nothing. Here they print the message and give this status."""
    real_exit = os._exit
    process = os.getpid()

    def report() -> None:
        if os.getpid() == process:  # a forked child ends as it likes
            os.write(2, f"{message}\n".encode())
            real_exit(status)

    def reporting_exit(code: int) -> NoReturn:
        if code < 128:  # from there up, a status stands for a signal
            report()
        real_exit(code)

    os._exit = reporting_exit  # type: ignore[assignment]
    try:
        with _on_exit_in_c(report):
            yield
    finally:
        os._exit = real_exit


@contextmanager
def _on_exit_in_c(function: Callable[[], None]) -> Iterator[None]:
    """Only with glibc, which can remove the handler before Python shuts down."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    is_armed = True
    handler = _Handler(lambda _: function() if is_armed else None)
    libc.__cxa_atexit(handler, None, handler)
    try:
        yield
    finally:
        is_armed = False
        libc.__cxa_finalize(handler)  # it calls the handler once, and forgets it
