"""Adapting on one live environment, which may be a real machine: every step counts against the budget."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from epic_rl import limits
from epic_rl.adaptation.adapt import guarded_learner
from epic_rl.certificates.monitor import first_alarm
from epic_rl.config.settings import Config
from epic_rl.controllers.protocol import Controller
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.errors import EpisodeError, InputError
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rl.constraint import failures_of
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.rollouts.rollout import Parts, play_marking_faults
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.training.life import learn_one_task
from epic_rl.training.trainer import OnUpdate


class LiveEpisode(NamedTuple):
    env_steps: int  # of the whole adaptation, at this episode's end
    episode_return: float
    cost: float
    failed: bool


class _LimitBrokenError(Exception):
    pass


class _Budgeted(gymnasium.Wrapper):
    """Truncates the episode in which the budget runs out."""

    def __init__(self, env: gymnasium.Env, budget: int) -> None:
        super().__init__(env)
        self._budget = budget
        self.steps_taken = 0
        self.was_cut = False

    def step(self, action: Any) -> Any:
        self.steps_taken += 1
        result = self.env.step(action)
        is_well_formed = isinstance(result, tuple) and len(result) == 5  # the rollout reports any other
        if self.steps_taken < self._budget or not is_well_formed:
            return result
        observation, reward, terminated, truncated, info = result
        self.was_cut = not (terminated or truncated)
        return observation, reward, terminated, True, info


class _Rig:
    """A simulator of the one environment. It tells of each whole episode before anything learns from it."""

    def __init__(
        self, env: _Budgeted, horizon: int, cost_key: str, on_episode: Callable[[Trajectory], None]
    ) -> None:
        self._env = env
        self._on_episode = on_episode
        self._simulator = GymnasiumSimulator(lambda task: nullcontext(env), horizon, cost_key)
        self.horizon = horizon
        self.call = self._simulator.call
        self.close = self._simulator.close

    def play(self, controller: Controller, specs: Sequence[EpisodeSpec]) -> Parts:
        played = play_marking_faults(self._simulator, controller, specs)
        is_cut = self._env.was_cut and played.lengths[0] < self.horizon
        if not (is_cut or played.faults[0]):
            self._on_episode(played)
        yield replace(played, extras={"cut": np.array([is_cut])})


class LiveAdaptation:
    def __init__(self, env: gymnasium.Env, source: WeightPosterior, config: Config) -> None:
        assert config.adapt is not None
        if config.adapt.episodes != 1:
            raise InputError("A live environment plays one episode between updates. Remove adapt.episodes.")
        self._config = config
        self._requirement = config.requirement
        self.budget = config.adapt.steps
        time_limit = env.spec.max_episode_steps if env.spec else None
        self.horizon = min(time_limit or limits.HORIZON, config.family.horizon or limits.HORIZON)
        self._env = _Budgeted(env, self.budget)
        self._guarded = guarded_learner(
            source,
            source.draw(config.train.seed),
            config.adapt,
            source.training_seeds,
            self._requirement,
            is_live=True,
        )
        self.episodes: list[LiveEpisode] = []
        self.broke_limit = False
        self._result: WeightPosterior | None = None  # once it has ended

    @property
    def steps(self) -> int:
        return self._env.steps_taken

    @property
    def policy(self) -> WeightPosterior:
        """The one to keep, as things stand."""
        return self._result or self._guarded.best_so_far

    @property
    def is_unchanged(self) -> bool:
        return np.array_equal(self.policy.weights.mean, self._guarded.start.weights.mean)

    @property
    def return_after(self) -> float | None:
        """The mean of the episodes that `policy` played after it was chosen."""
        returns = self._guarded.measured_returns
        return float(np.mean(returns)) if returns and not self.broke_limit else None

    @property
    def least_episodes(self) -> int:
        """A budget of fewer cannot change the policy, since the trial may take only half of it."""
        return 2 * self._guarded.trial_guard.least_episodes

    def run(self, task: Task, on_episode: Callable[[LiveEpisode], None], on_update: OnUpdate) -> None:
        def record(played: Trajectory) -> None:
            failed = bool(failures_of(self._requirement, played)[0])
            episode = LiveEpisode(self.steps, float(played.returns[0]), float(played.total_costs[0]), failed)
            self.episodes.append(episode)
            on_episode(episode)
            if len(self.episodes) == 1:
                self._require_reported(played)
            if failed and self._shows_broken_limit():
                raise _LimitBrokenError

        rig = _Rig(self._env, self.horizon, self._config.family.cost_key, record)
        try:
            learn_one_task(self._guarded, task, rig, steps=self.budget, on_update=on_update)
        except _LimitBrokenError:
            self.broke_limit = True
            self._result = self._guarded.start
        except EpisodeError:
            # A broken episode is a failure, and a new policy may have caused it.
            if self._requirement.failures:
                self._result = self._guarded.start
            raise
        else:
            self._result = self._guarded.posterior

    def _require_reported(self, played: Trajectory) -> None:
        """Without these reports every episode would fail alike, and no two policies could be told apart."""
        if self._requirement.fail_cost_above is not None and np.isnan(played.total_costs[0]):
            missing = f"info[{self._config.family.cost_key!r}]"
        elif self._requirement.fail_unless_success and np.isnan(played.successes[0]):
            missing = "info['is_success']"
        else:
            return
        raise InputError(
            f"The run's requirement judges episodes by {missing}, which the live environment never reported. "
            "Have its step report that, as the family's does."
        )

    def _shows_broken_limit(self) -> bool:
        """A detector of change, so that clean episodes early on do not hide failures now."""
        limit = self._requirement.failure_at_most
        if limit is None:
            return False
        succeeded = np.array([not episode.failed for episode in self.episodes], float)
        expected_episodes = math.ceil(len(self.episodes) * self.budget / self.steps)
        alarm = first_alarm(succeeded, 1 - limit, expected_episodes, self._config.certificate.delta)
        return alarm is not None
