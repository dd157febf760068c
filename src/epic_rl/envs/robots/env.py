"""One task of a MuJoCo family as a Gymnasium environment, and physics on any of Gymnasium's own."""

from collections.abc import Mapping
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco.mujoco_env import MujocoEnv
from gymnasium.utils import EzPickle

from epic_rl.envs.builtin import PLANAR_ROBOT, STEERED_ROBOT, Parameter, complete
from epic_rl.envs.robots.builtin import ROBOTS, Runner
from epic_rl.envs.robots.changes import Change, changes_of
from epic_rl.envs.robots.fields import Fields
from epic_rl.envs.robots.friction import what_hides
from epic_rl.envs.robots.mjcf import compiled, difference, physical_arrays
from epic_rl.envs.robots.physics import compiled_with
from epic_rl.envs.robots.pushes import Pushes, has_pushes
from epic_rl.envs.robots.robot import Robot
from epic_rl.envs.robots.rules import RobotSource, Rules, first_keyframe
from epic_rl.errors import InputError

_RENDER_MODES = ["human", "rgb_array", "depth_array", "rgbd_tuple"]
_VIEW_ARGUMENTS = set(signature(MujocoEnv).parameters) - {"model_path", "frame_skip", "observation_space"}


def built_in(name: str, speed_limit: float | None = None) -> RobotSource:
    return RobotSource(partial(ROBOTS[name], speed_limit), ROBOTS[name].path())


def task_of(robot: Robot, given: Mapping[str, Any]) -> dict[str, float]:
    known = PLANAR_ROBOT | STEERED_ROBOT if isinstance(robot, Runner) else {}
    parameters = {name: known.get(name, Parameter(nominal)) for name, nominal in robot.parameters.items()}
    return complete(parameters, given)


class RobotTask(MujocoEnv, EzPickle):
    metadata = {"render_modes": _RENDER_MODES}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(self, robot: str | RobotSource, speed_limit: float | None = None, **arguments: Any) -> None:
        """`arguments` are the task's parameters and MujocoEnv's options for rendering."""
        EzPickle.__init__(self, robot, speed_limit, **arguments)
        self._source = built_in(robot, speed_limit) if isinstance(robot, str) else robot
        self._robot = self._source.make()
        view_names = _VIEW_ARGUMENTS.intersection(arguments).difference(self._robot.parameters)
        view = {name: arguments.pop(name) for name in view_names}
        self._task = task_of(self._robot, arguments)
        self._logged_observation = None
        self._textured = bool(view.get("render_mode"))
        self._first_model = self.compiled_with([])
        if not any("camera" in name for name in view):
            view |= _camera(self._first_model)
        MujocoEnv.__init__(self, self._source.path, self._robot.substeps, observation_space=None, **view)
        self.metadata = {"render_modes": _RENDER_MODES, "render_fps": round(1 / self.dt)}
        self._fields = Fields(self._robot, self.model)
        self.action_space = self._source.action_space(self._robot, self.model)
        self.observation_space = spaces.Box(-np.inf, np.inf, self._begin().shape, np.float64)

    def compiled_with(self, changes: list[Change]) -> Any:
        return self._source.model(self._robot, self._task, changes, self._textured)

    def change_task(self, parameters: Mapping[str, float]) -> None:
        """For the rules, from the next step on."""
        self._task = task_of(self._robot, {**self._task, **parameters})
        self._rules.data.task.update({name: np.array([self._task[name]]) for name in parameters})

    def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        model = vars(self).pop("_first_model")
        screen = model.vis.global_
        screen.offwidth = max(screen.offwidth, self.width)
        screen.offheight = max(screen.offheight, self.height)
        return model, mujoco.MjData(model)

    def _begin(self) -> Any:
        self._robot = self._source.make()
        values = {name: getattr(self.data, name) for name in self._fields.names}
        arrays = {name: np.asarray(value)[None] for name, value in values.items()}
        # An array of MjData is seen through a view, but a single number such as the time must be copied.
        self._copies = {name: arrays[name] for name, value in values.items() if np.isscalar(value)}
        self._rules = Rules(self._source, self._robot, [self._task], [self.model], arrays)
        self._refresh()
        return self._rules.begin(self._refresh)[0]

    def _refresh(self) -> None:
        self._fields.refresh(self.model, self.data)
        for name, copy in self._copies.items():
            copy[0] = getattr(self.data, name)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._logged_observation = (options or {}).get("observation")
        return super().reset(seed=seed, options=options)

    def reset_model(self) -> Any:
        mujoco.mj_resetDataKeyframe(self.model, self.data, first_keyframe(self._robot, self.model))
        state = None
        if self._logged_observation is not None:
            state = self._robot.state_of(self.model, np.asarray(self._logged_observation, float))
        self.data.qpos[:], self.data.qvel[:] = state or self._robot.start(self.model, self.np_random)
        mujoco.mj_forward(self.model, self.data)
        return self._begin()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        if np.shape(action) != self.action_space.shape:
            raise ValueError(
                f"The action has the shape {np.shape(action)}, and not {self.action_space.shape}."
            )
        controls = self._rules.control(np.array(action)[None])
        self.do_simulation(controls[0], self.frame_skip)
        self._refresh()
        outcome = self._rules.outcome()
        if self.render_mode == "human":
            self.render()
        info = {name: float(values[0]) for name, values in outcome.info.items()}
        return outcome.observations[0], float(outcome.rewards[0]), bool(outcome.terminated[0]), False, info


def _camera(model: Any) -> dict[str, Any]:
    """One of the model's own if it has any, since a free one soon loses the robot."""
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track") >= 0:
        return {"camera_name": "track"}
    return {"camera_id": 0} if model.ncam else {}


def with_physics(env: gymnasium.Env, physics: Mapping[str, Mapping[str, Any]]) -> gymnasium.Env:
    """Gives a built environment a newly compiled model."""
    inner = env.unwrapped
    changes = changes_of(physics)
    if isinstance(inner, RobotTask):
        _replace_model(inner, inner.compiled_with(changes))
    elif isinstance(inner, MujocoEnv):
        model = _recompiled(inner, changes)
        if not _overwrite_model(inner, model):
            _replace_model(inner, model)
    else:
        raise InputError(f"family.physics needs a MuJoCo robot, and {type(inner).__name__} is no MujocoEnv.")
    return _Pushed(env, changes) if has_pushes(changes) else env


def change_model(env: gymnasium.Env, parameters: Mapping[str, float], physics: Mapping[str, Any]) -> None:
    """Gives a running environment another task's model, and leaves its state as it is."""
    inner: Any = env.unwrapped
    changes = changes_of(physics)
    if isinstance(inner, RobotTask):
        inner.change_task(parameters)
        model = inner.compiled_with(changes)
    else:
        model = _compiled_from_file(inner, changes)
    if not _overwrite_model(inner, model):
        raise InputError("family.changes needs models of one shape, and this change alters it. Leave it out.")


def why_idle(key: str, env: gymnasium.Env) -> str:
    """Sentences on a key of [family.physics] that changed no episode, with the remedy."""
    (change,) = changes_of({key: {"scale": 1}})
    inner: Any = env.unwrapped
    cause = what_hides(inner.model, change) if change.field == "friction" else None
    return cause or (
        "The part may never come into play, or the file's value may be zero, which no scale changes. "
        "Apply it to another part, set it, or remove it."
    )


def _recompiled(env: MujocoEnv, changes: list[Change]) -> Any:
    if name := difference(compiled(env.fullpath, Path(env.fullpath).stat().st_mtime_ns), env.model):
        raise InputError(
            f"{type(env).__name__} changes its model's {name} after loading it, and "
            "family.physics would undo that. Make the change in the XML, or in family.physics."
        )
    return _compiled_from_file(env, changes)


def _compiled_from_file(env: MujocoEnv, changes: list[Change]) -> Any:
    version = Path(env.fullpath).stat().st_mtime_ns
    return compiled_with(env.fullpath, version, changes, textured=env.render_mode is not None)


def _overwrite_model(env: MujocoEnv, model: Any) -> bool:
    """Where the two have the same sizes. Any part of the environment that holds its model then follows."""
    pairs = [(getattr(env.model, name), getattr(model, name)) for name in physical_arrays()]
    if any(old.shape != new.shape for old, new in pairs):
        return False
    for old, new in pairs:
        if old.flags.writeable:
            old[...] = new
    env.model.opt.gravity = model.opt.gravity
    for name in ("meaninertia", "meanmass", "meansize", "extent", "center"):
        setattr(env.model.stat, name, getattr(model.stat, name))
    for name in ("cam_pos0", "cam_poscom0", "cam_mat0"):
        getattr(env.model, name)[...] = getattr(model, name)
    return difference(env.model, model) is None


def _replace_model(env: MujocoEnv, model: Any) -> None:
    model.vis.global_.offwidth = env.model.vis.global_.offwidth
    model.vis.global_.offheight = env.model.vis.global_.offheight
    replacements = ((env.model, model), (env.data, mujoco.MjData(model)))
    for owner in (env, env.mujoco_renderer):
        for old, new in replacements:
            vars(owner).update({name: new for name, value in vars(owner).items() if value is old})


class _Pushed(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, changes: list[Change]) -> None:
        super().__init__(env)
        self._changes = changes
        self._begin(seed=None)  # so that a name which matches nothing is refused now

    def _begin(self, seed: int | None) -> None:
        inner: Any = self.unwrapped
        self._pushes = Pushes(self._changes, inner.model, inner.dt, seed)
        self._forces = inner.data.xfrc_applied

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._begin(seed)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self._pushes.apply(self._forces)
        return self.env.step(action)
