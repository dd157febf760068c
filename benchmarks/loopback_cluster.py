"""A real Ray cluster that is kept to this machine's loopback, for the benchmarks and the tests."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from unittest.mock import patch

# Ray reads these as it is imported.
ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # or a busy machine starves its workers
    "GRPC_ENABLE_FORK_SUPPORT": "0",  # as the manual advises
    "RAY_CLIENT_SERVER_CHECK_CHANNEL_TIMEOUT_S": "300",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
}
# `ray start` joins no second node on the loopback. This is Ray's own way to test with several.
_TWO_NODES = """
import sys
from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
second = cluster.add_node(**node)
print(cluster.address, flush=True)
for _ in sys.stdin:
    cluster.remove_node(second, allow_graceful=False)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _started(home, *arguments):
    # Without this file in its home, Ray asks the clouds' metadata addresses where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    with patch.dict(os.environ, ENVIRONMENT):
        environment = os.environ | {"HOME": str(home), "PYTHONUNBUFFERED": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, *arguments], env=environment, text=True, **pipes) as process:
            yield process


@contextmanager
def one_node(home, cores):
    """Its addresses for a member and for a client."""
    port, client_port = free_port(), free_port()
    command = ["-m", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"]
    command += ["--node-ip-address=127.0.0.1", f"--num-cpus={cores}", "--include-dashboard=false"]
    command += [f"--ray-client-server-port={client_port}", "--object-store-memory=100000000"]
    with _started(home, *command) as head:
        try:
            assert any("Ray runtime started" in line for line in head.stdout)
            while not _listens(client_port):  # Ray says it has started before this server has
                time.sleep(0.05)
            yield f"127.0.0.1:{port}", f"ray://127.0.0.1:{client_port}"
        finally:
            head.terminate()
            head.communicate()


@contextmanager
def two_nodes(home):
    """Each has one core. It gives the address, and a function that kills the second node."""
    with _started(home, "-c", _TWO_NODES) as process:
        yield process.stdout.readline().strip(), lambda: print(file=process.stdin, flush=True)
