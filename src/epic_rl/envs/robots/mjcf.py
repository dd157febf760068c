"""A MuJoCo model's files, and compiling it afresh so that every derived constant follows an edit."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco

from epic_rl import limits
from epic_rl.errors import InputError

# MuJoCo quietly restarts a simulation that blows up, and only counts one of these warnings.
DIVERGED = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC", "CTRL")]
UNSTABLE = "the environment became numerically unstable"


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, ElementTree.ParseError, mujoco.FatalError) as error:
        raise InputError(
            f"MuJoCo cannot compile {path}: {' '.join(str(error).split()).rstrip('.')}."
        ) from None


def model_files(path: str) -> list[Path]:
    """The file itself, and then all that it includes or loads."""
    limits.require_file(Path(path), limits.MODEL_BYTES)
    with _explained(path):
        ElementTree.parse(path)  # its errors give the line
        found = sorted(Path(os.path.normpath(each)) for each in mujoco.mju_getXMLDependencies(path))
    if missing := [file for file in found if not file.is_file()]:
        raise InputError(
            f"{path} needs the file {missing[0]}, which is missing. Restore it, or correct its path."
        )
    if sum(file.stat().st_size for file in found) > limits.MODEL_BYTES:
        raise InputError(f"{path} and its assets are over the limit of {limits.MODEL_BYTES // 2**20} MiB.")
    return list(dict.fromkeys([Path(path), *found]))


@lru_cache(maxsize=8)
def _source(path: str, version: object, textured: bool) -> tuple[Any, float]:
    # A copy of a spec silently drops whatever refers to a missing name, so one is compiled as it is.
    _parsed(path, textured)[0].compile()
    return _parsed(path, textured)


def _parsed(path: str, textured: bool) -> tuple[Any, float]:
    """The spec, and apart from it the total mass, since MuJoCo warns of `settotalmass` as it parses."""
    root = ElementTree.parse(path).getroot()
    masses = [
        each.attrib.pop("settotalmass") for each in root.iter("compiler") if "settotalmass" in each.attrib
    ]
    if masses and root.find(".//include") is None:
        spec, total_mass = mujoco.MjSpec.from_string(ElementTree.tostring(root, "unicode")), float(masses[-1])
        spec.modelfiledir = f"{Path(path).parent}{os.sep}"
    else:
        spec = mujoco.MjSpec.from_file(path)
        total_mass, spec.compiler.settotalmass = spec.compiler.settotalmass, -1
    if not textured:  # they take most of a small model's time to compile, and most of its memory
        for material in spec.materials:
            material.textures = [""] * len(material.textures)
        for light in spec.lights:
            light.texture = ""
        for texture in list(spec.textures):
            spec.delete(texture)
    return spec, total_mass


def compiled(
    path: str, version: object, textured: bool, *edits: Callable[[Any, Callable[[], Any]], None]
) -> Any:
    """An MjModel. Each edit gets the spec, and a way to compile it as it is so far.

    `version` is anything that changes when the files do.
    """
    with _explained(path):
        source, total_mass = _source(path, version, textured)
        spec = source.copy()

        def compile_now() -> Any:
            model = spec.compile()
            # Once every inertia is written out, the total has been applied.
            if total_mass > 0 and not all(body.explicitinertial for body in spec.bodies):
                mujoco.mj_setTotalmass(model, total_mass)
                mujoco.mj_setConst(model, mujoco.MjData(model))
            return model

        for edit in edits:
            edit(spec, compile_now)
        return compile_now()
