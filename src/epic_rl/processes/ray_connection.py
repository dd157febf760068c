"""Connecting to a Ray cluster, or saying quickly why that cannot be done."""

import logging
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import ray

from epic_rl.errors import InputError, describe

_log = logging.getLogger("epic_rl")

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 20
_CONNECTION_ATTEMPTS = 5
_NO_FORK_HANDLERS = "To prevent this, start the head with GRPC_ENABLE_FORK_SUPPORT=0 in its environment."


@contextmanager
def connected(address: str) -> Iterator[None]:
    try:
        if address != "auto":
            _require_answer(address)
        _connect(address)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, subprocess.SubprocessError) as error:
        is_silent = isinstance(error, subprocess.SubprocessError)
        cause = "it does not answer as Ray does" if is_silent else describe(error)
        raise InputError(
            f"The Ray cluster at {address} cannot be used: {cause}. Start one with `ray start --head`, "
            "give the HOST:PORT that it prints, and check that this machine has the cluster's token."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def _connect(address: str) -> None:
    """At a ray:// address, the head forks a server for each client while its own gRPC threads are running.

    gRPC then skips its preparations for the fork, but still restarts its threads in the child, which can
    crash the child before it execs. That is a race, so another attempt is likely to work.
    """
    for attempt in range(1, _CONNECTION_ATTEMPTS + 1):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except ConnectionAbortedError as error:
            ray.shutdown()
            if attempt == _CONNECTION_ATTEMPTS:
                cause = str(error).strip().rpartition("\n")[2]
                raise InputError(
                    f"The Ray cluster at {address} could not start a server for this client in {attempt} "
                    f"attempts ({cause}). {_NO_FORK_HANDLERS}"
                ) from None
            _log.warning("Ray's server for this client died, so connecting again. %s", _NO_FORK_HANDLERS)
        else:
            return


def _require_answer(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    place = urlsplit(address if "://" in address else f"//{address}")
    if not (place.hostname and place.port):
        raise ValueError("the address is not HOST:PORT, ray://HOST:PORT or auto")
    socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
    if not place.scheme:
        command = [sys.executable, "-m", "ray.scripts.scripts", "health-check", "--address", address]
        subprocess.run(command, check=True, capture_output=True, timeout=_ANSWER_SECONDS)
