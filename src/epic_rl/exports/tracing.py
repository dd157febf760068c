"""Just enough of NumPy, recorded as ONNX nodes, for the policy's own code to write its graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper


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

    def asarray(self, tensor: "Tensor", dtype: Any) -> "Tensor":
        return self.node("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def concatenate(self, tensors: Any, axis: int) -> "Tensor":
        return self.node("Concat", *tensors, axis=axis)

    def where(self, flags: Any, one: Any, other: Any) -> "Tensor":
        return self.node("Where", self.asarray(flags, bool), one, other)

    def minimum(self, one: Any, other: Any) -> "Tensor":
        return self.node("Min", one, other)

    def maximum(self, one: Any, other: Any) -> "Tensor":
        return self.node("Max", one, other)

    def abs(self, tensor: "Tensor") -> "Tensor":
        return self.node("Abs", tensor)

    def sqrt(self, tensor: "Tensor") -> "Tensor":
        return self.node("Sqrt", tensor)

    def tanh(self, tensor: "Tensor") -> "Tensor":
        return self.node("Tanh", tensor)


def _binary(operator: str) -> Any:
    return lambda self, other: self.graph.node(operator, self, other)


@dataclass(frozen=True)
class Tensor:
    graph: Graph
    name: str

    __add__, __sub__, __mul__ = _binary("Add"), _binary("Sub"), _binary("Mul")
    __truediv__, __matmul__ = _binary("Div"), _binary("MatMul")

    def __getitem__(self, index: tuple[Any, slice | None]) -> "Tensor":
        """Only `[..., start:stop]` and `[..., None]`."""
        _, last = index
        if last is None:
            return self.graph.node("Unsqueeze", self, [-1])
        return self.graph.node("Slice", self, [last.start or 0], [last.stop or 2**62], [-1])

    def rows(self, *shape: int) -> "Tensor":
        """With this shape after the batch's axis."""
        return self.graph.node("Reshape", self, [0, *shape])
