"""MuJoCo episodes side by side on `mujoco.batch`, each on its own task's model."""

from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from mujoco.batch import Batch, SimulationError

from epic_rl.envs.effects import Effects
from epic_rl.envs.robots.env import task_of
from epic_rl.envs.robots.mjcf import DIVERGED, UNSTABLE
from epic_rl.envs.robots.physics import Pushes, changes_of, has_pushes
from epic_rl.envs.robots.rules import RobotSource, Rules, action_space_of
from epic_rl.errors import InputError

Sections = Mapping[str, Mapping[str, Any]]  # one task's values, by the section of [family] that they are from

_TRIAL_STEPS = 20


class RobotBatch:
    """An episode that has ended stands still."""

    def __init__(self, source: RobotSource, tasks: Sequence[Sections], threads: int) -> None:
        self._robot, self._tasks, count = source.make(), tasks, len(tasks)
        values = [task_of(self._robot, task["parameters"]) for task in tasks]
        self._changes = [changes_of(task["physics"]) for task in tasks]
        keys = [repr((own, task["physics"])) for own, task in zip(values, tasks, strict=True)]
        distinct = dict(zip(keys, zip(values, self._changes, strict=True), strict=True))
        built = {key: source.model(self._robot, *each) for key, each in distinct.items()}
        self._models = [built[key] for key in keys]
        model, self._feels_contacts = self._models[0], "cfrc_ext" in self._robot.fields
        self.batch = Batch(model, count, min(threads, count), persistent=self._feels_contacts)
        self.batch.set_models(self._models)
        self._contact_forces, self._scratch = np.zeros((count, model.nbody, 6)), mujoco.MjData(model)
        self.rules = Rules(source, self._robot, values, self._bound)
        self.action_space, self.substeps = action_space_of(self._robot, model), self._robot.substeps
        self.alive, self.lengths = np.ones(count, bool), np.zeros(count, np.int32)
        self._faults = np.full(count, "", object)

    def _bound(self, field: str) -> Any:
        return self._contact_forces if field == "cfrc_ext" else self.batch.bind(field)

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        data = self.rules.data
        for lane, seed in enumerate(seeds):
            data.qpos[lane], data.qvel[lane] = self._robot.start(
                self._models[lane], np.random.default_rng(seed)
            )
        self.batch.forward()
        observations = self.rules.begin().astype(float)
        self._pushes, self._effects = list[Pushes](), list[Effects]()
        for lane, seed in enumerate(seeds):
            if has_pushes(self._changes[lane]):
                self._forces = self.batch.bind("xfrc_applied")
                self._pushes.append(Pushes(self._changes[lane], self._models[lane], data.dt, seed))
            if effects := self._tasks[lane]["effects"]:
                seen = spaces.Box(-np.inf, np.inf, observations.shape[1:], np.float64)
                self._effects.append(Effects(effects, seen, self.action_space))
                observations[lane] = self._effects[lane].reset(observations[lane].copy(), seed)
        return observations

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """The observations, rewards and info."""
        alive, lanes = self.alive, np.flatnonzero(self.alive).tolist()
        if self._effects:
            actions = actions.copy()
            actions[lanes] = [self._effects[lane].action(actions[lane]) for lane in lanes]
        for lane in lanes if self._pushes else ():
            self._pushes[lane].apply(self._forces[lane])
        self.rules.data.ctrl[:] = self.rules.control(actions)
        self.lengths += alive
        try:
            self.batch.step(None if len(lanes) == len(alive) else alive, self.substeps)
        except SimulationError as error:
            alive[error.ids] = False
            self._faults[error.ids] = [f"MuJoCo raised {self.batch.error(lane)}" for lane in error.ids]
        if self._feels_contacts:
            # Stepping leaves contact forces at zero. A force sensor would fill them, but at
            # an earlier Runge-Kutta stage than the one that Gymnasium reports.
            for lane in np.flatnonzero(alive).tolist():
                self.batch.get_data(lane, self._scratch)
                mujoco.mj_rnePostConstraint(self._models[lane], self._scratch)
                self._contact_forces[lane] = self._scratch.cfrc_ext
        observations, rewards, ended, info = self.rules.outcome()
        if not np.isfinite(observations.sum() + rewards.sum()):
            broken = alive & ~np.isfinite(observations.sum(axis=1) + rewards)
            self._faults[broken], ended = (
                "the task gave an observation or a reward that is not finite",
                ended | broken,
            )
        alive &= ~ended
        if self._effects:
            observations[lanes] = [self._effects[lane].observation(observations[lane]) for lane in lanes]
        return observations, rewards, info

    @property
    def faults(self) -> np.ndarray:
        self._faults[self.batch.warning[:, DIVERGED, 1].any(axis=1)] = UNSTABLE
        return self._faults


def require_rows_apart(source: RobotSource, tasks: Sequence[Sections]) -> None:
    """A sum or a norm with no axis mixes the episodes, and training would go on without a sign of it."""

    def trace(rows: list[int]) -> np.ndarray:
        batch = RobotBatch(source, [tasks[row] for row in rows], 1)
        space, parts = batch.action_space, [batch.reset(rows)]
        rngs = [np.random.default_rng(row) for row in rows]
        for _ in range(_TRIAL_STEPS):
            was_alive = batch.alive.copy()
            if was_alive.any():
                observations, rewards, info = batch.step(
                    np.array([rng.uniform(space.low, space.high) for rng in rngs], np.float32)
                )
                step = np.column_stack([observations, rewards, batch.alive, *info.values()])
            parts.append(np.where(was_alive[:, None], step, 0))
        return np.hstack(parts)

    together = trace(list(range(len(tasks))))
    for row in range(len(tasks)):
        if not np.allclose(trace([row])[0], together[row], 1e-5, 1e-7, equal_nan=True):
            raise InputError(
                "An episode of family.task comes out differently alone and in a batch. Give each sum, mean "
                "and norm an axis, keep state by row, and draw only from the rng of start."
            )
