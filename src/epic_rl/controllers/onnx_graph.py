"""Looking through an ONNX model, and seeding the operators in it that draw at random."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message

_RANDOM = {
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Multinomial",
    "Bernoulli",
}
_SEEDS = 2**24  # an operator's seed is a float32, which holds every whole number up to here


def parts(message: Any) -> Iterator[Any]:
    """At any depth, since subgraphs, attributes and functions hold tensors and nodes too."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from parts(part)


def random_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Dropout draws only when its third input says that the model is training."""
    nodes = [part for part in parts(model) if isinstance(part, onnx.NodeProto)]
    return [n for n in nodes if n.op_type in _RANDOM or (n.op_type == "Dropout" and len(n.input) == 3)]


def seed_nodes(nodes: list[onnx.NodeProto], seed: int) -> None:
    rng = np.random.default_rng(seed)
    for node in nodes:
        own = int(rng.integers(1, _SEEDS))
        attributes = [attribute for attribute in node.attribute if attribute.name != "seed"]
        attributes.append(
            onnx.helper.make_attribute("seed", own if node.op_type == "Dropout" else float(own))
        )
        node.ClearField("attribute")
        node.attribute.extend(attributes)
