"""[family.physics]: changes to a MuJoCo model by name or pattern, and random pushes."""

import math
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import mujoco
import numpy as np

from epic_rl.errors import InputError, unknown

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "set": lambda old, value: 0 * old + value,
    "scale": lambda old, value: old * value,
    "add": lambda old, value: old + value,
}
_PLURALS = {"body": "bodies", "geom": "geoms", "joint": "joints", "actuator": "actuators"}
_PUSH_SECONDS = 2.0
_ALL = slice(None)


class _Field(NamedTuple):
    attribute: str  # of the spec's element
    entries: slice = slice(0, 1)  # those that a single number changes
    least: float = 0.0
    stage: int = 1  # sizes come first, since masses follow from them


def _by_axis(name: str, field: _Field) -> dict[str, _Field]:
    return {f"{name}_{axis}": field._replace(entries=slice(at, at + 1)) for at, axis in enumerate("xyz")}


_COM, _GRAVITY = _Field("ipos", _ALL, -math.inf), _Field("gravity", slice(2, 3), -math.inf)
_GAIN = _Field("gainprm", least=-math.inf)
_FIELDS = {
    "body": {"mass": _Field("mass", least=1e-12), "inertia": _Field("inertia", _ALL, 1e-15), "com": _COM}
    | _by_axis("com", _COM)
    | {"push": _Field("")},
    "geom": {"size": _Field("size", _ALL, stage=0), "friction": _Field("friction")},
    "joint": {name: _Field(name) for name in ("damping", "armature", "frictionloss", "stiffness")},
    "actuator": {
        "gear": _Field("gear", least=-math.inf),
        "gain": _GAIN,
        "kp": _GAIN._replace(least=0),
        "kv": _Field("biasprm"),
    },
    "option": {"gravity": _GRAVITY, **_by_axis("gravity", _GRAVITY), "push_interval": _Field("", least=1e-6)},
}


class Change(NamedTuple):
    key: str
    kind: str
    pattern: str
    field: str
    operation: str
    value: np.ndarray

    @property
    def rule(self) -> _Field:
        return _FIELDS[self.kind][self.field]

    def applied(self, old: Any, whose: str) -> np.ndarray:
        new = np.array(old, float, ndmin=1)
        entries = slice(len(self.value)) if self.value.ndim else self.rule.entries
        if self.field == "gravity" and self.operation == "scale" and not self.value.ndim:
            entries = _ALL
        if self.value.ndim and (len(self.value) > len(new) or self.field[-2:] in ("_x", "_y", "_z")):
            raise InputError(f"family.physics.{self.key} cannot take {len(self.value)} numbers.")
        new[entries] = _OPERATIONS[self.operation](new[entries], self.value)
        if not (new[entries] >= self.rule.least).all():
            raise InputError(
                f"family.physics.{self.key} would make the {self.field} of {whose} {new[entries].min():.6g}, "
                "which is impossible. Narrow its range."
            )
        return new


def changes_of(physics: Mapping[str, Mapping[str, Any]]) -> list[Change]:
    """From one task's values, such as {"body.torso.mass": {"scale": 1.1}}. Sets come first, and adds last."""
    changes = []
    for key, operations in physics.items():
        kind, _, rest = key.partition(".")
        pattern, _, field = rest.rpartition(".")
        if kind not in _FIELDS:
            raise InputError(f"family.physics.{key}: {unknown('kind', kind, _FIELDS)}")
        if field not in _FIELDS[kind]:
            raise InputError(f"family.physics.{key}: {unknown(f'field of a {kind}', field, _FIELDS[kind])}")
        if bool(pattern) == (kind == "option"):
            raise InputError(f"family.physics.{key} must be written as kind.name.field, or as option.field.")
        for operation, given in operations.items():
            if operation not in _OPERATIONS:
                raise InputError(f"family.physics.{key}: {unknown('operation', operation, _OPERATIONS)}")
            numbers = given if isinstance(given, list | tuple) else [given]
            if not numbers or not all(
                isinstance(n, int | float) and type(n) is not bool and math.isfinite(n) for n in numbers
            ):
                raise InputError(
                    f"family.physics.{key} cannot be {given!r}: it must be a number or a list of them."
                )
            changes.append(Change(key, kind, pattern, field, operation, np.array(given, float)))
    return sorted(
        changes, key=lambda change: (change.rule.stage, [*_OPERATIONS].index(change.operation), change.key)
    )


def _matching(change: Change, names: list[str]) -> list[int]:
    found = [
        at for at, name in enumerate(names) if name == change.pattern or fnmatchcase(name, change.pattern)
    ]
    if not found:
        raise InputError(
            f"family.physics.{change.key} matches nothing. "
            f"{unknown(change.kind, change.pattern, filter(None, names))}"
        )
    return found


def edit_spec(changes: list[Change], spec: Any, compile_now: Callable[[], Any]) -> None:
    """The compiled model is read wherever the compiler works a value out."""
    inertias_are_written = False
    for change in changes:
        if not change.rule.attribute:
            continue
        if change.kind == "option":
            spec.option.gravity = change.applied(spec.option.gravity, "the world")
            continue
        if change.kind == "body" and not inertias_are_written:
            _write_inertias(spec, compile_now())
            inertias_are_written = True
        model = compile_now() if change.field in ("size", "kv") else None
        elements = list(getattr(spec, _PLURALS[change.kind]))[change.kind == "body" :]  # without the world
        chosen = [elements[at] for at in _matching(change, [element.name for element in elements])]
        if len(chosen) > 1:  # a pattern passes over what has no such field
            chosen = [each for each in chosen if _has(each, change)] or chosen
        for element in chosen:
            if not _has(element, change):
                raise InputError(
                    f"family.physics.{change.key}: {element.name!r} has no {change.field} to change."
                )
            _edit(element, change, model)


def _has(element: Any, change: Change) -> bool:
    if change.kind == "body":
        return bool(element.mass > 0)
    if change.field == "size":
        return int(element.type) in map(int, _SIZED)
    if change.kind == "joint":  # on the floating base, it would be drag
        return bool(element.type != mujoco.mjtJoint.mjJNT_FREE)
    return change.field not in ("kp", "kv") or element.biastype == mujoco.mjtBias.mjBIAS_AFFINE


_SIZED = [
    getattr(mujoco.mjtGeom, f"mjGEOM_{name}")
    for name in ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX")
]


def _write_inertias(spec: Any, model: Any) -> None:
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    for body in spec.bodies:
        body.explicitinertial, body.mass, body.fullinertia[0] = True, model.body_mass[body.id], math.nan
        body.inertia, body.ipos, body.iquat = (
            getattr(model, f"body_{n}")[body.id] for n in ("inertia", "ipos", "iquat")
        )
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT


def _edit(element: Any, change: Change, model: Any) -> None:
    whose, attribute = f"{change.kind} {element.name!r}", change.rule.attribute
    if change.field == "size":  # it may be given by its ends
        element.size, element.pos, element.quat = (
            getattr(model, f"geom_{n}")[element.id] for n in ("size", "pos", "quat")
        )
        element.fromto[0], element.alt.type = math.nan, mujoco.mjtOrientation.mjORIENTATION_QUAT
    if change.field == "kv":  # it may be given as a damping ratio
        element.biasprm[2] = -change.applied(-model.actuator_biasprm[element.id, 2], whose)[0]
        return
    old = np.array(getattr(element, attribute))
    new = change.applied(old, whose)
    setattr(element, attribute, new if old.ndim else float(new[0]))
    if change.field == "mass":  # as if its density had changed
        element.inertia = element.inertia * (new[0] / old)
    elif attribute == "gainprm" and element.biastype == mujoco.mjtBias.mjBIAS_AFFINE:
        # A servo's force is gain × (control − position), or that with velocity, so its bias follows.
        servoed = [at for at in (1, 2) if element.biasprm[at] == -old[0]][:1]
        for at in servoed:
            element.biasprm[at] = -new[0]


class Pushes:
    """One episode's. Each is a level impulse in a random direction, given within one step."""

    def __init__(self, changes: list[Change], model: Any, step_seconds: float, seed: int | None) -> None:
        names, speeds, seconds = (
            [model.body(at).name for at in range(model.nbody)],
            np.zeros(model.nbody),
            _PUSH_SECONDS,
        )
        for change in changes:
            if change.field == "push_interval":
                seconds = change.applied(seconds, "pushes")[0]
            for at in _matching(change, names) if change.field == "push" else ():
                speeds[at] = change.applied(speeds[at], names[at])[0]
        self._bodies, self._chance = np.flatnonzero(speeds), step_seconds / seconds
        self._forces = (speeds * model.body_subtreemass[model.body_rootid] / step_seconds)[self._bodies]
        self._rng = np.random.default_rng(None if seed is None else [seed, 2])

    def apply(self, forces: np.ndarray) -> None:
        """`forces` is the episode's xfrc_applied."""
        for body, most in zip(self._bodies, self._forces, strict=True):
            chance, size, turn = self._rng.random(3)
            force = most * size * (chance < self._chance)
            forces[body, :2] = force * math.cos(math.tau * turn), force * math.sin(math.tau * turn)


def has_pushes(changes: list[Change]) -> bool:
    return any(change.field == "push" for change in changes)
