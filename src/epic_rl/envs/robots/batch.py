"""MuJoCo episodes side by side on `mujoco.batch`, each on its own task's model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from mujoco.batch import Batch, SimulationError

from epic_rl.envs.contract import BAD_OBSERVATION, bad_number
from epic_rl.envs.effects import Effects
from epic_rl.envs.mujoco_warnings import Listener, counted_fault
from epic_rl.envs.robots.changes import changes_of
from epic_rl.envs.robots.env import task_of
from epic_rl.envs.robots.fields import Fields
from epic_rl.envs.robots.pushes import Pushes, has_pushes
from epic_rl.envs.robots.rules import RobotSource, Rules, first_keyframe
from epic_rl.errors import InputError

Sections = Mapping[str, Mapping[str, Any]]  # one task's values, by the section of [family] that they are from

_TRIAL_STEPS = 20
_LARGEST_OBSERVATION = float(np.finfo(np.float32).max)


class RobotBatch:
    """An episode that has ended or broken stands still. Each has a lane, which is its row in every array."""

    def __init__(
        self, source: RobotSource, tasks: Sequence[Sections], threads: int, cost_key: str = "cost"
    ) -> None:
        count = len(tasks)
        self._robot = source.make()
        self._tasks = tasks
        self._cost_key = cost_key
        parameters = [task_of(self._robot, task["parameters"]) for task in tasks]
        self._changes = [changes_of(task["physics"]) for task in tasks]
        self._models = self._compiled(source, parameters)
        model = self._models[0]
        self._fields = Fields(self._robot, model)
        self.batch = Batch(model, count, min(threads, count), persistent=self._needs_own_data(model))
        self.batch.set_models(self._models)
        self._scratch = mujoco.MjData(model)
        self._arrays = {name: self._array(name) for name in self._fields.names}
        self._listener = Listener()
        self.rules = Rules(source, self._robot, parameters, self._models, self._arrays)
        self.action_space = source.action_space(self._robot, model)
        self.substeps = self._robot.substeps
        self.alive = np.ones(count, bool)
        self.lengths = np.zeros(count, np.int32)
        self.faults = np.full(count, "", object)

    @property
    def terminated(self) -> np.ndarray:
        return np.logical_and(~self.alive, self.faults == "")

    def _compiled(self, source: RobotSource, parameters: Sequence[Mapping[str, float]]) -> list[Any]:
        """Episodes of one task share a model."""
        distinct: dict[str, Any] = {}
        models = []
        for own, task, changes in zip(parameters, self._tasks, self._changes, strict=True):
            key = repr((own, task["physics"]))
            if key not in distinct:
                distinct[key] = source.model(self._robot, own, changes)
            models.append(distinct[key])
        return models

    def _needs_own_data(self, model: Any) -> bool:
        """Otherwise the lanes of a thread share one MjData, and only their states are kept."""
        can_sleep = model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        return bool(self._fields.stage or self._fields.on_demand or can_sleep or model.nplugin or model.nflex)

    def _array(self, name: str) -> Any:
        if name in self._fields.on_demand:
            return np.zeros((len(self._models), *getattr(self._scratch, name).shape))
        return self.batch.bind(name)

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        keyframe = first_keyframe(self._robot, self._models[0])
        self.batch.reset(keyframe=keyframe, stage=int(mujoco.mjtStage.mjSTAGE_NONE))
        data = self.rules.data
        for lane, seed in enumerate(seeds):
            rng = np.random.default_rng(seed)
            data.qpos[lane], data.qvel[lane] = self._robot.start(self._models[lane], rng)
        self._forward()
        observations = self.rules.begin(self._forward if self._fields.stage else lambda: None).astype(float)
        self._break_on_observations(observations)
        self._pushes: list[Pushes] = []
        self._effects: list[Effects] = []
        observation_space = spaces.Box(-np.inf, np.inf, observations.shape[1:], np.float64)
        for lane, seed in enumerate(seeds):
            model = self._models[lane]
            if has_pushes(self._changes[lane]):
                self._forces = self.batch.bind("xfrc_applied")
                self._pushes.append(
                    Pushes(self._changes[lane], model, model.opt.timestep * self.substeps, seed)
                )
            if effects := self._tasks[lane]["effects"]:
                self._effects.append(Effects(effects, observation_space, self.action_space))
                observations[lane] = self._effects[lane].reset(observations[lane].copy(), seed)
        return observations

    def _forward(self) -> None:
        self._simulate(self.batch.forward)
        if not self._fields.lag:
            self._compute_on_demand()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """The observations, rewards and info."""
        lanes = np.flatnonzero(self.alive).tolist()
        if self._effects and lanes:
            actions = actions.copy()
            actions[lanes] = [self._effects[lane].action(actions[lane]) for lane in lanes]
        if self._pushes:
            for lane in lanes:
                self._pushes[lane].apply(self._forces[lane])
        self.rules.data.ctrl[:] = self.rules.control(actions)
        stepping = None if len(lanes) == len(self.alive) else self.alive
        self._simulate(self.batch.step, stepping, self.substeps, self._fields.stage)
        self._compute_on_demand()
        observations, rewards, terminated, info = self.rules.outcome()
        self._break_on_numbers(rewards, "reward", rewards)
        if self._cost_key in info:
            self._break_on_numbers(info[self._cost_key], "cost", rewards)
        self.lengths += self.alive
        self._break_on_observations(observations)
        self.alive &= ~terminated
        if self._effects and lanes:
            observations = observations.astype(float, copy=False)
            observations[lanes] = [self._effects[lane].observation(observations[lane]) for lane in lanes]
        return observations, rewards, info

    def _simulate(self, call: Any, *arguments: Any) -> None:
        """One call of the batch. It breaks each episode in which MuJoCo raises or warns."""
        try:
            with self._listener:
                call(*arguments)
        except SimulationError as error:
            for lane in error.ids:
                self._break(lane, f"MuJoCo raised {self.batch.error(lane)}")
        warnings = self.batch.warning
        if np.count_nonzero(warnings):
            details, counts = np.moveaxis(warnings, -1, 0)
            for lane in np.flatnonzero(counts.any(axis=1)):
                self._break(lane, counted_fault(counts[lane], details[lane]))
            warnings[:] = 0
        elif self._listener.fault:  # no simulation counted it, so it may be any one's
            for lane in np.flatnonzero(self.alive):
                self._break(lane, self._listener.fault)

    def _compute_on_demand(self) -> None:
        if not self._fields.on_demand:
            return
        for lane in np.flatnonzero(self.alive).tolist():
            self.batch.get_data(lane, self._scratch)
            self._fields.compute(self._models[lane], self._scratch)
            for name in self._fields.on_demand:
                self._arrays[name][lane] = getattr(self._scratch, name)

    def _break_on_numbers(self, numbers: np.ndarray, what: str, rewards: np.ndarray) -> None:
        if not math.isfinite(np.vdot(numbers, numbers)):  # the quickest test of them all
            for lane in np.flatnonzero(self.alive & ~np.isfinite(numbers)):
                self._break(lane, bad_number(what, numbers[lane]))
                if rewards[lane] < 0:  # a break hides no loss, so that step counts
                    self.lengths[lane] += 1

    def _break_on_observations(self, observations: np.ndarray) -> None:
        if not float(np.vdot(observations, observations)) < _LARGEST_OBSERVATION:
            is_sound = np.abs(observations) <= _LARGEST_OBSERVATION
            for lane in np.flatnonzero(~is_sound.all(axis=1)):
                self._break(lane, BAD_OBSERVATION)

    def _break(self, lane: Any, fault: str) -> None:
        if self.alive[lane]:
            self.alive[lane] = False
            self.faults[lane] = f"{fault} at step {self.lengths[lane]}"


def require_rows_apart(source: RobotSource, tasks: Sequence[Sections]) -> None:
    """A sum or a norm with no axis mixes the episodes, and training would go on without a sign of it."""
    rows = list(range(len(tasks)))
    together = _trial(source, tasks, seeds=rows)
    for row in rows:
        (alone,) = _trial(source, [tasks[row]], seeds=[row])
        is_alike = alone.shape == together[row].shape and np.allclose(
            alone, together[row], rtol=1e-5, atol=1e-7, equal_nan=True
        )
        if not is_alike:
            raise InputError(
                "An episode of family.task comes out differently alone and in a batch. Give each sum, mean "
                "and norm an axis, keep state by row, and draw only from the rng of start."
            )


def _trial(source: RobotSource, tasks: Sequence[Sections], seeds: Sequence[int]) -> list[np.ndarray]:
    """For each episode, all the numbers that the rules give under random actions."""
    batch = RobotBatch(source, tasks, threads=1)
    space = batch.action_space
    rngs = [np.random.default_rng(seed) for seed in seeds]
    traces = [[observation] for observation in batch.reset(seeds)]
    for _ in range(_TRIAL_STEPS):
        lanes = np.flatnonzero(batch.alive)
        if not lanes.size:
            break
        actions = np.array([rng.uniform(space.low, space.high) for rng in rngs], np.float32)
        observations, rewards, info = batch.step(actions)
        numbers = np.column_stack([observations, rewards, batch.alive, *info.values()])
        for lane in lanes:
            traces[lane].append(numbers[lane])
    return [np.concatenate(trace) for trace in traces]
