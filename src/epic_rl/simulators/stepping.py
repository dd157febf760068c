"""One episode on any Gymnasium environment, step by step."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
import numpy as np

from epic_rl.errors import describe
from epic_rl.policies.actions import DiscreteActions
from epic_rl.simulators.episodes import Actors, Episodes
from epic_rl.tasks.task import Task, Trial

Opener = Callable[[Task], AbstractContextManager[gymnasium.Env]]


class NotFiniteError(Exception):
    """Its text completes the sentence "the environment ..."."""


@dataclass
class Outcome:
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    cost: float = math.nan
    fault: str = ""


class Controller:
    """What acts in an episode. It is shown every observation, including the last."""

    def begin(self, env: gymnasium.Env) -> None:
        """The environment has been built, and is about to be reset."""

    def see(self, observation: Any, reward: float, step: int) -> None:
        raise NotImplementedError

    def act(self, observation: Any, info: Mapping[str, Any], step: int) -> Any:
        raise NotImplementedError


def run_episode(
    opened: AbstractContextManager[gymnasium.Env],
    seed: int,
    horizon: int,
    cost_key: str,
    controller: Controller,
) -> Outcome:
    outcome = Outcome()
    try:
        with opened as env:
            controller.begin(env)
            observation, info = env.reset(seed=seed)
            controller.see(observation, 0.0, 0)
            for step in range(horizon):
                observation, paid, terminated, truncated, info = env.step(
                    controller.act(observation, info, step)
                )
                reward = _finite(paid, "reward")
                if cost_key in info:
                    outcome.cost = _finite(info[cost_key], "cost") + (
                        0 if math.isnan(outcome.cost) else outcome.cost
                    )
                controller.see(observation, reward, step + 1)
                outcome.rewards.append(reward)
                if terminated or truncated:
                    outcome.terminated = bool(terminated)
                    break
    except NotFiniteError as error:
        outcome.fault = f"{error} at step {len(outcome.rewards)}"
    except (Exception, SystemExit) as error:
        outcome.fault = f"raised {describe(error)} at step {len(outcome.rewards)}"
    return outcome


def _finite(value: Any, what: str) -> float:
    number = float(value.item() if isinstance(value, np.ndarray) else value)
    if not math.isfinite(number):
        raise NotFiniteError(f"returned a {what} of {number}")
    return number


def require_finite(flat: np.ndarray) -> None:
    if not np.isfinite(flat).all():
        raise NotFiniteError("returned an observation with NaN or infinity")


class _Recorder(Controller):
    """Acts with one row of weights, and keeps what an update needs."""

    def __init__(
        self,
        trial: Trial,
        actors: Actors,
        weights: np.ndarray,
        noise: np.ndarray,
        on_step: Callable[[], None],
    ) -> None:
        self._blueprint, self._normaliser = actors.blueprint, actors.normaliser
        self._actor = actors.blueprint.controller.actor(weights)
        self._recall = actors.blueprint.network.recall(np, weights, actors.normaliser)
        self._noise, self._on_step = noise, on_step
        self._senses = senses = actors.blueprint.senses
        self._memory, self._task_values = senses.begin(np), senses.task_values(trial.task.parameters)
        self.episodes = Episodes.blank(1, len(noise), actors.blueprint)
        self._inputs, self._choices = self.episodes.inputs[0], self.episodes.choices[0]

    def begin(self, env: gymnasium.Env) -> None:
        self._blueprint.require_spaces(env.observation_space, env.action_space, "this task")
        self._maskable = isinstance(self._blueprint.actions, DiscreteActions)
        has_method = self._maskable and env.has_wrapper_attr("action_masks")
        self._mask_method = env.get_wrapper_attr("action_masks") if has_method else None
        self._on_step()

    def see(self, observation: Any, reward: float, step: int) -> None:
        flat = self._blueprint.flatten(observation)
        require_finite(flat)
        self._inputs[step], self._memory = self._senses.sense(
            np, self._memory, flat, reward, self._task_values, self._recall
        )
        self._on_step()

    def act(self, observation: Any, info: Mapping[str, Any], step: int) -> Any:
        allowed = self._allowed(observation, info, step) if self._maskable else None
        inputs = self._normaliser.apply(np, self._inputs[step : step + 1])
        choice = self._actor(inputs, self._noise[step], allowed)
        self._choices[step], self._memory = choice, self._senses.acted(np, self._memory, choice)
        return self._blueprint.actions.decode(choice)

    def _allowed(self, observation: Any, info: Mapping[str, Any], step: int) -> np.ndarray | None:
        mask = info.get("action_mask")
        if mask is None and isinstance(observation, dict):
            mask = observation.get("action_mask")
        if mask is None and self._mask_method:
            mask = self._mask_method()
        if mask is None:
            return None
        allowed = self._blueprint.actions.allowed(mask)
        if not self.episodes.masks.size:
            self.episodes = replace(self.episodes, masks=np.ones((1, *self._noise.shape), bool))
        self.episodes.masks[0, step] = allowed
        return allowed


@dataclass(frozen=True)
class InProcessSimulator:
    open_env: Opener
    horizon: int
    cost_key: str = "cost"

    def play(self, trials: Sequence[Trial], actors: Actors) -> Episodes:
        rows = zip(trials, actors.weights, strict=True)
        return Episodes.join([self.play_one(trial, actors, weights) for trial, weights in rows])

    def play_one(
        self, trial: Trial, actors: Actors, weights: np.ndarray, on_step: Callable[[], None] = lambda: None
    ) -> Episodes:
        seed, noise = actors.randomness(trial, self.horizon)
        recorder = _Recorder(trial, actors, weights, noise, on_step)
        outcome = run_episode(self.open_env(trial.task), seed, self.horizon, self.cost_key, recorder)
        episodes = recorder.episodes
        episodes.rewards[0, : len(outcome.rewards)] = outcome.rewards
        episodes.lengths[0], episodes.terminated[0] = len(outcome.rewards), outcome.terminated
        episodes.costs[0], episodes.faults[0] = outcome.cost, outcome.fault
        return episodes

    def close(self) -> None:
        """Nothing is held between episodes."""
