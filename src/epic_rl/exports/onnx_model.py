"""One deterministic controller as an ONNX model: raw observations in, valid actions out."""

from collections.abc import Sequence
from importlib.metadata import version
from itertools import accumulate
from typing import Any

import numpy as np
from gymnasium import spaces
from onnx import ModelProto, ValueInfoProto, helper

from epic_rl.errors import InputError
from epic_rl.exports.tracing import Graph, Tensor
from epic_rl.policies.actions import BoxActions, DiscreteActions
from epic_rl.policies.network import FeatureScores
from epic_rl.policies.spaces import leaves
from epic_rl.policies.world import World

# Old enough for the runtimes that ship on controllers.
_OPSET, _IR_VERSION = 17, 8


class _Model:
    def __init__(self) -> None:
        self.graph = Graph()
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []

    def take(self, name: str, shape: Sequence[int]) -> Tensor:
        self.inputs.append(_port(name, np.float32, shape))
        return Tensor(self.graph, name)

    def give(self, name: str, tensor: Tensor, dtype: Any, shape: Sequence[int]) -> None:
        self.graph.asarray(tensor.rows(*shape), dtype)
        self.graph.nodes[-1].output[0] = name
        self.outputs.append(_port(name, dtype, shape))


def _port(name: str, dtype: Any, shape: Sequence[int]) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


def onnx_model(world: World, weights: np.ndarray, masked: bool) -> ModelProto:
    blueprint, model = world.blueprint, _Model()
    graph, senses, actions, body = model.graph, blueprint.senses, blueprint.actions, blueprint.network.body
    parts = dict(leaves(blueprint.observation_space, "observation"))
    raw = {name: model.take(name, space.shape or ()) for name, space in parts.items()}
    observation = graph.concatenate([_flat(raw[name], space) for name, space in parts.items()], axis=-1)
    reward, memory = None, senses.begin(np)
    widths = [len(part) for part in memory]
    if senses.history:
        reward, state = model.take("reward", ()), model.take("state", (sum(widths),))
        memory = type(memory)(*_pieces(state, widths))
    task = model.take("task", (len(senses.task_inputs),)) if senses.task_inputs else None
    recall = blueprint.network.recall(graph, weights, world.normaliser)
    inputs, memory = senses.sense(graph, memory, observation, reward, task, recall)
    inputs = world.normaliser.apply(graph, inputs)
    if isinstance(body, FeatureScores):
        outputs = (inputs.rows(body.actions, body.size) @ weights[: body.size, None]).rows(-1)
    else:
        outputs = body.apply(graph, body.unpack(weights), inputs)

    if isinstance(actions, BoxActions):
        if masked:
            raise InputError("--masked needs discrete actions, but the action space is a Box. Leave it out.")
        action, code = _bounded(outputs, actions), graph.tanh(outputs)
    else:
        mask = model.take("mask", (actions.head.outputs,)) if masked else _observed_mask(raw, parts, actions)
        action, code = _likeliest(outputs, actions, mask)
    space = blueprint.action_space
    is_real = np.issubdtype(space.dtype or int, np.floating)
    model.give("action", action, np.float32 if is_real else np.int64, space.shape or ())
    if senses.history:
        memory = memory._replace(steps=memory.steps + 1, action=code)
        model.give("next_state", graph.concatenate(memory, axis=-1), np.float32, (sum(widths),))
    return helper.make_model(
        helper.make_graph(graph.nodes, "policy", model.inputs, model.outputs),
        producer_name="epic-rl",
        producer_version=version("epic-rl"),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )


def _pieces(tensor: Tensor, widths: Sequence[int]) -> list[Tensor]:
    return [tensor[..., end - width : end] for width, end in zip(widths, accumulate(widths), strict=True)]


def _one_hot(values: Tensor, sizes: Sequence[int], starts: Any) -> Tensor:
    graph = values.graph
    options = np.concatenate([start + np.arange(n) for n, start in zip(sizes, starts, strict=True)])
    repeated = graph.node("Gather", values, np.repeat(np.arange(len(sizes)), sizes).tolist(), axis=1)
    return graph.asarray(graph.node("Equal", repeated, options), np.float32)


def _flat(raw: Tensor, space: spaces.Space) -> Tensor:
    """As `gymnasium.spaces.flatten`."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return _one_hot(raw.rows(-1), np.ravel(sizes).tolist(), np.ravel(space.start))
    return raw.rows(-1)


def _bounded(outputs: Tensor, actions: BoxActions) -> Tensor:
    graph = outputs.graph
    unit = graph.where(actions.squashed, graph.tanh(outputs), outputs)
    action = graph.minimum(graph.maximum(unit * actions.reach + actions.middle, actions.low), actions.high)
    return graph.node("Round", action) if actions.whole else action


def _observed_mask(
    raw: dict[str, Tensor], parts: dict[str, spaces.Space], actions: DiscreteActions
) -> Tensor | None:
    """An observation's own "action_mask" entry binds the policy unasked."""
    names = [name for name in parts if name.startswith("observation['action_mask']")]
    if not names:
        return None
    if sum(np.prod(parts[name].shape or ()) for name in names) != actions.head.outputs:
        raise InputError("The observation's action_mask is not a flag for each option. Export with --masked.")
    return raw[names[0]].graph.concatenate([raw[name].rows(-1) for name in names], axis=-1)


def _likeliest(logits: Tensor, actions: DiscreteActions, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """The action, and its one-hot code."""
    graph, sizes = logits.graph, actions.head.sizes
    if mask is not None:
        logits = graph.where(mask.rows(-1), logits, -np.inf)
    best = [graph.node("ArgMax", group, axis=-1) for group in _pieces(logits, sizes)]
    choice = graph.asarray(graph.concatenate(best, axis=-1), np.float32)
    return choice + actions.start, _one_hot(choice, sizes, np.zeros(len(sizes)))
