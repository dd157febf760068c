"""Playing an exported C file: it is compiled as it is, and its own functions are called."""

import ctypes
import math
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import BaseModel, Field

from epic_rl.controllers.foreign import Act, Signals
from epic_rl.envs.contract import BrokenEpisodeError
from epic_rl.envs.spaces import leaf_values, leaves
from epic_rl.envs.tasks import Task
from epic_rl.errors import InputError
from epic_rl.policies.actions import DiscreteActions

# A fused multiply-add rounds otherwise, and not every chip has one.
FLAGS = ("-std=c99", "-O2", "-ffp-contract=off")
_SECONDS_TO_COMPILE = 300
_Size = Annotated[int, Field(ge=0, le=10**7)]


class Interface(BaseModel):
    """Of the step function, which takes the state, then the inputs in this order, and then the action."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]
    state: _Size
    inputs: dict[Literal["observation", "reward", "task", "mask"], _Size]
    actions: _Size
    is_real: bool

    def misfit(self, observation_space: spaces.Space, action_space: spaces.Space) -> str | None:
        observed = sum(math.prod(leaf.shape or ()) for _, leaf in leaves(observation_space, ""))
        if observed != self.inputs.get("observation"):
            return f"it reads {self.inputs.get('observation')} numbers, and an observation has {observed}"
        is_real = np.issubdtype(action_space.dtype or int, np.floating)
        if (self.actions, self.is_real) != (math.prod(action_space.shape or ()), is_real):
            kind = "real" if self.is_real else "whole"
            return f"it gives {self.actions} {kind} numbers, and the actions are {action_space}"
        if "mask" in self.inputs and self.inputs["mask"] != _options(action_space):
            return f"its mask has {self.inputs['mask']} options, and the actions are {action_space}"
        return None


def _options(space: spaces.Space) -> int:
    return 0 if isinstance(space, spaces.Box) else DiscreteActions(space).distribution.outputs  # type: ignore[arg-type]


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(command[0]):
        raise InputError(
            f"A C file needs a compiler, and {command[0]} was not found. Install one, or set CC."
        )
    return command


def compiler_version() -> str:
    version = subprocess.run([*compiler(), "--version"], capture_output=True, text=True, check=False).stdout
    return " ".join([version.partition("\n")[0], *FLAGS])


def shared_library(name: str, source: bytes) -> bytes:
    """It is built in an empty folder, so that no file beside the source can have a part in it."""
    with TemporaryDirectory() as folder:
        Path(folder, "controller.c").write_bytes(source)
        command = [*compiler(), *FLAGS, "-shared", "-fPIC", "controller.c", "-o", "controller.so", "-lm"]
        try:
            done = subprocess.run(
                command, cwd=folder, capture_output=True, timeout=_SECONDS_TO_COMPILE, check=False
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{name} did not compile in {_SECONDS_TO_COMPILE} seconds.") from None
        if done.returncode:
            lines = done.stderr.decode(errors="replace").splitlines()
            cause = next((line for line in lines if "error" in line), "".join(lines[:1]))
            raise InputError(f"{name} does not compile on its own: {cause[:300]}")
        return Path(folder, "controller.so").read_bytes()


class CProgram:
    may_keep_state = True  # an edited file may have a static variable

    def __init__(
        self,
        library: bytes,
        interface: Interface,
        task_inputs: list[str],
        observation_space: spaces.Space,
        action_space: spaces.Space,
    ) -> None:
        self._interface = interface
        self._task_inputs = task_inputs
        self._observation_space = observation_space
        self._action_space = action_space
        with TemporaryDirectory() as folder:
            path = Path(folder, "controller.so")
            path.write_bytes(library)
            try:
                loaded = ctypes.CDLL(str(path))
                self._reset = getattr(loaded, f"{interface.name}_reset")
                self._step = getattr(loaded, f"{interface.name}_step")
            except (OSError, AttributeError) as error:
                cause = str(error).removeprefix(f"{path}: ")
                raise InputError(f"The compiled C file cannot be used: {cause}. Export it again.") from None

    def begin(self, task: Task, seed: int) -> Act:
        interface = self._interface
        # What its own reset leaves uncleared must show, as it would on a chip.
        state = np.full(max(interface.state, 1), np.nan, np.float32)
        inputs = {name: np.zeros(size, np.float32) for name, size in interface.inputs.items()}
        action = np.zeros(interface.actions, np.float32 if interface.is_real else np.int32)
        if "task" in inputs:
            inputs["task"][:] = [task.parameters[name] for name in self._task_inputs]
        pointers = [each.ctypes.data_as(ctypes.c_void_p) for each in (state, *inputs.values(), action)]
        self._reset(pointers[0])

        def act(signals: Signals) -> Any:
            parts = leaf_values(self._observation_space, signals.observation)
            inputs["observation"][:] = np.concatenate([np.ravel(part) for part in parts])
            for name in inputs.keys() & {"reward", "mask"}:
                inputs[name][:] = getattr(signals, name)
            if status := self._step(*pointers):
                raise BrokenEpisodeError(f"the controller returned the error status {status}")
            return action.reshape(self._action_space.shape or ()).astype(self._action_space.dtype)

        return act
