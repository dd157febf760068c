"""Episodes on any Gymnasium environment, each on an instance of its own."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from epic_rl.controllers.protocol import Controller, EnvStep, Heartbeat, no_heartbeat
from epic_rl.envs.contract import BrokenEpisodeError, CheckedEnv, read
from epic_rl.envs.spaces import flattened, is_supported
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.policies.actions import DiscreteActions
from epic_rl.policies.model import PolicyModel
from epic_rl.processes.alarm import step_alarm
from epic_rl.rollouts.rollout import Parts, T, rollout, up_to_each_fault
from epic_rl.rollouts.trajectory import Trajectory

Opener = Callable[[Task], AbstractContextManager[gymnasium.Env]]
Group = tuple[Controller, Sequence[EpisodeSpec]]


class _Instances:
    """A `VecEnv` of separate environments. A subclass speaks to one kind of controller."""

    def __init__(self, envs: Sequence[CheckedEnv], horizon: int, on_reward: Callable[[float], None]) -> None:
        self._envs = envs
        self._horizon = horizon
        self._on_reward = on_reward
        self._running = list(enumerate(envs))
        self._masked: DiscreteActions | None = None  # the actions, if the controller heeds a mask
        self._fault = ""

    def _meet(self, env: gymnasium.Env) -> None:
        raise NotImplementedError

    def _observations(self) -> Any:
        raise NotImplementedError

    def _decoded(self, actions: Any) -> Any:
        raise NotImplementedError

    def reset(self, seeds: Sequence[int]) -> EnvStep:
        for env, seed in zip(self._envs, seeds, strict=True):
            self._meet(env.build())
            env.reset(seed)
        self._latest = self._shown()
        return self._latest

    def step(self, actions: Any) -> EnvStep:
        decoded = self._decoded(actions)
        try:
            for row, env in self._running:
                env.step(decoded[row])
                self._on_reward(env.reward)
            self._latest = self._shown()
        except BrokenEpisodeError as error:
            self._fault = f"{error} at step {env.steps}"
            if env.loss_at_break:  # a break hides no loss, so that step counts
                env.reward = env.loss_at_break
                env.steps += 1
            return self._with_payments(self._latest.observation, running=False)
        return self._latest

    def endings(self) -> tuple[Any, ...]:
        endings = ((env.steps, env.terminated, self._fault, env.success) for env in self._envs)
        return tuple(zip(*endings, strict=True))

    def _shown(self) -> EnvStep:
        observations = self._observations()
        self._running = [
            (row, env)
            for row, env in self._running
            if not (env.terminated or env.truncated or env.steps == self._horizon)
        ]
        masks = self._masks(self._masked) if self._masked else None
        return self._with_payments(observations, bool(self._running), masks)

    def _with_payments(self, observations: Any, running: bool, masks: np.ndarray | None = None) -> EnvStep:
        rewards = np.array([env.reward for env in self._envs])
        costs = [env.cost for env in self._envs]
        return EnvStep(observations, rewards, running, costs, masks)

    def _masks(self, actions: DiscreteActions) -> np.ndarray | None:
        masks = None
        for row, env in self._running:
            if (mask := env.mask()) is not None:
                if masks is None:
                    masks = np.ones((len(self._envs), actions.distribution.outputs), bool)
                masks[row] = read(actions.allowed, mask)
        return masks


class _FlatInstances(_Instances):
    """For our policies: flat observations out, and raw actions in."""

    def __init__(self, model: PolicyModel, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._model = model
        self._masked = model.codec if isinstance(model.codec, DiscreteActions) else None
        self._rows = np.zeros((len(self._envs), spaces.flatdim(model.observation_space)), np.float32)

    def _meet(self, env: gymnasium.Env) -> None:
        read(self._model.require_spaces, env.observation_space, env.action_space, "this task")

    def _observations(self) -> np.ndarray:
        return read(self._flat_rows)

    def _flat_rows(self) -> np.ndarray:
        self._rows = self._rows.copy()  # a policy may keep the last ones
        for row, env in self._running:
            self._rows[row] = flattened(self._model.observation_space, env.observation)
        return self._rows

    def _decoded(self, actions: np.ndarray) -> Any:
        if self._masked:
            return {row: self._masked.decode(actions[row]) for row, _ in self._running}
        decoded = self._model.codec.decode(actions)
        return {row: decoded[row, ...] for row, _ in self._running}


class _RawInstances(_Instances):
    """For a foreign controller: the spaces' own values, both ways."""

    def __init__(self, reads_mask: bool, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._reads_mask = reads_mask

    def _meet(self, env: gymnasium.Env) -> None:
        self._checked_space = env.observation_space if is_supported(env.observation_space) else None
        choices = env.action_space
        if self._reads_mask and isinstance(
            choices, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
        ):
            self._masked = DiscreteActions(choices)

    def _observations(self) -> list[Any]:
        observations = [env.observation for env in self._envs]
        if self._checked_space is not None:
            for observation in observations:
                read(flattened, self._checked_space, observation)
        return observations

    def _masks(self, actions: DiscreteActions) -> np.ndarray:
        masks = super()._masks(actions)
        return np.ones((len(self._envs), actions.distribution.outputs), bool) if masks is None else masks

    def _decoded(self, actions: Any) -> Any:
        return actions


@dataclass(frozen=True)
class GymnasiumSimulator:
    open_env: Opener
    horizon: int
    cost_key: str = "cost"
    lowest_return: float = -math.inf  # the bottom of the declared range
    step_timeout: float | None = None  # for episodes that no worker watches

    def play(self, controller: Controller, specs: Sequence[EpisodeSpec], group: int = 1) -> Parts:
        """`group` episodes at a time are stepped in turn, and their actions are found as one batch."""
        return up_to_each_fault(self._watched(*each) for each in grouped(controller, specs, group))

    def _watched(self, controller: Controller, specs: Sequence[EpisodeSpec]) -> Trajectory:
        if self.step_timeout is None:
            return self.play_group(controller, specs)
        with step_alarm(self.step_timeout) as heartbeat:
            return self.play_group(controller, specs, heartbeat)

    def play_group(
        self,
        controller: Controller,
        specs: Sequence[EpisodeSpec],
        heartbeat: Heartbeat = no_heartbeat,
        on_loss: Callable[[float], None] = lambda so_far: None,
    ) -> Trajectory:
        """A fault in one episode marks them all. `on_loss` hears of a return that sinks below the range."""
        envs = [CheckedEnv(self.cost_key, heartbeat) for _ in specs]
        shared = envs, self.horizon, _LossWatch(self.lowest_return if len(specs) == 1 else -math.inf, on_loss)
        if controller.model is None:
            instances: _Instances = _RawInstances("mask" in controller.inputs, *shared)
        else:
            instances = _FlatInstances(controller.model, *shared)
        with ExitStack() as stack:
            for env, spec in zip(envs, specs, strict=True):
                stack.enter_context(env.opened(self.open_env(spec.task)))
            played = rollout(instances, controller, specs, self.horizon, heartbeat)
        if fault_in_closing := next(filter(None, (env.fault for env in envs)), None):
            played.faults[:] = played.faults[0] or fault_in_closing
        return played if len(specs) == 1 else played.blanked_past_the_end()

    def call(self, function: Callable[[Heartbeat], T]) -> T | str:
        return function(no_heartbeat)

    def close(self) -> None:
        """Nothing is held between episodes."""


class _LossWatch:
    """An episode that kills its worker is lost, so a loss below the range is reported as it happens."""

    def __init__(self, lowest_return: float, on_loss: Callable[[float], None]) -> None:
        self._lowest_return = lowest_return
        self._on_loss = on_loss
        self._total = 0.0

    def __call__(self, reward: float) -> None:
        was_below = self._total < self._lowest_return
        self._total += reward
        if was_below or self._total < self._lowest_return:
            self._on_loss(self._total)


def grouped(controller: Controller, specs: Sequence[EpisodeSpec], group: int) -> list[Group]:
    # A lone episode gets its weights as one vector, which is all that a planner takes.
    return [
        (controller.rows(rows if group > 1 else rows.start), specs[rows])
        for rows in slices(len(specs), group)
    ]


def slices(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, size)]
