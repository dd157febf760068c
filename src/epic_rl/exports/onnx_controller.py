"""Playing an ONNX model as it is: one of our exports, or a plain one from another library."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnxruntime
from gymnasium import spaces

from epic_rl.envs.contract import BrokenEpisodeError, CheckedEnv, called, read
from epic_rl.envs.family import Family
from epic_rl.envs.tasks import Task
from epic_rl.errors import InputError, describe
from epic_rl.exports.onnx_file import OnnxFile
from epic_rl.policies.actions import DiscreteActions
from epic_rl.policies.spaces import flattened, leaves, require_supported

_TYPES = {"float": np.float32, "double": np.float64, "float16": np.float16, "bool": np.bool_}
_TYPES |= {"int64": np.int64, "int32": np.int32, "uint8": np.uint8}
_ACTION_NAMES = ("action", "actions")
_LARGEST_STATE = 10**7
_Reader = Callable[[CheckedEnv, Task], Any]


class OnnxController:
    def __init__(self, file: OnnxFile, family: Family) -> None:
        self._file, self._family = file, family
        self._observations, self._actions = family.any_spaces()
        require_supported(self._observations, self._actions)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = (
            1,
            4,
        )  # one thread gives the same bits each time
        self._session = self._tried(
            "load", onnxruntime.InferenceSession, file.content, options, ["CPUExecutionProvider"]
        )
        ports, outputs = self._session.get_inputs(), [port.name for port in self._session.get_outputs()]
        self._carried = {port.name: name for port in ports if (name := _next_of(port.name)) in outputs}
        rest = [name for name in outputs if name not in self._carried.values()]
        if not rest:
            raise self._misfit("it has no output for the action")
        self._outputs = [
            next((name for name in rest if name in _ACTION_NAMES), rest[0]),
            *self._carried.values(),
        ]
        self._readers = self._readers_for([port for port in ports if port.name not in self._carried])
        self._zeros = {port.name: self._zeros_for(port) for port in ports}
        action, *states = self._tried("run", self._session.run, self._outputs, self._zeros)
        for name, state in zip(self._carried, states, strict=True):
            if np.shape(state) != self._zeros[name].shape:
                raise self._misfit(
                    f"its output {self._carried[name]!r} has another shape than its input {name!r}"
                )
        self._scores_options = self._are_scores(np.asarray(action))

    def _tried(self, verb: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(
                f"{self._file.name} does not {verb} in ONNX Runtime: {describe(error)}."
            ) from None

    def _misfit(self, cause: str) -> InputError:
        return InputError(f"The ports of {self._file.name} do not fit {self._family.name}: {cause}.")

    def _readers_for(self, ports: list[Any]) -> dict[str, tuple[int, _Reader]]:
        """For each input: how many numbers the environment has for it, and how to get them."""
        space, origin = self._observations, self._file.origin
        parts, known = leaves(space, "observation"), dict[str, tuple[int, _Reader]]()
        for place, (name, leaf) in enumerate(parts):
            reader = (math.prod(leaf.shape or ()), _part_reader(space, place))
            known |= {name: reader, name.removeprefix("observation['").removesuffix("']"): reader}
        if len(ports) == 1:
            flat = (spaces.flatdim(space), lambda env, task: flattened(space, env.observation))
            is_raw = len(parts) == 1 and _size(ports[0]) != flat[0]
            return {ports[0].name: known[parts[0][0]] if is_raw else flat}
        known.setdefault("reward", (1, lambda env, task: env.reward))
        if origin and (names := origin.task_inputs):
            self._family.require_numeric(names)
            known["task"] = (len(names), lambda env, task: [task.parameters[name] for name in names])
        if not isinstance(self._actions, spaces.Box):
            codec = DiscreteActions(self._actions)  # type: ignore[arg-type]
            free = np.ones(codec.distribution.outputs)
            known["mask"] = (
                len(free),
                lambda env, task: free if (mask := env.mask()) is None else read(codec.allowed, mask),
            )
        if stray := [port.name for port in ports if port.name not in known]:
            raise self._misfit(
                f"nothing feeds its input {stray[0]!r}. The inputs may be {', '.join(known)}, or a state "
                "NAME with an output next_NAME. An older export with a task input must be exported again"
            )
        return {port.name: known[port.name] for port in ports}

    def _zeros_for(self, port: Any) -> np.ndarray:
        dtype = _TYPES.get(port.type.removeprefix("tensor(").removesuffix(")"))
        size = self._readers[port.name][0] if port.name in self._readers else _size(port)
        if dtype is None or size != _size(port) or size > _LARGEST_STATE:
            raise self._misfit(f"its input {port.name!r} is {port.type} {port.shape}, for {size:,} numbers")
        return np.zeros(_shape(port), dtype)

    def _are_scores(self, action: np.ndarray) -> bool:
        space = self._actions
        if action.dtype.kind in "biuf" and action.size == math.prod(space.shape or ()):
            return False
        if isinstance(space, spaces.Discrete) and action.dtype.kind == "f" and action.size == space.n:
            return True
        raise self._misfit(
            f"its output {self._outputs[0]!r} has shape {action.shape}, and the actions are {space}"
        )

    @property
    def words(self) -> str:
        words = f"the ONNX model {self._file.name} (SHA-256 {self._file.sha256[:12]})"
        words += ", from a state of zeros" * bool(self._carried)
        return words + ", taking the action with the highest output" * self._scores_options

    def begin(self, task: Task) -> Callable[[CheckedEnv], Any]:
        inputs = dict(self._zeros)

        def act(env: CheckedEnv) -> Any:
            for name, (_, reader) in self._readers.items():
                inputs[name] = np.asarray(reader(env, task), inputs[name].dtype).reshape(inputs[name].shape)
            action, *states = called("controller", self._session.run, self._outputs, inputs)
            inputs.update(zip(self._carried, states, strict=True))
            return self._decoded(action)

        return act

    def _decoded(self, output: np.ndarray) -> Any:
        space: Any = self._actions
        if not np.isfinite(output).all():
            raise BrokenEpisodeError("the controller returned an action with NaN or infinity")
        values = (np.argmax(output) + space.start if self._scores_options else output).reshape(space.shape)
        action = values.astype(space.dtype)
        if action.dtype.kind != "f" and not np.array_equal(action, values):
            raise self._misfit(f"it gave {values.tolist()}, and the actions are {space}")
        return int(action) if isinstance(space, spaces.Discrete) else action


def _next_of(state: str) -> str:
    return state.removesuffix("_in") + "_out" if state.endswith("_in") else f"next_{state}"


def _shape(port: Any) -> list[int]:
    """An axis of any length is the batch."""
    return [side if isinstance(side, int) else 1 for side in port.shape]


def _size(port: Any) -> int:
    return math.prod(_shape(port))


def _part_reader(space: spaces.Space, place: int) -> _Reader:
    return lambda env, task: list(_parts(space, env.observation))[place]


def _parts(space: spaces.Space, value: Any) -> Iterator[Any]:
    """In the order of `leaves`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space.spaces if isinstance(space, spaces.Dict) else range(len(space)):
            yield from _parts(space[key], value[key])  # type: ignore[index]
    else:
        yield value
