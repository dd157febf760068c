"""Applying [family.physics] to a model's spec, as someone would edit its file by hand.

An edit changes what the file says, in the file's own frames and units, and leaves the rest to the compiler.
A value that the file leaves to the compiler is written out first.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mujoco
import numpy as np

from epic_rl.envs.robots import actuators
from epic_rl.envs.robots.changes import AXES, Change
from epic_rl.envs.robots.friction import edit_pairs
from epic_rl.envs.robots.mjcf import compiled, difference, previewed, previewed_with_ids
from epic_rl.errors import InputError

Edit = Callable[[Any], None]

_Shape = mujoco.mjtGeom
_SIZE_ENTRIES = {
    _Shape.mjGEOM_SPHERE: 1,
    _Shape.mjGEOM_CAPSULE: 2,
    _Shape.mjGEOM_CYLINDER: 2,
    _Shape.mjGEOM_ELLIPSOID: 3,
    _Shape.mjGEOM_BOX: 3,
}
_FULL_INERTIA = ([0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2])  # where MJCF's six numbers lie in the matrix

_verified: set[tuple[object, ...]] = set()


def compiled_with(
    path: str, version: object, changes: Sequence[Change], *edits: Edit, textured: bool = False
) -> Any:
    """The MjModel after `edits` and then the changes."""
    model = compiled(path, version, *edits, partial(edit_spec, changes), textured=textured)
    for change in changes:
        identity = (path, version, change.key, change.operation)
        if identity not in _verified:
            _require_faithful(change, partial(compiled, path, version, *edits))
            _verified.add(identity)
    return model


def _require_faithful(change: Change, compile_with: Callable[..., Any]) -> None:
    """MJCF has many ways to say a thing, so each edit is tried on the user's own model."""
    unchanged = compile_with()
    neutral = compile_with(partial(edit_spec, [change.neutral]))
    if name := difference(unchanged, neutral):
        raise InputError(
            f"family.physics.{change.key} cannot be applied to this model: by an amount that should change "
            f"nothing, it changes {name}. Write that part's numbers out in the file, or use Robot.edit."
        )


def edit_spec(changes: Sequence[Change], spec: Any) -> None:
    for change in changes:
        if change.field not in ("push", "push_interval"):
            _EDITORS[change.kind](spec, change)
    edit_pairs(spec, [change for change in changes if change.field == "friction"])


def _matching(change: Change, elements: Sequence[Any]) -> list[Any]:
    return [elements[index] for index in change.matching([element.name for element in elements])]


def _having(change: Change, elements: Sequence[Any], has_field: Callable[[Any], bool]) -> list[Any]:
    """A pattern passes over what has no such field."""
    chosen = [element for element in elements if has_field(element)]
    if not chosen:
        raise change.error(f"cannot be applied: {elements[0].name!r} has no {change.field} to change.")
    return chosen


def _edit_vector(change: Change, vector: np.ndarray, whose: str, entries: Sequence[int]) -> None:
    """For a field that also comes by axis, as com_x does."""
    axis = change.field.rpartition("_")[2]
    if axis in AXES:
        index = AXES.index(axis)
        vector[index] = change.applied_to_number(vector[index], whose)
    else:
        vector[:] = change.applied(vector, whose, entries)


def _edit_option(spec: Any, change: Change) -> None:
    entries = (0, 1, 2) if change.operation == "scale" else (2,)
    _edit_vector(change, spec.option.gravity, "the world", entries)


def _edit_geoms(spec: Any, change: Change) -> None:
    geoms = _matching(change, spec.geoms)
    if change.field == "friction":
        for geom in geoms:
            geom.friction = change.applied(geom.friction, f"geom {geom.name!r}")
        return
    for geom in _having(change, geoms, lambda geom: geom.type in _SIZE_ENTRIES):
        _edit_size(spec, geom, change)


def _edit_size(spec: Any, geom: Any, change: Change) -> None:
    whose = f"geom {geom.name!r}"
    is_fitted_to_mesh = bool(geom.meshname)
    if is_fitted_to_mesh and change.operation == "scale" and not change.value.ndim:
        geom.fitscale = change.applied_to_number(geom.fitscale, whose)
        return
    if is_fitted_to_mesh:
        _write_out_fit(spec, geom)
    elif not math.isnan(geom.fromto[0]):
        _write_out_ends(geom)
    geom.size = change.applied(geom.size, whose, range(_SIZE_ENTRIES[geom.type]))


def _write_out_ends(geom: Any) -> None:
    start, end = np.array(geom.fromto).reshape(2, 3)
    length_entry = _SIZE_ENTRIES[geom.type] - 1
    geom.size[:length_entry] = geom.size[0]
    geom.size[length_entry] = np.linalg.norm(start - end) / 2
    geom.pos = (start + end) / 2
    geom.alt.type = mujoco.mjtOrientation.mjORIENTATION_ZAXIS
    geom.alt.zaxis = start - end
    geom.fromto[0] = math.nan


def quaternion_of(spec: Any, geom: Any) -> Any:
    """However the file states its orientation."""
    if geom.alt.type == mujoco.mjtOrientation.mjORIENTATION_QUAT:
        return geom.quat
    return spec.resolve_orientation(geom.compiler.degree, geom.compiler.eulerseq, geom.alt)


def _write_out_fit(spec: Any, geom: Any) -> None:
    """The fit is read from a copy of the geom in the world, which is free of its frames."""
    quat = quaternion_of(spec, geom)
    trial = spec.copy()
    name = f"fit of {geom.name}"
    trial.worldbody.add_geom(
        name=name, type=geom.type, meshname=geom.meshname, fitscale=geom.fitscale, pos=geom.pos, quat=quat
    )
    fitted = previewed(trial).geom(name)
    geom.size = fitted.size
    geom.pos = fitted.pos
    geom.quat = fitted.quat
    geom.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    geom.meshname = ""


def _edit_bodies(spec: Any, change: Change) -> None:
    bodies = _matching(change, spec.bodies[1:])  # without the world
    _let_inertials_count(spec)
    for body in bodies:
        spec.adopt_inertial(body)
    bodies = _having(change, bodies, lambda body: body.mass > 0)
    # Under settotalmass, a payload should add its own weight and leave the other bodies theirs.
    has_total = spec.compiler.settotalmass > 0
    factor = spec.compiler.settotalmass / _mass_as_written(spec) if has_total else 1.0
    for body in bodies:
        whose = f"body {body.name!r}"
        if change.field == "mass":
            _edit_mass(body, change.applied_to_number(factor * body.mass, whose) / factor)
        elif change.field == "inertia":
            _edit_inertia(body, change, factor)
        else:
            _edit_vector(change, body.ipos, whose, entries=(0, 1, 2))
    if has_total:
        spec.compiler.settotalmass = factor * _mass_as_written(spec)


def _mass_as_written(spec: Any) -> float:
    trial = spec.copy()
    trial.compiler.settotalmass = -1
    return float(previewed(trial).body_mass.sum())


def _let_inertials_count(spec: Any) -> None:
    """Under inertiafromgeom="true" the compiler would overwrite an edit. "auto" can give the same model."""
    modes = mujoco.mjtInertiaFromGeom
    overwritten = [
        body for body in spec.bodies if body.compiler.inertiafromgeom == modes.mjINERTIAFROMGEOM_TRUE
    ]
    for body in overwritten:
        body.compiler.inertiafromgeom = modes.mjINERTIAFROMGEOM_AUTO
        if body.explicitinertial and any(map(has_mass, body.geoms)):
            body.explicitinertial = False
            body.mass = 0
            body.inertia = np.zeros(3)
            body.ipos[0] = math.nan
            body.fullinertia[0] = math.nan
            body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT


def has_mass(geom: Any) -> bool:
    first_group, last_group = geom.compiler.inertiagrouprange
    amount = geom.density if math.isnan(geom.mass) else geom.mass
    return bool(amount > 0 and first_group <= geom.group <= last_group)


def _edit_mass(body: Any, mass: float) -> None:
    """As if its density had changed."""
    ratio = mass / body.mass
    body.mass = mass
    body.inertia = ratio * body.inertia
    body.fullinertia = ratio * body.fullinertia


def _edit_inertia(body: Any, change: Change, factor: float) -> None:
    def changed(moments: np.ndarray) -> np.ndarray:
        return change.applied(factor * moments, f"body {body.name!r}", entries=(0, 1, 2)) / factor

    if math.isnan(body.fullinertia[0]):
        body.inertia = changed(body.inertia)
        return
    matrix = np.zeros((3, 3))
    matrix[_FULL_INERTIA] = body.fullinertia
    rising, axes = np.linalg.eigh(matrix, UPLO="U")
    growth = changed(rising[::-1])[::-1] - rising  # MuJoCo lists the largest moment first
    body.fullinertia = body.fullinertia + ((axes * growth) @ axes.T)[_FULL_INERTIA]


def _edit_joints(spec: Any, change: Change) -> None:
    # On the floating base, damping would be drag.
    joints = _having(
        change, _matching(change, spec.joints), lambda joint: joint.type != mujoco.mjtJoint.mjJNT_FREE
    )
    if change.field in ("armature", "frictionloss"):
        for joint in joints:
            new = change.applied_to_number(getattr(joint, change.field), f"joint {joint.name!r}")
            setattr(joint, change.field, new)
        return
    _write_out_springdampers(spec, change)
    for joint in joints:
        coefficients = getattr(joint, change.field)
        coefficients[:] = change.applied(coefficients, f"joint {joint.name!r}")


def _write_out_springdampers(spec: Any, change: Change) -> None:
    """The compiler would overwrite the stiffness and the damping of a joint that has a springdamper."""
    joints = {
        index: joint
        for index, joint in enumerate(spec.joints)
        if change.matches(joint.name) and min(joint.springdamper) > 0
    }
    if not joints:
        return
    meant, ids = previewed_with_ids(spec, "joints")
    for joint in joints.values():
        joint.springdamper = np.zeros(2)
        joint.stiffness[0] = 1
        joint.damping[0] = 1
    unit = previewed(spec)  # a scaled frame has units of its own
    for index, joint in joints.items():
        joint_id = ids[index]
        dof = meant.jnt_dofadr[joint_id]
        joint.stiffness[0] = meant.jnt_stiffness[joint_id] / unit.jnt_stiffness[joint_id]
        joint.damping[0] = meant.dof_damping[dof] / unit.dof_damping[dof]


def _edit_actuators(spec: Any, change: Change) -> None:
    chosen = _having(change, _matching(change, spec.actuators), partial(actuators.has_field, change))
    if change.field == "kv":
        actuators.write_out_damping_ratios(spec, change)
    for actuator in chosen:
        actuators.edit(spec, actuator, change)


_EDITORS = {
    "body": _edit_bodies,
    "geom": _edit_geoms,
    "joint": _edit_joints,
    "actuator": _edit_actuators,
    "option": _edit_option,
}
