"""Episodes on any Gymnasium environment, one after another."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import gymnasium
import numpy as np

from epic_rl.envs.contract import CheckedEnv
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.policies.actions import DiscreteActions
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.spaces import flattened
from epic_rl.rollouts.rollout import EnvStep, PolicyBatch, T, rollout
from epic_rl.rollouts.trajectory import Trajectory

Opener = Callable[[Task], AbstractContextManager[gymnasium.Env]]


class _SingleEnv:
    """A `VecEnv` of one."""

    def __init__(self, env: CheckedEnv, model: PolicyModel, horizon: int) -> None:
        self._env, self._model, self._horizon = env, model, horizon
        self._maskable = isinstance(model.codec, DiscreteActions)

    def reset(self, seeds: Sequence[int]) -> EnvStep:
        built = self._env.build()
        self._env.read(self._model.require_spaces, built.observation_space, built.action_space, "this task")
        self._env.reset(seeds[0])
        return self._latest()

    def step(self, raw_actions: np.ndarray) -> EnvStep:
        self._env.step(self._model.codec.decode(raw_actions[0]))
        return self._latest()

    def _latest(self) -> EnvStep:
        env, model = self._env, self._model
        observation = env.read(flattened, model.observation_space, env.observation)
        running = not (env.terminated or env.truncated or env.steps == self._horizon)
        mask = env.mask() if running and self._maskable else None
        allowed = None if mask is None else env.read(model.codec.allowed, mask)
        return EnvStep(observation[None], np.full(1, env.reward), running, env.cost, allowed)

    def endings(self) -> tuple[int, bool, str]:
        return self._env.steps, self._env.terminated, ""


@dataclass(frozen=True)
class GymnasiumSimulator:
    open_env: Opener
    horizon: int
    cost_key: str = "cost"

    def play(
        self, specs: Sequence[EpisodeSpec], policies: PolicyBatch, fail_fast: bool = False
    ) -> Trajectory:
        parts = []
        for row, spec in enumerate(specs):
            parts.append(self.play_one(spec, policies.rows(row)))
            if fail_fast:
                parts[-1].raise_first_fault([spec])
        return Trajectory.join(parts)

    def play_one(
        self, spec: EpisodeSpec, policy: PolicyBatch, on_step: Callable[[], None] = lambda: None
    ) -> Trajectory:
        env = CheckedEnv(self.cost_key, on_step)
        with env.opened(self.open_env(spec.task)):
            played = rollout(_SingleEnv(env, policy.model, self.horizon), policy, [spec], self.horizon)
        if env.fault:
            played = Trajectory.blank(1, self.horizon, policy.model)
            played.lengths[0], played.faults[0] = env.steps, env.fault
        return played

    def call(self, function: Callable[[Callable[..., None]], T]) -> T | str:
        return function(lambda building=False: None)

    def close(self) -> None:
        """Nothing is held between episodes."""
