"""A robot's class joined to its model file, and its rules held to their shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from epic_rl.envs.family_settings import SceneSettings
from epic_rl.envs.robots.actuators import implied_range
from epic_rl.envs.robots.changes import Change
from epic_rl.envs.robots.mjcf import compiled
from epic_rl.envs.robots.physics import compiled_with
from epic_rl.envs.robots.robot import Robot
from epic_rl.envs.robots.scene import add_scene
from epic_rl.envs.robots.visual_meshes import is_faithful, mesh_recipes, replace_visual_meshes
from epic_rl.errors import InputError


class _UnlimitedControl(NamedTuple):
    position: int  # in ctrl
    actuator: str
    reach: tuple[float, float] | None


@dataclass(frozen=True)
class RobotSource:
    make: Callable[[], Robot]
    path: str
    version: str | None = None  # the hash of the model's files
    default_ctrlrange: tuple[float, float] | None = None  # without it, the file's other limits imply one
    scene: SceneSettings | None = None

    def model(
        self, robot: Robot, task: Mapping[str, float], changes: Sequence[Change] = (), textured: bool = False
    ) -> Any:
        whole = _file_model(self.path, self.version, self.scene)
        is_light = not textured and _can_be_light(self.path, self.version, self.scene)

        def edit(spec: Any) -> None:
            as_filed = mesh_recipes(spec)
            add_scene(self.scene, spec)
            robot.edit(spec, task)
            if is_light:
                replace_visual_meshes(spec, {name for name, *_ in as_filed & mesh_recipes(spec)}, whole)

        return compiled_with(self.path, self.version, changes, edit, textured=textured)

    def action_space(self, robot: Robot, model: Any) -> spaces.Box:
        """`model` is one task's."""
        if not model.nu:
            raise InputError("The model has no actuator, so there is nothing to control. Add one.")
        if robot.actions is not None:
            return spaces.Box(-1, 1, (robot.actions,), np.float32)
        ranges = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, (-1.0, 1.0))
        for control in self._unlimited_controls(robot, model):
            if control.reach:
                ranges[control.position] = control.reach
        low, high = ranges.astype(np.float32).T
        return spaces.Box(low, high, dtype=np.float32)

    def unbounded_actuators(self) -> list[str]:
        """Those whose controls are the actions, and for which the file neither gives nor implies a range."""
        robot = self.make()
        controls = self._unlimited_controls(robot, self.model(robot, robot.parameters))
        return list(dict.fromkeys(control.actuator for control in controls if not control.reach))

    def _unlimited_controls(self, robot: Robot, model: Any) -> list[_UnlimitedControl]:
        acts_directly = robot.actions is None and type(robot).control is Robot.control
        if not acts_directly or model.actuator_ctrllimited.all():
            return []
        nominal = _nominal_task_model(self)  # every task needs the same range
        owners = np.repeat(np.arange(model.nactuator), model.actuator_ctrlnum).tolist()
        return [
            _UnlimitedControl(
                position=position,
                actuator=nominal.actuator(owner).name or f"number {owner}",
                reach=self.default_ctrlrange or _implied_reach(nominal, owner),
            )
            for position, owner in enumerate(owners)
            if not model.actuator_ctrllimited[position]
        ]


def _implied_reach(model: Any, actuator: int) -> tuple[float, float] | None:
    """At least from -1 to 1, since a servo pushes harder when it is told to go past its joint's limit."""
    ends = implied_range(model, actuator)
    return None if ends is None else (min(-1.0, *ends), max(1.0, *ends))


@lru_cache(maxsize=8)
def _file_model(path: str, version: str | None, scene: SceneSettings | None) -> Any:
    return compiled(path, version, partial(add_scene, scene))


@lru_cache(maxsize=8)
def _can_be_light(path: str, version: str | None, scene: SceneSettings | None) -> bool:
    """MJCF has many ways to place a mesh, so doing without them is first tried on the user's own file."""
    whole = _file_model(path, version, scene)

    def lighten(spec: Any) -> None:
        replace_visual_meshes(spec, {mesh.name for mesh in spec.meshes}, whole)

    return whole.nmesh > 0 and is_faithful(compiled(path, version, partial(add_scene, scene), lighten), whole)


@lru_cache(maxsize=8)
def _nominal_task_model(source: RobotSource) -> Any:
    robot = source.make()
    return source.model(robot, robot.parameters)


class Outcome(NamedTuple):
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    info: dict[str, np.ndarray]


class Rules:
    """`arrays` holds a live view of each field that the robot reads. All have a row for each episode."""

    def __init__(
        self,
        source: RobotSource,
        robot: Robot,
        tasks: Sequence[Mapping[str, float]],
        models: Sequence[Any],
        arrays: Mapping[str, np.ndarray],
    ) -> None:
        if not (isinstance(robot.substeps, int) and robot.substeps >= 1):
            raise InputError(f"{type(robot).__name__}.substeps must be a whole number from 1 up.")
        self._robot = robot
        self._count = len(tasks)
        self._observation_size = 0
        durations = np.array([model.opt.timestep * robot.substeps for model in models])
        self.data = SimpleNamespace(
            **arrays,
            task={name: np.array([task[name] for task in tasks]) for name in robot.parameters},
            dt=durations if np.ptp(durations) else float(durations[0]),
            model=_file_model(source.path, source.version, source.scene),
        )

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

    def begin(self, refresh: Callable[[], None]) -> np.ndarray:
        """The first observations. `refresh` brings the fields up to any state that `begin` writes."""
        action_size = self._robot.actions or self.data.model.nu
        self.data.action = np.zeros((self._count, action_size), np.float32)
        self._robot.begin(self.data)
        refresh()
        first = np.array(self._robot.observe(self.data))
        self._observation_size = first.shape[-1] if first.ndim > 1 else 1
        return self._shaped("observe", first, self._observation_size)

    def control(self, actions: np.ndarray) -> np.ndarray:
        self.data.action = actions
        return self._shaped("control", self._robot.control(self.data), self.data.model.nu)

    def outcome(self) -> Outcome:
        robot = self._robot
        robot.update(self.data)
        rewards = self._shaped("reward", robot.reward(self.data))
        terminated = self._shaped("terminated", robot.terminated(self.data)) != 0
        info = {name: self._shaped("info", value) for name, value in robot.info(self.data).items()}
        if (cost := robot.cost(self.data)) is not None:
            info["cost"] = self._shaped("cost", cost)
        observed = np.array(robot.observe(self.data))  # a copy, since the rule may return a live view
        return Outcome(self._shaped("observe", observed, self._observation_size), rewards, terminated, info)


def first_keyframe(robot: Robot, model: Any) -> int:
    """The index of the keyframe that an episode starts from, or -1 for the model at rest."""
    if robot.keyframe is None or (robot.keyframe == 0 and not model.nkey):
        return -1
    names = [model.key(index).name for index in range(model.nkey)]
    if robot.keyframe in names:
        return names.index(str(robot.keyframe))
    if robot.keyframe not in range(model.nkey):
        raise InputError(
            f"{type(robot).__name__}.keyframe is {robot.keyframe!r}, and the model's keyframes are {names}."
        )
    return int(robot.keyframe)
