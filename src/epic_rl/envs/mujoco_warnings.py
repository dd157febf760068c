"""Whatever MuJoCo warns of breaks an episode.

MuJoCo does not raise when a simulation blows up or runs out of room for contacts. It starts afresh or
drops the contacts, and only warns. Nothing here imports MuJoCo: if no one else has, it cannot warn.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_UNSTABLE = "the environment became numerically unstable"
_TIME = " Time = "  # it follows each warning that a simulation counts
_HARMLESS = ("OpenGL", "deprecated")  # these say nothing of the physics


def fault_of(warning: str) -> str:
    if "unstable" in warning:
        return _UNSTABLE
    return f"MuJoCo warned ({warning.partition(_TIME)[0].rstrip('.')})"


def counted_fault(counts: np.ndarray, details: np.ndarray) -> str:
    """From the `number` and `lastinfo` of one simulation's warnings, of which some count is not zero."""
    kind = int(np.flatnonzero(counts)[0])
    return fault_of(sys.modules["mujoco"].mju_warningText(kind, int(details[kind])))


class Listener:
    """While it is entered, it hears MuJoCo's warnings in this process, wherever the MjData is kept.

    Args:
        counted_only: Leave out the warnings that no simulation counts, such as those of loading a file.
    """

    def __init__(self, counted_only: bool = False) -> None:
        self.counted_only = counted_only
        self._mujoco: Any = None
        self._users_handler: Callable[[str], None] | None = None
        self.fault = ""  # from the first warning since it was last entered

    def __enter__(self) -> "Listener":
        self.fault = ""
        self._mujoco = sys.modules.get("mujoco")
        if self._mujoco:
            self._users_handler = self._mujoco.get_mju_user_warning()
            self._mujoco.set_mju_user_warning(self._hear)
        return self

    def __exit__(self, *error: object) -> None:
        # The environment may have installed a handler of its own since.
        if self._mujoco and self._mujoco.get_mju_user_warning() == self._hear:
            self._mujoco.set_mju_user_warning(self._users_handler)

    def _hear(self, warning: str) -> None:
        matters = _TIME in warning if self.counted_only else not any(word in warning for word in _HARMLESS)
        if matters and not self.fault:
            self.fault = fault_of(warning)
        if self._users_handler:
            self._users_handler(warning)


def counters_of(env: Any) -> list[Any]:
    """The `warning` of each MjData that an environment or one of its parts holds.

    MuJoCo voices only the first warning of a kind until its count is cleared.
    """
    if "mujoco" not in sys.modules:
        return []
    members = vars(env.unwrapped).get("envs")  # as in Gymnasium's SyncVectorEnv
    if isinstance(members, list):
        return [found for member in members if hasattr(member, "unwrapped") for found in counters_of(member)]
    parts = [part for part in vars(env.unwrapped).values() if hasattr(part, "__dict__")]
    held = [value for owner in (env.unwrapped, *parts) for value in vars(owner).values()]
    return [value.warning for value in held if isinstance(value, sys.modules["mujoco"].MjData)]


_in_subprocess = Listener()


def fault_in_subprocess(counted_only: bool = False) -> str | None:
    """For a process that does nothing but run an environment: what MuJoCo warned of since the last call.

    It is None if that process has no MuJoCo. `counted_only` holds until the next call.
    """
    fault = _in_subprocess.fault
    _in_subprocess.__exit__()
    _in_subprocess.counted_only = counted_only
    _in_subprocess.__enter__()
    return fault if "mujoco" in sys.modules else None
