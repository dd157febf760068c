"""MuJoCo episodes side by side on `mujoco.batch`, each on its own task's model."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from epic_rl.envs.builtin import complete
from epic_rl.envs.robots import DIVERGED, ROBOTS, UNSTABLE, Robot
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.rollouts.rollout import EnvStep, PolicyBatch, rollout
from epic_rl.rollouts.trajectory import Trajectory

_LANES = 128  # each lane holds a model, which is a few megabytes with its textures


def play_robots(
    robot: str, horizon: int, threads: int, specs: Sequence[EpisodeSpec], policies: PolicyBatch, **costs: Any
) -> Trajectory:
    parts = []
    for first in range(0, len(specs), _LANES):
        rows = slice(first, first + _LANES)
        env = RobotBatch(ROBOTS[robot], specs[rows], policies.model.codec.decode, threads, **costs)
        parts.append(rollout(env, policies.rows(rows), specs[rows], horizon))
    return Trajectory.join(parts)


class RobotBatch:
    """A `VecEnv`. `data` holds live views of the batch's fields."""

    def __init__(
        self,
        robot: Robot,
        specs: Sequence[EpisodeSpec],
        decode: Callable[..., Any],
        threads: int,
        speed_limit: float | None = None,
        cost_key: str = "cost",
    ):
        self._speed_limit, self._cost_key = speed_limit, cost_key
        self._robot, self._decode, count = robot, decode, len(specs)
        tasks = [tuple(complete(robot.parameters, spec.task.parameters).items()) for spec in specs]
        built = {task: robot.model(dict(task)) for task in set(tasks)}
        self._models = [built[task] for task in tasks]
        self._direction = np.array([spec.task.parameters.get("direction", 0.0) for spec in specs])
        model = self._models[0]
        self._step_seconds, self._scratch = model.opt.timestep * robot.substeps, mujoco.MjData(model)
        self.batch = Batch(model, count, min(threads, count), persistent=robot.feels_contacts)
        self.batch.set_models(self._models)
        names = ("qpos", "qvel", "ctrl", *robot.derived_fields)
        self.data = SimpleNamespace(**{name: self.batch.bind(name) for name in names})
        self.data.cfrc_ext = np.zeros((count, model.nbody, 6))
        self._alive, self._lengths = np.ones(count, bool), np.zeros(count, np.int32)
        self._faults = np.full(count, "", object)

    def reset(self, seeds: Sequence[int]) -> EnvStep:
        robot, data = self._robot, self.data
        for lane, seed in enumerate(seeds):
            data.qpos[lane], data.qvel[lane] = robot.start(self._models[0], np.random.default_rng(seed))
        self.batch.forward()
        self._progress = robot.progress(data, self._direction)
        return EnvStep(robot.observe(data), np.zeros(len(seeds)), True)

    def step(self, raw_actions: np.ndarray) -> EnvStep:
        robot, data, alive = self._robot, self.data, self._alive
        data.ctrl[:] = actions = self._decode(raw_actions)
        self._lengths += alive
        try:
            self.batch.step(None if alive.all() else alive, robot.substeps)
        except SimulationError as error:
            alive[error.ids] = False
            self._faults[error.ids] = [f"MuJoCo raised {self.batch.error(lane)}" for lane in error.ids]
        if robot.feels_contacts:
            # Stepping leaves contact forces at zero. A force sensor would fill them, but at
            # an earlier Runge-Kutta stage than the one that Gymnasium reports.
            for lane in np.flatnonzero(alive):
                self.batch.get_data(lane, self._scratch)
                mujoco.mj_rnePostConstraint(self._models[lane], self._scratch)
                data.cfrc_ext[lane] = self._scratch.cfrc_ext
        before, self._progress = self._progress, robot.progress(data, self._direction)
        velocity = (self._progress - before) / self._step_seconds
        rewards, healthy = robot.outcome(data, velocity, actions)
        costs = robot.info(velocity, healthy, self._speed_limit).get(self._cost_key, np.nan)
        alive &= healthy
        return EnvStep(robot.observe(data), rewards, bool(alive.any()), costs)

    def endings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self._faults[self.batch.warning[:, DIVERGED, 1].any(axis=1)] = UNSTABLE
        return self._lengths, ~self._alive, self._faults
