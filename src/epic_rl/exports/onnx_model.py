"""One deterministic controller as an ONNX model: raw observations in, valid actions out."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from onnx import ModelProto, ValueInfoProto, helper

from epic_rl.envs.spaces import leaves
from epic_rl.errors import InputError
from epic_rl.exports.tracing import Graph, Tensor
from epic_rl.nn.network import split
from epic_rl.policies.actions import BoxActions, DiscreteActions
from epic_rl.policies.encoder import Timestep
from epic_rl.policies.posterior import WeightPosterior

# Old enough for the runtimes that ship on controllers.
_OPSET, _IR_VERSION = 17, 8


class _Ports:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []

    def take(self, name: str, shape: Sequence[int]) -> Tensor:
        self.inputs.append(_port(name, np.float32, shape))
        return Tensor(self._graph, name)

    def give(self, name: str, tensor: Tensor, dtype: Any, shape: Sequence[int]) -> None:
        self._graph.asarray(tensor.reshape(0, *shape), dtype)
        self._graph.nodes[-1].output[0] = name
        self.outputs.append(_port(name, dtype, shape))


def _port(name: str, dtype: Any, shape: Sequence[int]) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


def onnx_model(posterior: WeightPosterior, weights: np.ndarray, masked: bool) -> ModelProto:
    model, graph = posterior.model, Graph()
    ports, codec, sizes, known = _Ports(graph), model.codec, model.carry_sizes, len(model.encoder.task_inputs)
    parts = dict(leaves(model.observation_space, "observation"))
    raw = {name: ports.take(name, space.shape or ()).reshape(0, -1) for name, space in parts.items()}
    observation = graph.concatenate([_flat(raw[name], space) for name, space in parts.items()], axis=-1)
    reward = ports.take("reward", ()) if model.reads_reward else None
    carry = split(ports.take("state", (sum(sizes.values()),)), sizes) if sizes else {}
    task, mask = ports.take("task", (known,)) if known else None, None
    if isinstance(codec, DiscreteActions):
        mask = (
            ports.take("mask", (codec.distribution.outputs,)) if masked else _observed_mask(raw, parts, codec)
        )
    elif masked:
        raise InputError("--masked needs discrete actions, but the action space is a Box. Leave it out.")

    params = model.unpack(weights, posterior.normaliser)
    step, carry = model.step(graph, params, carry, Timestep(observation, reward, task, mask), None)

    action = codec.bounded(graph, step.action) if isinstance(codec, BoxActions) else step.action + codec.start
    is_real = np.issubdtype(model.action_space.dtype or int, np.floating)
    ports.give("action", action, np.float32 if is_real else np.int64, model.action_space.shape or ())
    if sizes:
        state = graph.concatenate([carry[name] for name in sizes], axis=-1)
        ports.give("next_state", state, np.float32, (sum(sizes.values()),))
    return helper.make_model(
        helper.make_graph(graph.nodes, "policy", ports.inputs, ports.outputs),
        producer_name="epic-rl",
        producer_version=version("epic-rl"),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )


def _flat(raw: Tensor, space: spaces.Space) -> Tensor:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        options = DiscreteActions(space)
        return cast(Tensor, options.distribution.code(raw.graph, raw - options.start))
    return raw


def _observed_mask(
    raw: dict[str, Tensor], parts: dict[str, spaces.Space], codec: DiscreteActions
) -> Tensor | None:
    """An observation's own "action_mask" entry binds the policy unasked."""
    names = [name for name in parts if name.startswith("observation['action_mask']")]
    if not names:
        return None
    if sum(np.prod(parts[name].shape or ()) for name in names) != codec.distribution.outputs:
        raise InputError("The observation's action_mask is not a flag for each option. Export with --masked.")
    return raw[names[0]].graph.concatenate([raw[name] for name in names], axis=-1)
