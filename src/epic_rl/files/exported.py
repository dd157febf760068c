"""The kinds of file that hold one exported controller."""

from pathlib import Path
from typing import TYPE_CHECKING

from epic_rl.errors import require_extra
from epic_rl.files.c_file import CFile, read_c

if TYPE_CHECKING:
    from epic_rl.files.onnx_file import OnnxFile

SUFFIXES = (".onnx", ".c")


def read_export(path: Path) -> "OnnxFile | CFile":
    if path.suffix.lower() == ".c":
        return read_c(path)
    require_extra("onnxruntime", "onnx")
    require_extra("onnx", "onnx")
    from epic_rl.files.onnx_file import read_onnx

    return read_onnx(path)
