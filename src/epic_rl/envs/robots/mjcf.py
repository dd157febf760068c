"""A MuJoCo model's files, and compiling it afresh so that every derived constant follows an edit."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError

# These arrays of MjModel only shape its picture, or locate its text.
_LOOKS = ("tex_", "mat_", "light_", "cam_", "skin_", "name", "_sizes")
_LOOKS_ENDINGS = ("_rgba", "_matid", "_pathadr")


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, ElementTree.ParseError, mujoco.FatalError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"MuJoCo cannot compile {path}: {cause}.") from None


def model_files(path: str) -> list[Path]:
    """The file itself, and then all that it includes or loads."""
    limits.require_file(Path(path), limits.MODEL_BYTES)
    with _explained(path):
        ElementTree.parse(path)  # its errors give the line
        listed = {Path(os.path.normpath(each)) for each in mujoco.mju_getXMLDependencies(path)}
    present = {file for file in listed if file.is_file()}
    _require_small(path, present)
    try:
        # That list looks for an asset in fewer places than the compiler does.
        present |= _compiled_assets(path)
    except ValueError as error:
        # Any other fault is reported by whoever needs the compiled model.
        if missing := sorted(file for file in listed - present if file.name in str(error)):
            raise InputError(
                f"{path} needs the file {missing[0]}, which is missing. Restore it, or correct its path."
            ) from None
    _require_small(path, present)
    return list(dict.fromkeys([Path(path), *sorted(present)]))


def _compiled_assets(path: str) -> set[Path]:
    names = _compile(mujoco.MjSpec.from_file(path)).paths.split(b"\0")
    files = {Path(os.path.normpath(os.fsdecode(name))) for name in names}
    return {file for file in files if file.is_file()}


def _require_small(path: str, files: set[Path]) -> None:
    if sum(file.stat().st_size for file in files) > limits.MODEL_BYTES:
        raise InputError(f"{path} and its assets are over the limit of {limits.MODEL_BYTES // 2**20} MiB.")


def compiled(path: str, version: object, *edits: Callable[[Any], None], textured: bool = False) -> Any:
    """The MjModel after each edit has changed its MjSpec. `version` must change when the files do."""
    with _explained(path):
        spec = _parsed(path, version, textured).copy()
        for edit in edits:
            edit(spec)
        return _compile(spec)


def previewed(spec: Any) -> Any:
    """The MjModel as the spec stands. Compiling the spec itself would fuse its bodies and discard geoms."""
    return _compile(spec.copy())


def previewed_with_ids(spec: Any, plural: str) -> tuple[Any, list[int]]:
    """Also the id in that model of each of the spec's "joints" or "actuators"."""
    copy = spec.copy()
    elements = list(getattr(copy, plural))
    model = _compile(copy)
    return model, [element.id for element in elements]


def _compile(spec: Any) -> Any:
    if spec.compiler.settotalmass <= 0:
        return spec.compile()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*settotalmass")  # deprecated, but Gymnasium's files use it
        return spec.compile()


@lru_cache(maxsize=8)
def _parsed(path: str, version: object, textured: bool) -> Any:
    # A copy of a spec silently drops whatever refers to a missing name, so one is compiled as it is.
    _compile(mujoco.MjSpec.from_file(path))
    spec = mujoco.MjSpec.from_file(path)
    if not textured:  # they take most of a small model's time to compile, and most of its memory
        for material in spec.materials:
            material.textures = [""] * len(material.textures)
        for light in spec.lights:
            light.texture = ""
        for texture in list(spec.textures):
            spec.delete(texture)
    return spec


@cache
def physical_arrays() -> list[str]:
    """The names of MjModel's arrays that bear on the simulation."""
    model = mujoco.MjSpec().compile()
    names = [name for name in dir(model) if isinstance(getattr(model, name), np.ndarray)]
    return [name for name in names if not (name.startswith(_LOOKS) or name.endswith(_LOOKS_ENDINGS))]


def difference(model: Any, other: Any) -> str | None:
    """The name of an array or an option in which two models differ by more than rounding."""
    # Rounding alone can reorder a tree of bounding boxes.
    arrays = [name for name in physical_arrays() if not name.startswith("bvh_")]
    options = [name for name in dir(model.opt) if not name.startswith("_")]
    for first, second, names in ((model, other, arrays), (model.opt, other.opt, options)):
        for name in names:
            if not _is_close(getattr(first, name), getattr(second, name)):
                return name
    return None


def _is_close(first: Any, second: Any) -> bool:
    if np.array_equal(first, second):
        return True
    if np.shape(first) != np.shape(second):
        return False
    return bool(np.allclose(first, second, rtol=1e-9, atol=1e-12, equal_nan=True))
