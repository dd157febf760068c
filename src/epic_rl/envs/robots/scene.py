"""[family.scene]: the floor and the servos that a maker's robot file leaves out."""

from typing import Any

import mujoco

from epic_rl.envs.family_settings import SceneSettings, ServoSettings
from epic_rl.errors import InputError

_DRIVEN = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
_ON_A_JOINT = (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)


def add_scene(scene: SceneSettings | None, spec: Any) -> None:
    if scene and scene.floor:
        _add_floor(spec)
    if scene and scene.servos:
        _add_servos(scene.servos, spec)


def _add_floor(spec: Any) -> None:
    if any(geom.type == mujoco.mjtGeom.mjGEOM_PLANE for geom in spec.geoms):
        raise InputError("The model has a floor already. Remove family.scene.floor.")
    # The file's defaults may turn contacts off. This meets whatever can meet anything.
    every_kind = 2**31 - 1
    spec.worldbody.add_geom(
        name="floor",
        type=mujoco.mjtGeom.mjGEOM_PLANE,
        size=[0, 0, 1],
        contype=every_kind,
        conaffinity=every_kind,
        group=0,
    )
    spec.worldbody.add_light(pos=[0, 0, 3], type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)


def _add_servos(servos: ServoSettings, spec: Any) -> None:
    actuated = {actuator.target for actuator in spec.actuators if actuator.trntype in _ON_A_JOINT}
    for joint in spec.joints:
        if joint.type not in _DRIVEN or joint.name in actuated:
            continue
        if not joint.name:
            raise InputError(f"family.scene.servos needs a name on the joint of {joint.parent.name!r}.")
        has_range = joint.range[0] < joint.range[1] and joint.limited != mujoco.mjtLimited.mjLIMITED_FALSE
        actuator = spec.add_actuator(name=joint.name, target=joint.name, trntype=_ON_A_JOINT[0])
        actuator.set_to_position(kp=servos.kp, kv=servos.kd, inheritrange=bool(has_range))
