"""Episodes on any Gymnasium environment, each on an instance of its own."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from epic_rl.envs.contract import CheckedEnv, read
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.policies.actions import DiscreteActions
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.spaces import flattened
from epic_rl.rollouts.rollout import EnvStep, PolicyBatch, T, rollout
from epic_rl.rollouts.trajectory import Trajectory

Opener = Callable[[Task], AbstractContextManager[gymnasium.Env]]


class _Instances:
    """A `VecEnv` of separate environments."""

    def __init__(self, envs: Sequence[CheckedEnv], model: PolicyModel, horizon: int) -> None:
        self._envs, self._model, self._horizon = envs, model, horizon
        self._is_discrete, self._running = isinstance(model.codec, DiscreteActions), list(enumerate(envs))

    def reset(self, seeds: Sequence[int]) -> EnvStep:
        for env, seed in zip(self._envs, seeds, strict=True):
            built = env.build()
            read(self._model.require_spaces, built.observation_space, built.action_space, "this task")
            env.reset(seed)
        self._rows = np.zeros((len(seeds), spaces.flatdim(self._model.observation_space)), np.float32)
        return self._latest()

    def step(self, raw_actions: np.ndarray) -> EnvStep:
        decode = self._model.codec.decode
        actions = raw_actions if self._is_discrete else decode(raw_actions)
        for row, env in self._running:
            env.step(decode(actions[row]) if self._is_discrete else actions[row, ...])
        return self._latest()

    def _latest(self) -> EnvStep:
        observations, model, masks = read(self._observations), self._model, None
        self._running = [
            (row, env)
            for row, env in self._running
            if not (env.terminated or env.truncated or env.steps == self._horizon)
        ]
        for row, env in self._running if self._is_discrete else ():
            if (mask := env.mask()) is not None:
                if masks is None:
                    masks = np.ones((len(observations), model.distribution.outputs), bool)
                masks[row] = read(model.codec.allowed, mask)
        rewards, costs = np.array([env.reward for env in self._envs]), [env.cost for env in self._envs]
        return EnvStep(observations, rewards, bool(self._running), costs, masks)

    def _observations(self) -> np.ndarray:
        self._rows = rows = self._rows.copy()  # a policy may keep the last ones
        for row, env in self._running:
            rows[row] = flattened(self._model.observation_space, env.observation)
        return rows

    def endings(self) -> tuple[Any, ...]:
        return tuple(zip(*((env.steps, env.terminated, "", env.success) for env in self._envs), strict=True))


@dataclass(frozen=True)
class GymnasiumSimulator:
    open_env: Opener
    horizon: int
    cost_key: str = "cost"

    def play(
        self, specs: Sequence[EpisodeSpec], policies: PolicyBatch, fail_fast: bool = False, group: int = 1
    ) -> Trajectory:
        """`group` episodes at a time are stepped in turn, and their actions are found as one batch."""
        parts = []
        for own in grouped(specs, policies, group):
            parts.append(self.play_group(*own))
            if fail_fast:
                parts[-1].raise_first_fault(own[0])
        return Trajectory.join(parts)

    def play_group(
        self, specs: Sequence[EpisodeSpec], policies: PolicyBatch, on_step: Callable[[], None] = lambda: None
    ) -> Trajectory:
        """A fault in one episode marks them all."""
        envs = [CheckedEnv(self.cost_key, on_step) for _ in specs]
        with ExitStack() as stack:
            for env, spec in zip(envs, specs, strict=True):
                stack.enter_context(env.opened(self.open_env(spec.task)))
            played = rollout(_Instances(envs, policies.model, self.horizon), policies, specs, self.horizon)
        if broken := next((env for env in envs if env.fault), None):
            played = Trajectory.blank(len(specs), self.horizon, policies.model)
            played.lengths[:], played.faults[:] = broken.steps, broken.fault
        return played if len(specs) == 1 else played.blanked_past_the_end()

    def call(self, function: Callable[[Callable[..., None]], T]) -> T | str:
        return function(lambda building=False: None)

    def close(self) -> None:
        """Nothing is held between episodes."""


def grouped(
    specs: Sequence[EpisodeSpec], policies: PolicyBatch, group: int
) -> list[tuple[Sequence[EpisodeSpec], PolicyBatch]]:
    # A lone episode gets its weights as one vector, which is all that a planner takes.
    return [
        (specs[rows], policies.rows(rows if group > 1 else rows.start)) for rows in slices(len(specs), group)
    ]


def slices(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, size)]
