"""Rollouts on the batched MuJoCo simulator."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from epic_rl.envs.contract import SUCCESS, BrokenEpisodeError, called
from epic_rl.envs.family import Family
from epic_rl.envs.robots.batch import RobotBatch
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.errors import EpisodeError
from epic_rl.rollouts.rollout import EnvStep, PolicyBatch, rollout
from epic_rl.rollouts.trajectory import Trajectory

_LANES = 128  # each lane holds a model, which may be large


def play_robots(
    family: Family, threads: int, specs: Sequence[EpisodeSpec], policies: PolicyBatch
) -> Trajectory:
    parts = []
    for first in range(0, len(specs), _LANES):
        rows = slice(first, first + _LANES)
        tasks = [family.env_factory.sections(spec.task.parameters) for spec in specs[rows]]
        try:
            batch = called("environment", RobotBatch, family.robot, tasks, threads)
            env = _Lanes(batch, policies.model.codec.decode, family.settings.cost_key)
            parts.append(rollout(env, policies.rows(rows), specs[rows], family.horizon))
        except BrokenEpisodeError as error:
            raise EpisodeError(
                f"On the batch of tasks {specs[0].task.index} to {specs[-1].task.index}, {error}."
            ) from None
    return Trajectory.join(parts)


class _Lanes:
    """A `VecEnv`."""

    def __init__(self, batch: RobotBatch, decode: Callable[..., Any], cost_key: str) -> None:
        self._batch, self._decode, self._cost_key = batch, decode, cost_key
        self._successes = np.full(len(batch.alive), np.nan)

    def reset(self, seeds: Sequence[int]) -> EnvStep:
        return EnvStep(called("environment", self._batch.reset, seeds), np.zeros(len(seeds)), True)

    def step(self, raw_actions: np.ndarray) -> EnvStep:
        stepping = self._batch.alive.copy()
        observations, rewards, info = called("environment", self._batch.step, self._decode(raw_actions))
        if SUCCESS in info:
            self._successes[stepping] = info[SUCCESS][stepping] != 0
        return EnvStep(observations, rewards, bool(self._batch.alive.any()), info.get(self._cost_key, np.nan))

    def endings(self) -> tuple[np.ndarray, ...]:
        return self._batch.lengths, ~self._batch.alive, self._batch.faults, self._successes
