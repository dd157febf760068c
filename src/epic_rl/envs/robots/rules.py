"""A robot's class joined to its model file, and its rules held to their shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces

from epic_rl.envs.robots.mjcf import compiled
from epic_rl.envs.robots.physics import Change, edit_spec
from epic_rl.envs.robots.robot import Robot
from epic_rl.errors import InputError, unknown


@dataclass(frozen=True)
class RobotSource:
    make: Callable[[], Robot]
    path: str
    version: str | None = None  # the hash of the model's files

    def model(
        self, robot: Robot, task: Mapping[str, float], changes: Sequence[Change] = (), textured: bool = False
    ) -> Any:
        own = partial(edit_spec, list(changes))
        return compiled(self.path, self.version, textured, lambda spec, _: robot.edit(spec, task), own)


@lru_cache(maxsize=8)
def _nominal(path: str, version: str | None) -> Any:
    return compiled(path, version, False)


def action_space_of(robot: Robot, model: Any) -> spaces.Box:
    if not model.nu:
        raise InputError("The model has no actuator, so there is nothing to control. Add one.")
    if robot.actions is not None:
        return spaces.Box(-1, 1, (robot.actions,), np.float32)
    low, high = (
        np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, (-1, 1)).astype(np.float32).T
    )
    return spaces.Box(low, high, dtype=np.float32)


class Rules:
    """`bind` gives a live view of a field of MjData, with a row for each task."""

    def __init__(
        self,
        source: RobotSource,
        robot: Robot,
        tasks: Sequence[Mapping[str, float]],
        bind: Callable[[str], np.ndarray],
    ) -> None:
        self._robot, self._count, model = robot, len(tasks), _nominal(source.path, source.version)
        if not (isinstance(robot.substeps, int) and robot.substeps >= 1):
            raise InputError(f"{type(robot).__name__}.substeps must be a whole number from 1 up.")
        for name in robot.fields:
            if not hasattr(mujoco.MjData, name):
                raise InputError(
                    f"{type(robot).__name__}.fields: {unknown('field of MjData', name, dir(mujoco.MjData))}"
                )
        self.data = SimpleNamespace(
            **{name: bind(name) for name in ("qpos", "qvel", "ctrl", *robot.fields)},
            task={name: np.array([task[name] for task in tasks]) for name in robot.parameters},
            dt=model.opt.timestep * robot.substeps,
            model=model,
        )
        self._actions, self._observed = robot.actions or model.nu, -1

    def _shaped(self, rule: str, value: Any, *row: int) -> np.ndarray:
        array = np.asarray(value)
        if array.shape != (self._count, *row) or array.dtype.kind not in "biuf":
            wanted = "a row of numbers" if row else "one number"
            raise InputError(
                f"{type(self._robot).__name__}.{rule} must give {wanted} for each episode. "
                f"For {self._count} it gave the shape {array.shape} of {array.dtype}, "
                f"and not {(self._count, *row)}."
            )
        return array

    def begin(self) -> np.ndarray:
        self.data.action = np.zeros((self._count, self._actions), np.float32)
        self._robot.begin(self.data)
        first = np.array(self._robot.observe(self.data))
        self._observed = first.shape[-1] if first.ndim > 1 else 1
        return self._shaped("observe", first, self._observed)

    def control(self, actions: np.ndarray) -> np.ndarray:
        self.data.action = actions
        return self._shaped("control", self._robot.control(self.data), self.data.model.nu)

    def outcome(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """The observations, rewards, terminations and info after a step."""
        robot, data = self._robot, self.data
        robot.update(data)
        rewards, ended = (
            self._shaped("reward", robot.reward(data)),
            self._shaped("terminated", robot.terminated(data)),
        )
        info = {name: self._shaped("info", value) for name, value in robot.info(data).items()}
        if (cost := robot.cost(data)) is not None:
            info["cost"] = self._shaped("cost", cost)
        # A copy, since a rule may return a live view.
        return (
            self._shaped("observe", np.array(robot.observe(data)), self._observed),
            rewards,
            ended != 0,
            info,
        )
