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
from epic_rl.envs.robots.mjcf import compiled
from epic_rl.envs.robots.physics import Change, Pushes, changes_of, edit_spec, has_pushes
from epic_rl.envs.robots.robot import Robot
from epic_rl.envs.robots.rules import RobotSource, Rules, action_space_of
from epic_rl.errors import InputError

_RENDER_MODES = ["human", "rgb_array", "depth_array", "rgbd_tuple"]
_VIEW_ARGUMENTS = frozenset(signature(MujocoEnv).parameters) - {
    "model_path",
    "frame_skip",
    "observation_space",
}
_PHYSICAL = ("body_", "geom_", "jnt_", "dof_", "actuator_")


def built_in(name: str, speed_limit: float | None = None) -> RobotSource:
    return RobotSource(partial(ROBOTS[name], speed_limit), ROBOTS[name].path())


def task_of(robot: Robot, given: Mapping[str, Any]) -> dict[str, float]:
    known = PLANAR_ROBOT | STEERED_ROBOT if isinstance(robot, Runner) else {}
    return complete(
        {name: known.get(name, Parameter(value)) for name, value in robot.parameters.items()}, given
    )


class RobotTask(MujocoEnv, EzPickle):
    metadata = {"render_modes": _RENDER_MODES}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(self, robot: str | RobotSource, speed_limit: float | None = None, **arguments: Any) -> None:
        """`arguments` are the task's parameters and MujocoEnv's options for rendering."""
        EzPickle.__init__(self, robot, speed_limit, **arguments)
        self._source = built_in(robot, speed_limit) if isinstance(robot, str) else robot
        self._robot = self._source.make()
        view = {
            name: arguments.pop(name) for name in (_VIEW_ARGUMENTS & {*arguments}) - {*self._robot.parameters}
        }
        self._task, self._textured = task_of(self._robot, arguments), bool(view.get("render_mode"))
        self._first = self.compiled_with([])
        if not any("camera" in name for name in view) and self._first.ncam:
            has_track = mujoco.mj_name2id(self._first, mujoco.mjtObj.mjOBJ_CAMERA, "track") >= 0
            view |= (
                {"camera_name": "track"} if has_track else {"camera_id": 0}
            )  # a free one soon loses the robot
        MujocoEnv.__init__(self, self._source.path, self._robot.substeps, None, **view)
        self.metadata = {"render_modes": _RENDER_MODES, "render_fps": round(1 / self.dt)}
        self.action_space = action_space_of(self._robot, self.model)
        self.observation_space = spaces.Box(-np.inf, np.inf, self._begin().shape, np.float64)

    def compiled_with(self, changes: list[Change]) -> Any:
        return self._source.model(self._robot, self._task, changes, self._textured)

    def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        model = vars(self).pop("_first")
        screen = model.vis.global_
        screen.offwidth = max(screen.offwidth, self.width)
        screen.offheight = max(screen.offheight, self.height)
        return model, mujoco.MjData(model)

    def _begin(self) -> Any:
        self._robot = self._source.make()
        self._rules = Rules(
            self._source, self._robot, [self._task], lambda name: np.asarray(getattr(self.data, name))[None]
        )
        return self._rules.begin()[0]

    def reset_model(self) -> Any:
        self.set_state(*self._robot.start(self.model, self.np_random))
        return self._begin()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        if np.shape(action) != self.action_space.shape:
            raise ValueError(
                f"The action has the shape {np.shape(action)}, and not {self.action_space.shape}."
            )
        self.do_simulation(self._rules.control(np.array(action)[None])[0], self.frame_skip)
        observations, rewards, ended, info = self._rules.outcome()
        if self.render_mode == "human":
            self.render()
        return (
            observations[0],
            float(rewards[0]),
            bool(ended[0]),
            False,
            {k: float(v[0]) for k, v in info.items()},
        )


def with_physics(env: gymnasium.Env, physics: Mapping[str, Mapping[str, Any]]) -> gymnasium.Env:
    """Gives a built environment a newly compiled model."""
    inner, changes = env.unwrapped, changes_of(physics)
    if not isinstance(inner, MujocoEnv):
        raise InputError(f"family.physics needs a MuJoCo robot, and {type(inner).__name__} is no MujocoEnv.")
    old_model, old_data = inner.model, inner.data
    model = inner.compiled_with(changes) if isinstance(inner, RobotTask) else _recompiled(inner, changes)
    for name in ("offwidth", "offheight"):
        setattr(model.vis.global_, name, getattr(old_model.vis.global_, name))
    data = mujoco.MjData(model)
    for owner in (inner, inner.mujoco_renderer):
        held = {name: value for name, value in vars(owner).items() if value is old_model or value is old_data}
        vars(owner).update({name: model if value is old_model else data for name, value in held.items()})
    return _Pushed(env, changes) if has_pushes(changes) else env


def _recompiled(env: MujocoEnv, changes: list[Change]) -> Any:
    source = env.fullpath, Path(env.fullpath).stat().st_mtime_ns, env.render_mode is not None
    nominal = compiled(*source)
    for ours, theirs, names in (
        (nominal, env.model, [name for name in dir(nominal) if name.startswith(_PHYSICAL)]),
        (nominal.opt, env.model.opt, [name for name in dir(nominal.opt) if not name.startswith("_")]),
    ):
        for name in names:
            one, other = (np.asarray(getattr(each, name)) for each in (ours, theirs))
            if one.dtype.kind in "fiu" and not (
                one.shape == other.shape and np.allclose(one, other, 1e-9, 1e-12)
            ):
                raise InputError(
                    f"{type(env).__name__} changes its model's {name} after loading it, and "
                    "family.physics would undo that. Make the change in the XML, or in family.physics."
                )
    return compiled(*source, partial(edit_spec, changes))


class _Pushed(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, changes: list[Change]) -> None:
        super().__init__(env)
        self._changes = changes
        self._begin(None)  # so that a name which matches nothing is refused now

    def _begin(self, seed: int | None) -> None:
        inner: Any = self.unwrapped
        self._pushes, self._forces = (
            Pushes(self._changes, inner.model, inner.dt, seed),
            inner.data.xfrc_applied,
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._begin(seed)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self._pushes.apply(self._forces)
        return self.env.step(action)
