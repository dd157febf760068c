"""One deterministic controller as C99. A generator translates its ONNX model, and a template wraps that."""

import math
import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from emx_onnx_cgen.compiler import Compiler, CompilerOptions
from jinja2 import Environment, PackageLoader, StrictUndefined
from onnx import ModelProto, TensorProto, ValueInfoProto

from epic_rl import limits
from epic_rl.controllers.compiled_c import Interface
from epic_rl.errors import InputError
from epic_rl.exports.self_test import vectors_for
from epic_rl.files.c_file import Description
from epic_rl.files.origin import Origin
from epic_rl.policies.posterior import WeightPosterior

_TEMPLATES = Environment(
    loader=PackageLoader("epic_rl", "exports"),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_ARRAY = re.compile(r"\btmp\d+_\w+")
_DECLARATION = re.compile(rf"^ +(?P<type>\w+) (?P<name>{_ARRAY.pattern})(?P<shape>[][\d]+);\n", re.MULTILINE)
_SIGNALS = ("reward", "task", "mask")


class CSource(NamedTuple):
    code: str
    header: str
    interface: Interface


def c_source(
    stem: str, model: ModelProto, posterior: WeightPosterior, weights: np.ndarray, origin: Origin
) -> CSource:
    """`model` is the ONNX export of those weights, and `stem` names the functions."""
    if len(weights) > limits.C_WEIGHTS:
        raise InputError(
            f"The policy has {len(weights):,} weights, and C takes at most {limits.C_WEIGHTS:,}."
        )
    interface = _interface(_identifier(stem), model)
    vectors = vectors_for(posterior, weights, interface.inputs)
    values = interface.model_dump() | {
        "NAME": interface.name.upper(),
        "action_type": "float" if interface.is_real else "int32_t",
        "remembers": posterior.model.remembers,
        "comment": Description(interface=interface, origin=origin).comment(),
        "network": _network(model, f"{interface.name}_network"),
        "arguments": _arguments(model),
        "vectors": {name: [list(map(_literal, row)) for row in rows] for name, rows in vectors.items()},
    }
    code, header = (_TEMPLATES.get_template(f"controller.{kind}.jinja").render(values) for kind in "ch")
    return CSource(code, header, interface)


def _identifier(stem: str) -> str:
    name = re.sub(r"\W", "_", stem, flags=re.ASCII)
    return name if name[:1].isalpha() else f"policy_{name}"


def _size(port: ValueInfoProto) -> int:
    return math.prod(side.dim_value for side in port.type.tensor_type.shape.dim[1:])


def _interface(name: str, model: ModelProto) -> Interface:
    sizes = {port.name: _size(port) for port in model.graph.input}
    observed = sum(size for port, size in sizes.items() if port.startswith("observation"))
    action = model.graph.output[0]
    inputs: dict[Any, int] = {"observation": observed} | {
        each: sizes[each] for each in _SIGNALS if each in sizes
    }
    return Interface(
        name=name,
        state=sizes.get("state", 0),
        inputs=inputs,
        actions=_size(action),
        is_real=action.type.tensor_type.elem_type == TensorProto.FLOAT,
    )


def _arguments(model: ModelProto) -> list[str]:
    """For each input of the model. The parts of an observation lie one after another."""
    arguments = []
    offset = 0
    for port in model.graph.input:
        if port.name.startswith("observation"):
            arguments.append(f"observation + {offset}")
            offset += _size(port)
        else:
            arguments.append("state->values" if port.name == "state" else port.name)
    return arguments


def _network(model: ModelProto, name: str) -> str:
    """For a batch of one. All of it is static, so that one program can hold several controllers."""
    single = ModelProto()
    single.CopyFrom(model)
    single.ClearField("metadata_props")  # the generator would copy a user's text into a comment
    for number, port in enumerate(single.graph.input):
        _rename(single, port, f"input_{number}")
    for port in (*single.graph.input, *single.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    # Weights stay in the file, and working arrays on the stack, so that calls may overlap.
    options = CompilerOptions(model_name=name, large_weight_threshold=0, large_temp_threshold_bytes=2**62)
    code: str = Compiler(options).compile(single)
    code = re.sub(r"^extern const .*\n", "", code, flags=re.MULTILINE)
    code = re.sub(rf"^_Bool {name}_load\(.*?^}}\n", "", code, flags=re.MULTILINE | re.DOTALL)
    parts, start, body = code.rpartition(f"void {name}(")
    return (
        re.sub(r"^(?=const )", "static ", parts, flags=re.MULTILINE)
        + f"static {start}{_sharing_arrays(body)}"
    )


def _sharing_arrays(body: str) -> str:
    """The generator gives each result an array of its own, and a chip has little stack.

    After its declarations, the body is one call on each line. An array is free once its last line has run.
    """
    declared = {found["name"]: found for found in _DECLARATION.finditer(body)}
    lines = _DECLARATION.sub("", body).splitlines(keepends=True)
    last_use = {name: number for number, line in enumerate(lines) for name in _ARRAY.findall(line)}
    free = defaultdict[tuple[str, str], list[str]](list)
    places: dict[str, str] = {}
    for number, line in enumerate(lines):
        kinds = {name: (declared[name]["type"], declared[name]["shape"]) for name in _ARRAY.findall(line)}
        for name in [name for name in kinds if name not in places]:
            places[name] = free[kinds[name]].pop() if free[kinds[name]] else name
        for name in [name for name in kinds if last_use[name] == number]:
            free[kinds[name]].append(places[name])
    head, *calls = (_ARRAY.sub(lambda found: places[found[0]], line) for line in lines)
    return "".join([head, *(declared[name][0] for name in dict.fromkeys(places.values())), *calls])


def _rename(model: ModelProto, port: ValueInfoProto, name: str) -> None:
    """A Dict's key may be any text."""
    for node in model.graph.node:
        node.input[:] = [name if each == port.name else each for each in node.input]
    port.name = name


def _literal(value: float) -> str:
    return f"{np.float32(value):.9e}f"
