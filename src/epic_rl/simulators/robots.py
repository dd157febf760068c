"""MuJoCo episodes side by side on `mujoco.batch`, each on its own task's model."""

from collections.abc import Sequence
from types import SimpleNamespace

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from epic_rl.simulators.episodes import Actors, Episodes
from epic_rl.tasks.parameters import complete
from epic_rl.tasks.robots import DIVERGED, ROBOTS, UNSTABLE, Robot
from epic_rl.tasks.task import Trial

_LANES = 128  # each lane holds a model, which is a few megabytes with its textures


class RobotSimulator:
    def __init__(self, robot: str, horizon: int, threads: int) -> None:
        self.horizon, self._robot, self._threads = horizon, ROBOTS[robot], threads

    def play(self, trials: Sequence[Trial], actors: Actors) -> Episodes:
        groups = (slice(first, first + _LANES) for first in range(0, len(trials), _LANES))
        return Episodes.join([self._play(trials[group], actors, actors.weights[group]) for group in groups])

    def _play(self, trials: Sequence[Trial], actors: Actors, weights: np.ndarray) -> Episodes:
        robot, network = self._robot, actors.blueprint.network
        seeds, noises = zip(*(actors.randomness(trial, self.horizon) for trial in trials), strict=True)
        noise = np.stack(noises, axis=1)[:, :, None]
        physics = Physics(robot, trials, seeds, self._threads)
        data, unpacked = physics.data, network.unpack(weights)
        direction = np.array([trial.task.parameters.get("direction", 0.0) for trial in trials])
        episodes = Episodes.blank(len(trials), self.horizon, actors.blueprint)
        senses, task_values = actors.blueprint.senses, actors.task_values(trials)
        recall = network.recall(np, weights, actors.normaliser)
        episodes.inputs[:, 0], memory = senses.sense(
            np, senses.begin(np, len(trials)), robot.observe(data), np.zeros(len(trials)), task_values, recall
        )
        progress = robot.progress(data, direction)
        alive = np.ones(len(trials), bool)
        for step in range(self.horizon):
            inputs = actors.normaliser.apply(np, episodes.inputs[:, step, None])
            choices = network.choose(np, unpacked, inputs, noise[step], None)[:, 0]
            actions = actors.blueprint.actions.decode(choices)
            episodes.lengths[:] += alive
            physics.step(actions, alive, episodes.faults)
            before, progress = progress, robot.progress(data, direction)
            rewards, healthy = robot.outcome(data, (progress - before) / physics.step_seconds, actions)
            memory = senses.acted(np, memory, choices)
            episodes.inputs[:, step + 1], memory = senses.sense(
                np, memory, robot.observe(data), rewards, task_values, recall
            )
            episodes.choices[:, step], episodes.rewards[:, step] = choices, rewards
            alive &= healthy
            if not alive.any():
                break
        episodes.terminated[:] = ~alive
        episodes.faults[physics.diverged()] = UNSTABLE
        return episodes


class Physics:
    """A batch at the start of its episodes. `data` holds live views of its fields."""

    def __init__(self, robot: Robot, trials: Sequence[Trial], seeds: Sequence[int], threads: int) -> None:
        self._robot = robot
        tasks = [tuple(complete(robot.parameters, trial.task.parameters).items()) for trial in trials]
        built = {task: robot.model(dict(task)) for task in set(tasks)}
        self._models = [built[task] for task in tasks]
        model = self._models[0]
        self.step_seconds = model.opt.timestep * robot.substeps
        self.batch = batch = Batch(
            model, len(trials), min(threads, len(trials)), persistent=robot.feels_contacts
        )
        batch.set_models(self._models)
        fields = ("qpos", "qvel", "ctrl", *robot.derived_fields)
        self.data = SimpleNamespace(**{name: batch.bind(name) for name in fields})
        self.data.cfrc_ext = np.zeros((len(trials), model.nbody, 6))
        self._scratch = mujoco.MjData(model)
        for lane, seed in enumerate(seeds):
            self.data.qpos[lane], self.data.qvel[lane] = robot.start(model, np.random.default_rng(seed))
        batch.forward()

    def step(self, actions: np.ndarray, alive: np.ndarray, faults: np.ndarray) -> None:
        """Step the living lanes. One in which MuJoCo raises gets its fault, and is no longer alive."""
        self.data.ctrl[:] = actions
        try:
            self.batch.step(None if alive.all() else alive, self._robot.substeps)
        except SimulationError as error:
            alive[error.ids] = False
            faults[error.ids] = [f"MuJoCo raised {self.batch.error(lane)}" for lane in error.ids]
        if self._robot.feels_contacts:
            # Stepping leaves contact forces at zero. A force sensor would fill them, but at
            # an earlier Runge-Kutta stage than the one that Gymnasium reports.
            for lane in np.flatnonzero(alive):
                self.batch.get_data(lane, self._scratch)
                mujoco.mj_rnePostConstraint(self._models[lane], self._scratch)
                self.data.cfrc_ext[lane] = self._scratch.cfrc_ext

    def diverged(self) -> np.ndarray:
        return self.batch.warning[:, DIVERGED, 1].any(axis=1)
