"""Playing an ONNX model as it is: one of our exports, or a plain one from another library."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from gymnasium import spaces

from epic_rl.controllers.foreign import Act, Signals
from epic_rl.controllers.onnx_graph import random_nodes, seed_nodes
from epic_rl.envs.contract import BrokenEpisodeError, called
from epic_rl.envs.spaces import flattened, leaf_values, leaves, require_supported
from epic_rl.envs.tasks import Task
from epic_rl.errors import InputError, describe
from epic_rl.policies.actions import DiscreteActions

# ONNX Runtime reports to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

_TYPES = {"float": np.float32, "double": np.float64, "float16": np.float16, "bool": np.bool_}
_TYPES |= {"int64": np.int64, "int32": np.int32, "uint8": np.uint8}
_ACTION_NAMES = ("action", "actions")
_LARGEST_STATE = 10**7


class Plant(NamedTuple):
    """What the model's ports must fit."""

    name: str
    observation_space: spaces.Space
    action_space: spaces.Space


class _Feed(NamedTuple):
    size: int  # how many numbers the environment has for an input
    read: Callable[[Signals, Task], Any]
    signal: str = "observation"


class OnnxProgram:
    may_keep_state = False

    def __init__(self, name: str, content: bytes, task_inputs: Sequence[str], plant: Plant) -> None:
        require_supported(plant.observation_space, plant.action_space)
        self._name = name
        self._plant = plant
        self._model = onnx.load_model_from_string(content)
        self._random_nodes = random_nodes(self._model)
        self._session = self._tried("load", _session_of, content)
        ports = self._session.get_inputs()
        outputs = [port.name for port in self._session.get_outputs()]
        self._carried = {port.name: name for port in ports if (name := _next_of(port.name)) in outputs}
        self._feeds = self._feeds_for([port for port in ports if port.name not in self._carried], task_inputs)
        self._action_output = self._action_among([n for n in outputs if n not in self._carried.values()])
        self._outputs = [self._action_output, *self._carried.values()]
        self._zeros = {port.name: self._zeros_for(port) for port in ports}
        action, *states = self._tried("run", self._session.run, self._outputs, self._zeros)
        for (port, output), state in zip(self._carried.items(), states, strict=True):
            if np.shape(state) != self._zeros[port].shape:
                raise self._misfit(f"its output {output!r} has another shape than its input {port!r}")
        self._scores_options = self._are_scores(np.asarray(action))

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(feed.signal for feed in self._feeds.values() if feed.signal != "observation")

    @property
    def manner(self) -> str:
        """How it is played, as clauses that follow its name."""
        clauses = []
        if self._carried:
            clauses.append(", from a state of zeros")
        if self._random_nodes:
            clauses.append(", with its random operators seeded anew for each episode")
        if self._scores_options:
            clauses.append(", taking the action with the highest output")
        return "".join(clauses)

    def begin(self, task: Task, seed: int) -> Act:
        inputs = dict(self._zeros)
        session = self._session
        if self._random_nodes:  # a session's generators are seeded only as it is made
            seed_nodes(self._random_nodes, seed)
            session = called("controller", _session_of, self._model.SerializeToString())

        def act(signals: Signals) -> Any:
            for name, feed in self._feeds.items():
                zeros = self._zeros[name]
                inputs[name] = np.asarray(feed.read(signals, task), zeros.dtype).reshape(zeros.shape)
            action, *states = called("controller", session.run, self._outputs, inputs)
            inputs.update(zip(self._carried, states, strict=True))
            return self._decoded(action)

        return act

    def _tried(self, verb: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(f"{self._name} does not {verb} in ONNX Runtime: {describe(error)}.") from None

    def _misfit(self, cause: str) -> InputError:
        return InputError(f"The ports of {self._name} do not fit {self._plant.name}: {cause}.")

    def _action_among(self, outputs: list[str]) -> str:
        if not outputs:
            raise self._misfit("it has no output for the action")
        named = [name for name in outputs if name.lower() in _ACTION_NAMES]
        if len(named or outputs) > 1:
            raise self._misfit(
                f"any of its outputs {', '.join(map(repr, named or outputs))} may be the action. "
                "Name that one 'action', or export it alone"
            )
        return (named or outputs)[0]

    def _feeds_for(self, ports: list[Any], task_inputs: Sequence[str]) -> dict[str, _Feed]:
        """A model with one input for the observation may call it anything."""
        space = self._plant.observation_space
        parts = _part_feeds(space)
        known = _signal_feeds(self._plant.action_space, task_inputs) | parts
        unnamed = [port for port in ports if port.name not in known]
        if len(ports) == 1:
            return {ports[0].name: _whole_feed(space, ports[0])}
        feeds = {port.name: known[port.name] for port in ports if port.name in known}
        if not parts.keys() & feeds.keys():
            fitting = [port for port in unnamed if _size(port) == _whole_feed(space, port).size]
            # With several that fit, the first is spared the blame, since exporters put the observation first.
            if fitting:
                feeds[fitting[0].name] = _whole_feed(space, fitting[0])
        if stray := [port.name for port in ports if port.name not in feeds]:
            raise self._misfit(
                f"nothing feeds its input {stray[0]!r}. Beside the observation, the inputs may be "
                f"{', '.join(known)}, or a state NAME with an output next_NAME, or NAME_in with NAME_out"
                + (". Export it again, so that it names its task's parameters" if "task" in stray else "")
            )
        return feeds

    def _zeros_for(self, port: Any) -> np.ndarray:
        dtype = _TYPES.get(port.type.removeprefix("tensor(").removesuffix(")"))
        size = self._feeds[port.name].size if port.name in self._feeds else _size(port)
        if dtype is None or size != _size(port) or size > _LARGEST_STATE:
            raise self._misfit(f"its input {port.name!r} is {port.type} {port.shape}, for {size:,} numbers")
        return np.zeros(_shape(port), dtype)

    def _are_scores(self, action: np.ndarray) -> bool:
        space = self._plant.action_space
        if action.dtype.kind in "biuf" and action.size == math.prod(space.shape or ()):
            return False
        if isinstance(space, spaces.Discrete) and action.dtype.kind == "f" and action.size == space.n:
            return True
        raise self._misfit(
            f"its output {self._action_output!r} has shape {action.shape}, and the actions are {space}"
        )

    def _decoded(self, output: np.ndarray) -> Any:
        space: Any = self._plant.action_space
        if not np.isfinite(output).all():
            raise BrokenEpisodeError("the controller returned an action with NaN or infinity")
        if self._scores_options:
            return np.argmax(output) + space.start
        values = output.reshape(space.shape)
        return values.astype(space.dtype) if space.dtype.kind == "f" else values


def _session_of(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # one thread gives the same bits each time
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def _next_of(state: str) -> str:
    return state.removesuffix("_in") + "_out" if state.endswith("_in") else f"next_{state}"


def _shape(port: Any) -> list[int]:
    """An axis of any length is the batch."""
    return [side if isinstance(side, int) else 1 for side in port.shape]


def _size(port: Any) -> int:
    return math.prod(_shape(port))


def _whole_feed(space: spaces.Space, port: Any) -> _Feed:
    """The observation, flattened. A Discrete one is one-hot or its value, by the size of the input."""
    if len(leaves(space, "")) == 1 and _size(port) != spaces.flatdim(space):
        return next(iter(_part_feeds(space).values()))
    return _Feed(spaces.flatdim(space), lambda signals, task: flattened(space, signals.observation))


def _part_feeds(space: spaces.Space) -> dict[str, _Feed]:
    """Each part of the observation, by the name that our exports give it, and by its key."""

    def reader(place: int) -> Callable[[Signals, Task], Any]:
        return lambda signals, task: list(leaf_values(space, signals.observation))[place]

    feeds = {}
    for place, (name, leaf) in enumerate(leaves(space, "observation")):
        key = name.removeprefix("observation['").removesuffix("']")
        feeds[name] = feeds[key] = _Feed(math.prod(leaf.shape or ()), reader(place))
    return feeds


def _signal_feeds(action_space: spaces.Space, task_inputs: Sequence[str]) -> dict[str, _Feed]:
    def task_values(signals: Signals, task: Task) -> list[Any]:
        return [task.parameters[name] for name in task_inputs]

    feeds = {"reward": _Feed(1, lambda signals, task: signals.reward, "reward")}
    if task_inputs:
        feeds["task"] = _Feed(len(task_inputs), task_values, "task")
    if not isinstance(action_space, spaces.Box):
        options = DiscreteActions(action_space).distribution.outputs  # type: ignore[arg-type]
        feeds["mask"] = _Feed(options, lambda signals, task: signals.mask, "mask")
    return feeds
