"""The MuJoCo robots' rules, shared by their batched simulator and Gymnasium environments.

Each rule reads the fields of one MjData, or the same fields with a leading batch axis.
"""

import copy
from collections.abc import Mapping
from functools import cached_property
from importlib.resources import files
from typing import Any, ClassVar
from xml.etree import ElementTree

import mujoco
import numpy as np

from epic_rl.envs.builtin import BODY_PARTS, PLANAR_ROBOT, STEERED_ROBOT, Parameter

# MuJoCo quietly restarts a simulation that blows up, and only counts one of these warnings.
DIVERGED = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC", "CTRL")]
UNSTABLE = "the environment became numerically unstable"


class Robot:
    xml: str
    parameters: Mapping[str, Parameter] = STEERED_ROBOT
    substeps: int
    control_cost: float
    forward_weight = 1.0
    alive_bonus = 0.0
    reset_noise: float
    normal_velocity_noise = False
    # The geoms that BODY_PARTS scale, each with how many of its size entries change.
    parts: tuple[tuple[str, int], ...] = ()
    # What the rules read besides qpos and qvel.
    derived_fields: ClassVar[tuple[str, ...]] = ()
    feels_contacts = False

    @property
    def path(self) -> str:
        return str(files("gymnasium") / "envs" / "mujoco" / "assets" / self.xml)

    def model(self, task: Mapping[str, float]) -> mujoco.MjModel:
        scales = [task[name] for name in BODY_PARTS] if self.parts else []
        resized = any(scale != 1 for scale in scales)
        model = self._compile(scales) if resized else copy.copy(self._nominal)
        model.opt.gravity[:] *= task["gravity_scale"]
        return model

    @cached_property
    def _nominal(self) -> mujoco.MjModel:
        return self._compile([])

    @cached_property
    def _source(self) -> tuple[str, float]:
        """The XML, and apart from it the total mass, since MuJoCo has deprecated `settotalmass`."""
        root, total_mass = ElementTree.parse(self.path).getroot(), -1.0
        for compiler in root.iter("compiler"):
            total_mass = float(compiler.attrib.pop("settotalmass", total_mass))
        return ElementTree.tostring(root, "unicode"), total_mass

    def _compile(self, scales: list[float]) -> mujoco.MjModel:
        """Compiling afresh is what makes mass, inertia and collision bounds follow a new size."""
        xml, total_mass = self._source
        spec = mujoco.MjSpec.from_string(xml)
        for (geom, entries), scale in zip(self.parts, scales, strict=False):
            spec.geom(geom).size[:entries] *= scale
        model = spec.compile()
        if total_mass > 0:
            mujoco.mj_setTotalmass(model, total_mass)
            mujoco.mj_setConst(model, mujoco.MjData(model))
        return model

    def start(self, model: mujoco.MjModel, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        noise = self.reset_noise
        qpos = model.qpos0 + rng.uniform(-noise, noise, model.nq)
        if self.normal_velocity_noise:
            return qpos, noise * rng.standard_normal(model.nv)
        return qpos, rng.uniform(-noise, noise, model.nv)

    def progress(self, data: Any, direction: Any) -> Any:
        """How far the robot is along the direction that it is paid for."""
        place = self._place(data)
        return place[..., 0] * np.cos(direction) + place[..., 1] * np.sin(direction)

    def outcome(self, data: Any, velocity: Any, action: np.ndarray) -> tuple[Any, Any]:
        """The reward for a step, and whether the robot may go on."""
        healthy = self._healthy(data)
        cost = self.control_cost * np.square(action).sum(axis=-1) + self._contact_cost(data)
        return self.forward_weight * velocity + self.alive_bonus * healthy - cost, healthy

    def info(self, velocity: Any, healthy: Any, speed_limit: float | None) -> dict[str, Any]:
        """What a step reports. family.cost_key may name any of it."""
        info = {"forward_velocity": velocity, "fell": 1.0 - healthy}
        return info | {"cost": 1.0 * (abs(velocity) > speed_limit)} if speed_limit else info

    def observe(self, data: Any) -> np.ndarray:
        return np.concatenate([data.qpos[..., 2:], data.qvel], axis=-1)

    def _place(self, data: Any) -> np.ndarray:
        return data.qpos

    def _healthy(self, data: Any) -> Any:
        return np.True_

    def _contact_cost(self, data: Any) -> Any:
        return 0.0


def _per_body(field: np.ndarray) -> np.ndarray:
    """A field with a row for each body as one row, without the world body."""
    return field[..., 1:, :].reshape(*field.shape[:-2], -1)


class _Planar(Robot):
    parameters = PLANAR_ROBOT

    def progress(self, data: Any, direction: Any) -> Any:
        return data.qpos[..., 0].copy()


class HalfCheetah(_Planar):
    xml = "half_cheetah.xml"
    substeps, control_cost, reset_noise, normal_velocity_noise = 5, 0.1, 0.1, True
    parts = (("torso", 1), ("fthigh", 2), ("fshin", 2), ("ffoot", 2))

    def observe(self, data: Any) -> np.ndarray:
        return np.concatenate([data.qpos[..., 1:], data.qvel], axis=-1)


class _Upright(_Planar):
    substeps, control_cost, alive_bonus, reset_noise = 4, 1e-3, 1.0, 5e-3
    parts = (("torso_geom", 1), ("thigh_geom", 1), ("leg_geom", 1), ("foot_geom", 1))

    def observe(self, data: Any) -> np.ndarray:
        return np.concatenate([data.qpos[..., 1:], data.qvel.clip(-10, 10)], axis=-1)


class Hopper(_Upright):
    xml = "hopper.xml"

    def _healthy(self, data: Any) -> Any:
        state = np.abs(np.concatenate([data.qpos[..., 2:], data.qvel], axis=-1))
        return (data.qpos[..., 1] > 0.7) & (state[..., 0] < 0.2) & (state.max(axis=-1) < 100)


class Walker(_Upright):
    xml = "walker2d_v5.xml"

    def _healthy(self, data: Any) -> Any:
        height = data.qpos[..., 1]
        return (height > 0.8) & (height < 2.0) & (np.abs(data.qpos[..., 2]) < 1.0)


class Swimmer(Robot):
    xml = "swimmer.xml"
    substeps, control_cost, reset_noise = 4, 0.5e-4, 0.1


class Ant(Robot):
    xml = "ant.xml"
    substeps, control_cost, alive_bonus = 5, 0.5, 1.0
    reset_noise, normal_velocity_noise = 0.1, True
    derived_fields, feels_contacts = ("xpos",), True

    def observe(self, data: Any) -> np.ndarray:
        return np.concatenate([super().observe(data), _per_body(data.cfrc_ext).clip(-1, 1)], axis=-1)

    def _place(self, data: Any) -> np.ndarray:
        return data.xpos[..., 1, :]

    def _healthy(self, data: Any) -> Any:
        return (data.qpos[..., 2] >= 0.2) & (data.qpos[..., 2] <= 1.0)

    def _contact_cost(self, data: Any) -> Any:
        return 5e-4 * np.square(data.cfrc_ext.clip(-1, 1)).sum(axis=(-2, -1))


class Humanoid(Robot):
    xml = "humanoid.xml"
    substeps, control_cost, forward_weight, alive_bonus, reset_noise = 5, 0.1, 1.25, 5.0, 1e-2
    derived_fields, feels_contacts = ("subtree_com", "cinert", "cvel", "qfrc_actuator"), True

    def observe(self, data: Any) -> np.ndarray:
        bodies = [_per_body(data.cinert), _per_body(data.cvel)]
        forces = [data.qfrc_actuator[..., 6:], _per_body(data.cfrc_ext)]
        return np.concatenate([super().observe(data), *bodies, *forces], axis=-1)

    def _place(self, data: Any) -> np.ndarray:
        return data.subtree_com[..., 0, :]

    def _healthy(self, data: Any) -> Any:
        return (data.qpos[..., 2] > 1.0) & (data.qpos[..., 2] < 2.0)

    def _contact_cost(self, data: Any) -> Any:
        return np.minimum(5e-7 * np.square(data.cfrc_ext).sum(axis=(-2, -1)), 10.0)


ROBOTS: dict[str, Robot] = {
    "halfcheetah": HalfCheetah(),
    "hopper": Hopper(),
    "walker": Walker(),
    "swimmer": Swimmer(),
    "ant": Ant(),
    "humanoid": Humanoid(),
}
