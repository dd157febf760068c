"""Setting a task's parameters on an environment that is already built."""

import inspect
import sys
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import gymnasium
import numpy as np

from epic_rl.errors import InputError, unknown

# Masses, inertias and collision bounds follow these only when MuJoCo compiles a model.
_COMPILED = ("geom_size", "geom_pos", "geom_quat", "geom_type", "mesh_vert", "mesh_scale")


def public_attributes(owner: object) -> dict[str, Any]:
    found = inspect.getmembers_static(owner)
    return {name: value for name, value in found if not name.startswith("_") and not callable(value)}


def set_attributes(env: gymnasium.Env, values: Mapping[str, Any]) -> None:
    for name, value in sorted(values.items()):
        path, _, last = name.rpartition(".")
        try:
            owner = attrgetter(path)(env) if path else env
        except AttributeError:
            raise unknown("attribute", name, public_attributes(env), "family.attributes.") from None
        if not hasattr(owner, last):
            prefix = f"family.attributes.{name.removesuffix(last)}"
            raise unknown("attribute", last, public_attributes(owner), prefix)
        if type(owner).__module__.startswith("mujoco"):
            _set_mujoco_field(owner, last, value, f"family.attributes.{name}")
        else:
            setattr(owner, last, _like(getattr(owner, last), value))


def _like(old: Any, value: Any) -> Any:
    """Arithmetic on a list would repeat or join it, where the environment means an array."""
    if isinstance(old, np.ndarray) and isinstance(value, list | tuple):
        return np.array(value, old.dtype if old.dtype.kind == "f" else None)
    return value


def _set_mujoco_field(owner: Any, field: str, value: Any, key: str) -> None:
    mujoco = sys.modules["mujoco"]
    old = np.asarray(getattr(owner, field))
    new = np.asarray(value)
    if field in _COMPILED:
        raise InputError(
            f"{key} cannot be set on a built model, whose masses and collision bounds would not follow. "
            "Use family.physics, or edit the XML in a factory and vary that factory's argument."
        )
    if new.shape != old.shape and max(new.size, old.size) > 1:
        raise InputError(f"{key} holds an array of shape {old.shape}, so give all of it, not {value!r}.")
    if old.dtype.kind in "iub" and (new != np.round(new)).any():
        raise InputError(f"{key} holds whole numbers, so it cannot be {value!r}.")
    setattr(owner, field, value)
    if isinstance(owner, mujoco.MjModel):
        mujoco.mj_setConst(owner, mujoco.MjData(owner))
