"""Just enough of NumPy, recorded as ONNX nodes, for the policy's own code to write its graph."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

_OPERATORS = {
    name: name.capitalize() for name in ("abs", "sqrt", "tanh", "exp", "log", "sin", "cos", "equal")
}
_OPERATORS |= {"minimum": "Min", "maximum": "Max", "rint": "Round"}
_OPERATORS |= {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"}


class Graph:
    """Stands in for the `xp` module."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> "Tensor":
        names = [(each if isinstance(each, Tensor) else self._constant(each)).name for each in inputs]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return Tensor(self, output)

    def _constant(self, value: Any) -> "Tensor":
        """A list is of whole numbers, such as a shape. All else is float32."""
        array = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)
        return self.node("Constant", value=numpy_helper.from_array(array))

    def __getattr__(self, name: str) -> Any:
        """The functions that map straight onto an operator."""
        return partial(self.node, _OPERATORS[name])

    def asarray(self, tensor: "Tensor", dtype: Any) -> "Tensor":
        return self.node("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def concatenate(self, tensors: Any, axis: int) -> "Tensor":
        return self.node("Concat", *tensors, axis=axis)

    def where(self, flags: Any, one: Any, other: Any) -> "Tensor":
        return self.node("Where", self.asarray(flags, bool), one, other)

    def sum(self, tensor: "Tensor", axis: int) -> "Tensor":
        return self.node("ReduceSum", tensor, [axis], keepdims=0)

    def argmax(self, tensor: "Tensor", axis: int) -> "Tensor":
        return self.asarray(self.node("ArgMax", tensor, axis=axis, keepdims=0), np.float32)


def _binary(operator: str) -> Any:
    return lambda self, other: self.graph.node(operator, self, other)


@dataclass(frozen=True)
class Tensor:
    graph: Graph
    name: str

    __add__, __sub__, __mul__ = _binary("Add"), _binary("Sub"), _binary("Mul")
    __truediv__, __matmul__, __gt__ = _binary("Div"), _binary("MatMul"), _binary("Greater")

    # As Reshape reads it: the batch's axis, whatever its size, and the rest as one.
    shape = (0, -1)

    def __getitem__(self, index: tuple[Any, slice | np.ndarray | None]) -> "Tensor":
        """Only `[..., start:stop]`, `[..., indices]` and `[..., None]`."""
        _, last = index
        if last is None:
            return self.graph.node("Unsqueeze", self, [-1])
        if isinstance(last, np.ndarray):
            return self.graph.node("Gather", self, last.tolist(), axis=-1)
        return self.graph.node(
            "Slice", self, [last.start or 0], [2**62 if last.stop is None else last.stop], [-1]
        )

    def reshape(self, *shape: int) -> "Tensor":
        return self.graph.node("Reshape", self, list(shape))
