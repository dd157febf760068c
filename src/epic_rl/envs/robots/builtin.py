"""The built-in MuJoCo robots' rules."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any, ClassVar

import numpy as np

from epic_rl.envs.builtin import BODY_PARTS
from epic_rl.envs.robots.robot import Robot


class Runner(Robot):
    """It is paid for its speed in one direction, as Gymnasium's robots are."""

    keyframe = None
    xml: str
    control_cost: float
    forward_weight = 1.0
    alive_bonus = 0.0
    reset_noise: float
    normal_velocity_noise = False
    unobserved = 2  # the leading entries of qpos, which say where on the floor it is
    parameters: ClassVar[Mapping[str, float]] = {"gravity_scale": 1.0, "direction": 0.0}
    # The geoms that BODY_PARTS scale, each with how many of its size entries change.
    parts: tuple[tuple[str, int], ...] = ()

    def __init__(self, speed_limit: float | None = None) -> None:
        self._speed_limit = speed_limit

    @classmethod
    def path(cls) -> str:
        return str(files("gymnasium") / "envs" / "mujoco" / "assets" / cls.xml)

    def edit(self, spec: Any, task: Mapping[str, float]) -> None:
        spec.option.gravity[:] *= task["gravity_scale"]
        for (geom, entries), name in zip(self.parts, BODY_PARTS, strict=False):
            if task[name] != 1:
                spec.geom(geom).size[:entries] *= task[name]

    def start(self, model: Any, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        noise = self.reset_noise
        qpos = model.qpos0 + rng.uniform(-noise, noise, model.nq)
        if self.normal_velocity_noise:
            return qpos, noise * rng.standard_normal(model.nv)
        return qpos, rng.uniform(-noise, noise, model.nv)

    def state_of(self, model: Any, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state = np.concatenate([np.zeros(self.unobserved), observation])
        return state[: model.nq], state[model.nq : model.nq + model.nv]

    def control(self, data: Any) -> np.ndarray:
        self._before = self._progress(data)
        return super().control(data)

    def update(self, data: Any) -> None:
        self._velocity = (self._progress(data) - self._before) / data.dt
        self._is_healthy = self._healthy(data)

    def observe(self, data: Any) -> np.ndarray:
        return np.concatenate([data.qpos[..., self.unobserved :], data.qvel], axis=-1)

    def reward(self, data: Any) -> Any:
        cost = self.control_cost * np.square(data.action).sum(axis=-1) + self._contact_cost(data)
        return self.forward_weight * self._velocity + self.alive_bonus * self._is_healthy - cost

    def cost(self, data: Any) -> Any:
        return np.abs(self._velocity) > self._speed_limit if self._speed_limit else None

    def terminated(self, data: Any) -> Any:
        return ~self._is_healthy

    def info(self, data: Any) -> dict[str, np.ndarray]:
        return {"forward_velocity": self._velocity, "fell": ~self._is_healthy}

    def _progress(self, data: Any) -> Any:
        """How far the robot is along the direction that it is paid for."""
        place = self._place(data)
        direction = data.task["direction"]
        return place[..., 0] * np.cos(direction) + place[..., 1] * np.sin(direction)

    def _place(self, data: Any) -> Any:
        return data.qpos

    def _healthy(self, data: Any) -> Any:
        return np.ones(len(data.qpos), bool)

    def _contact_cost(self, data: Any) -> Any:
        return 0.0


def _per_body(field: np.ndarray) -> np.ndarray:
    """A field with a row for each body as one row, without the world body."""
    return field[..., 1:, :].reshape(*field.shape[:-2], -1)


class _Planar(Runner):
    parameters = dict.fromkeys(("gravity_scale", *BODY_PARTS), 1.0)
    unobserved = 1

    def _progress(self, data: Any) -> Any:
        return data.qpos[..., 0].copy()


class HalfCheetah(_Planar):
    xml = "half_cheetah.xml"
    substeps = 5
    control_cost = 0.1
    reset_noise = 0.1
    normal_velocity_noise = True
    parts = (("torso", 1), ("fthigh", 2), ("fshin", 2), ("ffoot", 2))


class _Upright(_Planar):
    substeps = 4
    control_cost = 1e-3
    alive_bonus = 1.0
    reset_noise = 5e-3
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


class Swimmer(Runner):
    xml = "swimmer.xml"
    substeps = 4
    control_cost = 0.5e-4
    reset_noise = 0.1


class Ant(Runner):
    xml = "ant.xml"
    substeps = 5
    control_cost = 0.5
    alive_bonus = 1.0
    reset_noise = 0.1
    normal_velocity_noise = True
    fields = ("xpos", "cfrc_ext")

    def observe(self, data: Any) -> np.ndarray:
        return np.concatenate([super().observe(data), _per_body(data.cfrc_ext).clip(-1, 1)], axis=-1)

    def _place(self, data: Any) -> Any:
        return data.xpos[..., 1, :]

    def _healthy(self, data: Any) -> Any:
        return (data.qpos[..., 2] >= 0.2) & (data.qpos[..., 2] <= 1.0)

    def _contact_cost(self, data: Any) -> Any:
        return 5e-4 * np.square(data.cfrc_ext.clip(-1, 1)).sum(axis=(-2, -1))


class Humanoid(Runner):
    xml = "humanoid.xml"
    substeps = 5
    control_cost = 0.1
    forward_weight = 1.25
    alive_bonus = 5.0
    reset_noise = 1e-2
    fields = ("subtree_com", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")

    def observe(self, data: Any) -> np.ndarray:
        bodies = [_per_body(data.cinert), _per_body(data.cvel)]
        forces = [data.qfrc_actuator[..., 6:], _per_body(data.cfrc_ext)]
        return np.concatenate([super().observe(data), *bodies, *forces], axis=-1)

    def _place(self, data: Any) -> Any:
        return data.subtree_com[..., 0, :]

    def _healthy(self, data: Any) -> Any:
        return (data.qpos[..., 2] > 1.0) & (data.qpos[..., 2] < 2.0)

    def _contact_cost(self, data: Any) -> Any:
        return np.minimum(5e-7 * np.square(data.cfrc_ext).sum(axis=(-2, -1)), 10.0)


ROBOTS: dict[str, type[Runner]] = {
    "halfcheetah": HalfCheetah,
    "hopper": Hopper,
    "walker": Walker,
    "swimmer": Swimmer,
    "ant": Ant,
    "humanoid": Humanoid,
}
