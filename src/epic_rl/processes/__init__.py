"""Starting and stopping the processes that run a user's code. Private."""

from contextlib import AbstractContextManager, nullcontext

from epic_rl.errors import require_extra


def on_cluster(address: str | None) -> AbstractContextManager[None]:
    """A connection to that Ray cluster, if there is one. Ray is optional, and slow to import."""
    if address is None:
        return nullcontext()
    require_extra("ray", "ray")
    from epic_rl.processes.ray_connection import connected

    return connected(address)
