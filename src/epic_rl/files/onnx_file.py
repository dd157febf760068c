"""An ONNX file as data: standard operators, no outside files, and where it came from."""

import hashlib
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from epic_rl import limits
from epic_rl.controllers.foreign import ForeignController
from epic_rl.controllers.onnx_graph import parts
from epic_rl.envs.family import Family
from epic_rl.errors import InputError
from epic_rl.files.archive import damage_reported
from epic_rl.files.origin import Origin

ORIGIN_KEY = "epic_rl.origin"
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


class OnnxFile(NamedTuple):
    name: str
    content: bytes
    sha256: str
    origin: Origin | None

    @property
    def runtime(self) -> str:
        return f"onnxruntime {version('onnxruntime')}"

    def controller(self, family: Family) -> ForeignController:
        """Ports that do not fit the family are refused."""
        from epic_rl.controllers.onnx import OnnxProgram, Plant  # exporting needs no ONNX Runtime

        task_inputs = self.origin.task_inputs if self.origin else []
        family.require_numeric(task_inputs)
        plant = Plant(family.name, *family.any_spaces())
        load = partial(OnnxProgram, self.name, self.content, task_inputs, plant)
        program = load()
        description = f"the ONNX model {self.name} (SHA-256 {self.sha256[:12]}){program.manner}"
        return ForeignController(load, plant.action_space, program.inputs, description)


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
    for part in parts(model):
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
