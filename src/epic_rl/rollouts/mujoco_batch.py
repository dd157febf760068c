"""Rollouts on the batched MuJoCo simulator."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from epic_rl.controllers.protocol import EnvStep
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.contract import SUCCESS, BrokenEpisodeError, called
from epic_rl.envs.family import Family
from epic_rl.envs.robots.batch import RobotBatch
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.rollouts.gymnasium_env import slices
from epic_rl.rollouts.rollout import Parts, batch_fault, rollout
from epic_rl.rollouts.trajectory import Trajectory

_LANES = 128  # each lane holds a model, which may be large


def play_robots(family: Family, threads: int, policies: PolicyBatch, specs: Sequence[EpisodeSpec]) -> Parts:
    for rows in slices(len(specs), _LANES):
        tasks = [family.env_factory.sections(spec.task.parameters) for spec in specs[rows]]
        try:
            batch = called("environment", RobotBatch, family.robot, tasks, threads, family.settings.cost_key)
        except BrokenEpisodeError as error:
            fault = batch_fault(specs[rows], str(error))
            yield Trajectory.broken(len(tasks), family.horizon, policies.model, fault)
        else:
            env = _Lanes(batch, policies.model.codec.decode, family.settings.cost_key)
            yield rollout(env, policies.rows(rows), specs[rows], family.horizon)


class _Lanes:
    """A `VecEnv`."""

    def __init__(self, batch: RobotBatch, decode: Callable[..., Any], cost_key: str) -> None:
        self._batch = batch
        self._decode = decode
        self._cost_key = cost_key
        self._successes = np.full(len(batch.alive), np.nan)

    def reset(self, seeds: Sequence[int]) -> EnvStep:
        observations = called("environment", self._batch.reset, seeds)
        return EnvStep(observations, np.zeros(len(seeds)), running=True)

    def step(self, raw_actions: np.ndarray) -> EnvStep:
        stepping = self._batch.alive.copy()
        observations, rewards, info = called("environment", self._batch.step, self._decode(raw_actions))
        self._successes[stepping] = info[SUCCESS][stepping] == 1 if SUCCESS in info else np.nan
        return EnvStep(observations, rewards, bool(self._batch.alive.any()), info.get(self._cost_key, np.nan))

    def endings(self) -> tuple[np.ndarray, ...]:
        return self._batch.lengths, self._batch.terminated, self._batch.faults, self._successes
