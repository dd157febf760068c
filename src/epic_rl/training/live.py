"""Adapting on one live environment, which may be a real machine: every step counts against the budget."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from epic_rl.config.settings import Config, TrainSettings
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.methods.base import Metrics
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.rollouts.rollout import Parts, play_unbroken
from epic_rl.training.trainer import Trainer, new_learner


class _Budgeted(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, steps: int) -> None:
        super().__init__(env)
        self.left, self.was_cut = steps, False

    def step(self, action: Any) -> Any:
        self.left -= 1
        result = self.env.step(action)
        if self.left or not (isinstance(result, tuple) and len(result) == 5):
            return result
        self.was_cut = not (result[2] or result[3])
        return *result[:3], True, result[4]


class LiveAdaptation:
    """It stands in for the trainer's simulator, and so sees each episode."""

    def __init__(self, env: gymnasium.Env, horizon: int, start: WeightPosterior, config: Config) -> None:
        assert config.adapt is not None
        self._env, self._settings = _Budgeted(env, config.adapt.steps), config.adapt
        self._simulator = GymnasiumSimulator(lambda _: nullcontext(self._env), horizon)
        self.horizon, self.call, self.close = horizon, self._simulator.call, self._simulator.close
        self.learner = new_learner(start, config, None)
        self._played: list[tuple[int, float]] = []  # each whole episode's policy, by its hash, and return
        self.start = self.best = self.learner.posterior
        self.returns: list[tuple[int, float]] = []  # of each whole episode, with the steps so far

    @property
    def steps(self) -> int:
        return self._settings.steps - self._env.left

    def play(self, policies: Any, specs: Sequence[EpisodeSpec]) -> Parts:
        played = play_unbroken(self._simulator, policies, specs)
        is_cut = self._env.was_cut and played.lengths[0] < self.horizon
        if not is_cut:
            value = float(played.returns[0])
            if all(value > earlier for _, earlier in self.returns):
                self.best = self.learner.behaviour(0, len(self.returns))
            self._played.append((_hash(policies.weights), value))
            self.returns.append((self.steps, value))
        yield replace(played, extras={"cut": np.array([is_cut])})

    def return_of(self, posterior: WeightPosterior) -> float | None:
        """The mean over the whole episodes that these very weights played, if any."""
        own = [value for weights, value in self._played if weights == _hash(posterior.weights.mean)]
        return float(np.mean(own)) if own else None

    def run(self, task: Task, on_update: Callable[[int, Metrics], None]) -> WeightPosterior:
        trainer = Trainer(self.learner, TrainSettings(tasks=1, draws=1, task_steps=self._settings.steps))
        trainer.play([task], self)
        trainer.learn(self, on_update=on_update)
        return self.learner.posterior


def _hash(weights: np.ndarray) -> int:
    return hash((weights + 0.0).tobytes())  # one spelling of zero
