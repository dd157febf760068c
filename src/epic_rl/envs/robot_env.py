"""One task of a MuJoCo family as a Gymnasium environment."""

from inspect import signature
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco.mujoco_env import MujocoEnv
from gymnasium.utils import EzPickle

from epic_rl.envs.builtin import complete
from epic_rl.envs.robots import ROBOTS

_RENDER_MODES = ["human", "rgb_array", "depth_array", "rgbd_tuple"]
_VIEW_ARGUMENTS = frozenset(signature(MujocoEnv).parameters)


class RobotTask(MujocoEnv, EzPickle):
    metadata = {"render_modes": _RENDER_MODES}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(self, robot: str, speed_limit: float | None = None, **arguments: Any) -> None:
        """`arguments` are the task's parameters and MujocoEnv's options for rendering."""
        EzPickle.__init__(self, robot, speed_limit, **arguments)
        self._robot, self._speed_limit = ROBOTS[robot], speed_limit
        view = {name: arguments.pop(name) for name in _VIEW_ARGUMENTS & set(arguments)}
        if not any("camera" in name for name in view):
            view["camera_name"] = "track"  # a fixed camera soon loses the robot
        self._task = complete(self._robot.parameters, arguments)
        MujocoEnv.__init__(self, self._robot.path, self._robot.substeps, None, **view)
        self.metadata = {"render_modes": _RENDER_MODES, "render_fps": round(1 / self.dt)}
        shape = self._robot.observe(self.data).shape
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float64)

    def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        model = self._robot.model(self._task)
        screen = model.vis.global_
        screen.offwidth = max(screen.offwidth, self.width)
        screen.offheight = max(screen.offheight, self.height)
        return model, mujoco.MjData(model)

    def reset_model(self) -> np.ndarray:
        self.set_state(*self._robot.start(self.model, self.np_random))
        return self._robot.observe(self.data)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        robot, direction = self._robot, self._task.get("direction", 0.0)
        before = robot.progress(self.data, direction)
        self.do_simulation(action, self.frame_skip)
        velocity = (robot.progress(self.data, direction) - before) / self.dt
        reward, healthy = robot.outcome(self.data, velocity, np.asarray(action))
        if self.render_mode == "human":
            self.render()
        info = {
            name: float(value) for name, value in robot.info(velocity, healthy, self._speed_limit).items()
        }
        return robot.observe(self.data), float(reward), not healthy, False, info
