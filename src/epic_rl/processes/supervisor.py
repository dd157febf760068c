"""Running a program so that neither it nor anything that it starts outlives its use.

The supervisor is a small process between the caller and the program. It has to be a process, since either of
them may be killed with no chance to tidy up. It runs this file alone, so only the standard library is used.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from select import select
from typing import Any, NoReturn

GRACE_SECONDS = 5.0
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def start_python(
    arguments: Sequence[str | Path], grace: float = GRACE_SECONDS, **options: Any
) -> subprocess.Popen[Any]:
    """After `terminate()`, or this process's death, the program gets SIGTERM, and SIGKILL `grace` later.

    The process returned ends last of all, with the program's status. Ctrl-C is the caller's to handle.
    """
    supervisor = (
        [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(grace)] if os.name == "posix" else []
    )
    return subprocess.Popen(
        [*supervisor, sys.executable, "-P", *arguments], start_new_session=True, **options
    )


def describe_status(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
    return f"exit status {status}: {signal.strsignal(-status)}{hint}"


def die_of(number: int) -> NoReturn:
    """End this process as that signal would have, so that its parent reads the true cause."""
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _children() -> set[int]:
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.add(int(entry.name))
    return found


def _send(target: int, number: int) -> None:
    with suppress(OSError):
        os.kill(target, number)


def _sweep(group: int, grace: float) -> None:
    """Each orphan is asked once to end, and is killed when the time is up. Its own orphans come next."""
    deadline, asked = time.monotonic() + grace, set[int]()
    with suppress(ChildProcessError):
        while time.monotonic() < deadline + grace:  # some cannot be killed, such as another user's
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            late = time.monotonic() > deadline
            for orphan in _children() - (set() if late else asked):
                _send(orphan, signal.SIGKILL if late else signal.SIGTERM)
                asked.add(orphan)
            time.sleep(0.02)
    _send(-group, signal.SIGKILL)  # all that can be done where orphans are not adopted


def _keep(caller: int, grace: float, command: list[str]) -> NoReturn:
    import resource

    (stop, wakeup), ended = os.pipe(), threading.Event()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    signal.signal(signal.SIGTERM, lambda *_: None)
    # On Linux every orphan below becomes our child, even one in a session of its own.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    end_with_us = partial(_prctl, _PR_SET_PDEATHSIG, signal.SIGTERM)
    program = subprocess.Popen(command, process_group=0, preexec_fn=end_with_us)

    def watch() -> None:
        while os.getppid() == caller and not select([stop], [], [], 0.1)[0]:
            pass
        for number, patience in ((signal.SIGTERM, 0.0), (signal.SIGKILL, grace)):
            if not ended.wait(patience):
                _send(program.pid, number)

    threading.Thread(target=watch, daemon=True).start()
    while (reaped := os.wait())[0] != program.pid:
        pass
    ended.set()
    _sweep(program.pid, grace)
    if (status := os.waitstatus_to_exitcode(reaped[1])) < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the program's core dump
        die_of(-status)
    os._exit(status)


if __name__ == "__main__":
    _keep(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
