"""An environment that holds other processes, and ways to watch them. It writes in the current folder."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_running(pid):
    try:
        return _stat(pid)[0] != "Z"
    except OSError:
        return False


def parent_of(pid):
    return int(_stat(pid)[1])


def note(event, pid=None):
    with Path("events.txt").open("a") as file:
        file.write(f"{event} {pid or os.getpid()}\n")


def noted(event):
    lines = Path("events.txt").read_text().splitlines() if Path("events.txt").exists() else []
    return [int(line.split()[1]) for line in lines if line.split()[0] == event]


class Rig(gymnasium.Env):
    """In a worker or a study's cell it starts processes, which its close() forgets."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault=""):
        self.fault = fault
        note("built")
        if fault and sys.argv[0].endswith(("-c", "cell.py")):
            note("child", subprocess.Popen(["sleep", "600"]).pid)
            note("child", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
            if not (forked := os.fork()):  # holds the worker's pipes open
                time.sleep(600)
                os._exit(0)
            note("child", forked)
        if fault == "slow build":
            self.wait_for_stop()

    def wait_for_stop(self):
        """Returns once the worker has been told to stop, unless it is thrown out."""
        note("waiting")
        until(lambda: signal.getsignal(signal.SIGTERM).stop)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.fault == "hang":
            note("waiting")
            time.sleep(600)  # hangs here
        elif self.fault == "freeze":
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            ctypes.PyDLL(None).pause()  # freezes here
        elif self.fault == "exit":
            os._exit(7)
        elif self.fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.fault == "late":
            until(lambda: noted("closed"))
            raise RuntimeError("the late one")
        elif self.fault == "raise":
            raise RuntimeError("the belt snapped")
        elif self.fault == "read":
            assert not sys.stdin.read()
        return np.zeros(1, np.float32), 1.0, True, False, {}

    def close(self):
        if self.fault == "slow close":
            self.wait_for_stop()
        note("closed")
