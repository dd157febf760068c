"""Meshes that are only for looks give way to small boxes, since each task compiles its own model."""

from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np

from epic_rl.envs.robots.physics import has_mass, quaternion_of

_Sensor = mujoco.mjtSensor
_SEE_SHAPES = (
    _Sensor.mjSENS_RANGEFINDER,
    _Sensor.mjSENS_GEOMDIST,
    _Sensor.mjSENS_GEOMNORMAL,
    _Sensor.mjSENS_GEOMFROMTO,
    _Sensor.mjSENS_TACTILE,
    _Sensor.mjSENS_USER,
    _Sensor.mjSENS_PLUGIN,
)
_BOX_SIZE = 0.01


def mesh_recipes(spec: Any) -> set[tuple[object, ...]]:
    """All that decides each mesh's shape, after its name. They tell which meshes an edit left alone."""
    return {
        (mesh.name, mesh.file, mesh.inertia, *mesh.scale, *mesh.refpos, *mesh.refquat)
        for mesh in spec.meshes
        if mesh.file
    }


def replace_visual_meshes(spec: Any, names: Collection[object], whole: Any) -> None:
    """Of the named meshes. Each geom keeps its number and its pose. `whole` is an MjModel that has them."""
    if not (names and whole.nmesh) or whole.nplugin or any(each.type in _SEE_SHAPES for each in spec.sensors):
        return
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    geoms = [geom for geom in spec.geoms if geom.meshname]
    needed = {geom.meshname for geom in geoms if geom.name in paired or not _is_visual(geom)}
    needed |= {site.meshname for site in spec.sites}
    compiled = {whole.mesh(index).name for index in range(whole.nmesh)}
    visual = compiled.intersection(names) - needed
    for geom in geoms:
        if geom.meshname in visual:
            _turn_into_box(spec, geom, whole)
    for name in sorted(visual):
        spec.delete(spec.mesh(name))


def _is_visual(geom: Any) -> bool:
    body = geom.parent
    overrides = body.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    weighs = has_mass(geom) and body.name != "world" and (overrides or not body.explicitinertial)
    touches = geom.contype or geom.conaffinity or geom.fluid_ellipsoid
    return geom.type == mujoco.mjtGeom.mjGEOM_MESH and not (weighs or touches)


def _turn_into_box(spec: Any, geom: Any, whole: Any) -> None:
    """The compiler moves a geom to its mesh's own centre and axes, and a rule may read that pose."""
    mesh = whole.mesh(geom.meshname).id
    orientation = np.array(quaternion_of(spec, geom))
    mujoco.mju_normalize4(orientation)
    position = np.array(geom.pos)
    mujoco.mju_mulPose(
        geom.pos, geom.quat, position, orientation, whole.mesh_pos[mesh], whole.mesh_quat[mesh]
    )
    geom.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    geom.type = mujoco.mjtGeom.mjGEOM_BOX
    geom.size = np.full(3, _BOX_SIZE)
    geom.mass = 0
    geom.meshname = ""


def is_faithful(light: Any, whole: Any) -> bool:
    """Whether two MjModels have the same inertias, and their geoms the same poses."""
    names = ("body_mass", "body_inertia", "body_ipos", "body_iquat", "geom_pos", "geom_quat")
    return light.ngeom == whole.ngeom and all(
        np.allclose(getattr(light, name), getattr(whole, name), rtol=0, atol=1e-12) for name in names
    )
