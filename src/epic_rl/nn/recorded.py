"""A user's network, recorded once as a list of operations.

The list is plain data, so a policy file holds the whole network, and playing it runs none of the user's code.
Each operation is a line such as "dense x0 64". The inputs are x0, and line n gives xn.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from epic_rl.errors import InputError, located, unknown
from epic_rl.nn.distributions import Array
from epic_rl.nn.layers import Layers, initial_layers, layers_size, unpack_layers

# These have the same names in NumPy, in JAX and in the ONNX tracer.
_UNARY = ("tanh", "sin", "cos", "exp", "log", "sqrt", "abs")
_BINARY = ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum")
_FUNCTIONS = (*_UNARY, "maximum", "minimum", "relu", "sigmoid", "dense", "concatenate", "sum", "mean")
_MOST_OPERATIONS = 1000
_MOST_ENTRIES = 32_768  # in one array, unless the inputs are many

_ARRAY = r"x\d+"
_OPERAND = rf"(?:{_ARRAY}|-?\d[\d.]*(?:e[+-]\d+)?)"
_BOUND = r"(?:-?\d+|None)"
_LINE = re.compile(
    "|".join(
        [
            rf"(?:{'|'.join(_UNARY)}|sum|mean|output) {_ARRAY}",
            rf"(?:{'|'.join(_BINARY)}) (?:{_ARRAY} {_OPERAND}|{_OPERAND} {_ARRAY})",
            rf"dense {_ARRAY} [1-9]\d*",
            rf"slice {_ARRAY} {_BOUND} {_BOUND}",
            rf"concatenate(?: {_ARRAY})+",
        ]
    )
)


def _operator(name: str, reflected: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        operands = (other, self) if reflected else (self, other)
        return self.recorder.elementwise(name, *operands)

    return method


@dataclass(frozen=True, eq=False)
class Symbol:
    """Stands for an array while a network is recorded. Its last axis holds one step's features."""

    recorder: "Recorder"
    name: str

    __array_ufunc__ = None  # so that a NumPy number leaves the operation to this class

    __add__ = _operator("add")
    __radd__ = _operator("add", reflected=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", reflected=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", reflected=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", reflected=True)
    __pow__ = _operator("power")

    def __neg__(self) -> "Symbol":
        return self * -1

    def __getitem__(self, index: Any) -> "Symbol":
        match index:
            case (first, slice(start=int() | None, stop=int() | None, step=None) as part) if first is ...:
                return self.recorder.record("slice", self.name, part.start, part.stop)
        raise TypeError("an array can be sliced only as x[..., start:stop]")

    def __bool__(self) -> bool:
        raise TypeError("a network cannot branch on an array")

    def __eq__(self, other: object) -> bool:
        raise TypeError("a network cannot compare arrays")


class Recorder:
    """The `nn` that a user's network is written with."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        if name not in (*_UNARY, *_BINARY):
            raise AttributeError(str(unknown("function", name, _FUNCTIONS, prefix="nn.")))
        return partial(self.elementwise, name)

    def record(self, *words: Any) -> Symbol:
        line = " ".join(map(str, words))
        if not _LINE.fullmatch(line):
            raise TypeError(f"nn.{words[0]} cannot take those arguments")
        self.lines.append(line)
        return Symbol(self, f"x{len(self.lines)}")

    def elementwise(self, name: str, *operands: Any) -> Symbol:
        return self.record(name, *map(_word_for, operands))

    def dense(self, inputs: Symbol, width: int) -> Symbol:
        return self.record("dense", _word_for(inputs), width)

    def concatenate(self, parts: Sequence[Symbol]) -> Symbol:
        return self.record("concatenate", *map(_word_for, parts))

    def sum(self, inputs: Symbol) -> Symbol:
        return self.record("sum", _word_for(inputs))

    def mean(self, inputs: Symbol) -> Symbol:
        return self.record("mean", _word_for(inputs))

    def relu(self, inputs: Symbol) -> Symbol:
        return self.maximum(inputs, 0)

    def sigmoid(self, inputs: Symbol) -> Symbol:
        return 0.5 + 0.5 * self.tanh(inputs / 2)


def _word_for(operand: Any) -> str:
    if isinstance(operand, Symbol):
        return operand.name
    if isinstance(operand, Real) and math.isfinite(operand):
        return repr(float(operand))
    raise TypeError(f"an operand must be one of the network's arrays or one finite number, not {operand!r}")


def record_network(function: Callable[[Any, Any], Any]) -> tuple[str, ...]:
    """`function(nn, inputs)` gives the features, from which one more dense layer makes the outputs."""
    recorder = Recorder()
    try:
        features = function(recorder, Symbol(recorder, "x0"))
    except Exception as error:
        raise InputError(
            f"The network cannot be recorded: {located(error)}. Write it as network(nn, inputs), with "
            f"arithmetic, slices of the last axis, and nn's {', '.join(_FUNCTIONS)}."
        ) from error
    if not isinstance(features, Symbol):
        raise InputError(f"The network must return its last features, not {features!r}.")
    recorder.record("output", features.name)
    return tuple(recorder.lines)


class _Operation(NamedTuple):
    name: str
    arguments: tuple[Any, ...]  # the name of an array, a number, or None for an open end of a slice
    width: int  # of its result


@dataclass(frozen=True)
class RecordedNetwork:
    """It serves wherever an `MLP` does. Its weights are those of its dense layers, in order."""

    lines: tuple[str, ...]
    inputs: int
    outputs: int

    @property
    def size(self) -> int:
        return layers_size(self._shapes)

    def initial(self, rng: np.random.Generator, output_gain: float) -> np.ndarray:
        return initial_layers(self._shapes, rng, output_gain)

    def unpack(self, weights: Array) -> Layers:
        return unpack_layers(self._shapes, weights)

    def apply(self, xp: Any, layers: Layers, inputs: Array) -> Array:
        arrays = {"x0": inputs}
        unused_layers = iter(layers)
        for number, (name, arguments, _) in enumerate(self._operations, start=1):
            operands = [arrays.get(argument, argument) for argument in arguments]
            if name in ("dense", "output"):
                matrix, bias = next(unused_layers)
                result = operands[0] @ matrix + bias
            elif name == "slice":
                result = operands[0][..., operands[1] : operands[2]]
            elif name == "concatenate":
                result = xp.concatenate(operands, axis=-1)
            elif name == "sum":
                result = xp.sum(operands[0], axis=-1)[..., None]
            elif name == "mean":
                result = xp.sum(operands[0], axis=-1)[..., None] / self._widths[arguments[0]]
            else:
                result = getattr(xp, name)(*operands)
            arrays[f"x{number}"] = result
        return result

    @cached_property
    def _widths(self) -> dict[str, int]:
        widths = [self.inputs, *(operation.width for operation in self._operations)]
        return {f"x{number}": width for number, width in enumerate(widths)}

    @cached_property
    def _shapes(self) -> list[tuple[int, int]]:
        return [
            (self._widths[operation.arguments[0]], operation.width)
            for operation in self._operations
            if operation.name in ("dense", "output")
        ]

    @cached_property
    def _operations(self) -> list[_Operation]:
        """The lines may come from a file, so each is checked."""
        outputs = [line for line in self.lines if line.startswith("output ")]
        if outputs != list(self.lines[-1:]) or not 0 < len(self.lines) <= _MOST_OPERATIONS:
            raise InputError(
                f"policy.network must end with its one output, within {_MOST_OPERATIONS:,} lines."
            )
        widths = {"x0": self.inputs}
        operations = []
        for number, line in enumerate(self.lines, start=1):
            try:
                operation = self._parsed(line, widths)
            except ValueError as error:
                raise InputError(
                    f"Line {number} of policy.network, {line[:80]!r}, cannot be used on {self.inputs} "
                    f"inputs: {error}. Mend the network."
                ) from None
            widths[f"x{number}"] = operation.width
            operations.append(operation)
        return operations

    def _parsed(self, line: str, widths: dict[str, int]) -> _Operation:
        if not _LINE.fullmatch(line):
            raise ValueError("it is not an operation")
        name, *words = line.split()
        arrays = [word for word in words if word.startswith("x")]
        if not set(arrays) <= widths.keys():
            raise ValueError("it reads an array that no earlier line gives")
        given = [widths[array] for array in arrays]

        arguments: list[Any] = list(words)
        if name == "output":
            width = self.outputs
        elif name == "dense":
            width = int(words[1])
        elif name == "slice":
            arguments[1:] = _slice_ends(words[1:], given[0])
            width = arguments[2] - arguments[1]
        elif name == "concatenate":
            width = sum(given)
        elif name in ("sum", "mean"):
            width = 1
        elif len(set(given) - {1}) > 1:
            raise ValueError(f"its arrays have {given[0]} and {given[1]} entries")
        else:
            arguments = [word if word in arrays else float(word) for word in words]
            width = max(given)

        if not 0 < width <= max(_MOST_ENTRIES, 4 * self.inputs):
            raise ValueError(f"its result would have {max(width, 0):,} entries")
        return _Operation(name, tuple(arguments), width)


def _slice_ends(words: Sequence[str], width: int) -> tuple[int, int]:
    ends = [None if word == "None" else int(word) for word in words]
    if any(end is not None and abs(end) > width for end in ends):
        raise ValueError(f"it reaches past the array's {width} entries")
    start, stop, _ = slice(*ends).indices(width)
    return start, stop
