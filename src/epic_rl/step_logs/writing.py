"""Writing a step log of the episodes that a simulator plays."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from epic_rl.config.settings import LogSettings
from epic_rl.envs.contract import SUCCESS, success_of
from epic_rl.envs.family import Family
from epic_rl.envs.tasks import Task
from epic_rl.errors import InputError
from epic_rl.files.archive import rename_durably
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.rollouts.simulators import local_simulator
from epic_rl.storage.logs import inert

_OUTCOMES = ("reward", "cost", "terminated", "truncated", SUCCESS)


def action_entries(space: spaces.Space) -> int:
    """A discrete action is logged as its value."""
    return int(np.prod(space.shape or ()))


@contextmanager
def logging_simulator(
    family: Family, settings: LogSettings, path: Path, episodes_a_machine: int
) -> Iterator[GymnasiumSimulator]:
    """The file appears only once all its episodes are played."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path} must be a file whose name ends in .csv.")
    if path.exists():
        raise InputError(f"{path} already exists, and a log is never overwritten. Choose another name.")
    observation_space, action_space = family.any_spaces()
    header = [settings.machine or "machine", settings.episode or "episode", settings.time or "step"]
    header += settings.observation_names(spaces.flatdim(observation_space))
    header += [*settings.action_names(action_entries(action_space)), *_OUTCOMES]
    plain = local_simulator(family)
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def logged_env(task: Task) -> Iterator[gymnasium.Env]:
        with plain.open_env(task) as env:
            logged = _Logged(env, family.settings.cost_key)
            yield logged
        labels = divmod(task.index, episodes_a_machine)
        writer.writerows([*labels, step, *row] for step, row in enumerate(logged.rows))

    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(map(inert, header))
            yield replace(plain, open_env=logged_env, step_timeout=family.settings.step_timeout)
        rename_durably(partial, path)
    finally:
        partial.unlink(missing_ok=True)


class _Logged(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, cost_key: str) -> None:
        super().__init__(env)
        self._cost_key = cost_key
        self.rows: list[list[Any]] = []

    def _keep(self, observation: Any) -> None:
        self._observation = np.array(spaces.flatten(self.observation_space, observation))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self._keep(observation)
        return observation, info

    def step(self, action: Any) -> Any:
        row = [*self._observation, *np.array(action).ravel()]
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._keep(observation)
        cost = float(info[self._cost_key]) if self._cost_key in info else None
        success = success_of(info[SUCCESS]) if SUCCESS in info else None
        self.rows.append([*row, float(reward), cost, int(bool(terminated)), int(bool(truncated)), success])
        return observation, reward, terminated, truncated, info
