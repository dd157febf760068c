"""An ONNX file as data: standard operators, no outside files, and where it came from."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError, Message
from pydantic import BaseModel, NonNegativeInt

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.files.archive import damage_reported

ORIGIN_KEY = "epic_rl.origin"
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


class Origin(BaseModel):
    """What an export says of itself. Anyone can edit that, so a certificate goes by the file's own hash."""

    weights: str
    draw: int | str
    lineage: list[NonNegativeInt]
    splits: list[str]
    task_inputs: list[str]
    family: str | None = None
    method: str | None = None
    requirement: dict[str, Any] | None = None


class OnnxFile(NamedTuple):
    name: str
    content: bytes
    sha256: str
    origin: Origin | None


def read_onnx(path: Path) -> OnnxFile:
    limits.require_file(path, limits.ONNX_BYTES)
    content = path.read_bytes()
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise InputError(f"{path} is not an ONNX model, or is damaged. Export it again.")
    own_functions = {(function.domain, function.name) for function in model.functions}
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise InputError(
                f"{path} keeps its weights in another file, which a certificate of this one would not cover. "
                "Join them with onnx.save(onnx.load(path), new_path)."
            )
        is_node = isinstance(part, onnx.NodeProto)
        if (
            is_node
            and part.domain not in _STANDARD_DOMAINS
            and (part.domain, part.op_type) not in own_functions
        ):
            raise InputError(
                f"{path} uses the custom operator {part.domain[:80]}.{part.op_type[:80]}. "
                "Export it with standard operators only."
            )
    stated = {entry.key: entry.value for entry in model.metadata_props}.get(ORIGIN_KEY)
    with damage_reported(path):
        origin = Origin.model_validate_json(stated) if stated else None
    return OnnxFile(path.name, content, hashlib.sha256(content).hexdigest(), origin)


def _parts(message: Any) -> Iterator[Any]:
    """At any depth, since subgraphs, attributes and functions hold tensors and nodes too."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _parts(part)
