"""A block's episodes as one batch of a user's vector environment."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate

from epic_rl.controllers.protocol import EnvStep
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.contract import (
    SUCCESS,
    BrokenEpisodeError,
    CheckedCalls,
    bad_number,
    called,
    read,
    success_of,
)
from epic_rl.envs.factory import EnvFactory
from epic_rl.envs.spaces import flattened
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.policies.actions import DiscreteActions
from epic_rl.policies.model import PolicyModel
from epic_rl.rollouts.rollout import Parts, Simulator, batch_fault, rollout
from epic_rl.rollouts.trajectory import Trajectory

_MASK = "action_mask"


class _CheckedBatch:
    """A `VecEnv`. The simulator restarts a row whose episode has ended, which then counts for nothing."""

    def __init__(
        self, env: VectorEnv, model: PolicyModel, player: "VectorPlayer", on_step: Callable[[], None]
    ) -> None:
        self._env = env
        self._calls = CheckedCalls(env)
        self._model = model
        self._on_step = on_step
        self._cost_key = player.cost_key
        self._horizon = player.horizon
        self._running = np.ones(env.num_envs, bool)
        self._terminated = np.zeros(env.num_envs, bool)
        self._lengths = np.zeros(env.num_envs, np.int32)
        self._successes = np.full(env.num_envs, np.nan)

    def reset(self, seeds: Sequence[int]) -> EnvStep:
        env = self._env
        read(self._model.require_spaces, env.single_observation_space, env.single_action_space, "this batch")
        observations, info = self._calls.reset(seeds[0])
        self._on_step()
        rows = read(self._rows, observations)
        return EnvStep(rows, np.zeros(len(rows)), running=True, mask=self._masks(observations, info))

    def step(self, raw_actions: np.ndarray) -> EnvStep:
        actions = self._model.codec.decode_rows(raw_actions)
        observations, rewards, terminated, truncated, info = self._calls.step(actions)
        self._on_step()
        rows = read(self._rows, observations)
        rewards = self._numbers(rewards, "reward", self._running)
        costs = self._costs(info)
        terminated = self._flags(terminated, "terminated")
        truncated = self._flags(truncated, "truncated")
        self._note_successes(info)
        self._lengths += self._running
        self._terminated |= terminated
        self._running &= ~(terminated | truncated) & (self._lengths < self._horizon)
        return EnvStep(rows, rewards, bool(self._running.any()), costs, self._masks(observations, info))

    def endings(self) -> tuple[Any, ...]:
        return self._lengths, self._terminated, "", self._successes

    def _given(self, holder: Mapping[str, Any], key: str) -> np.ndarray:
        """Beside each entry, one that begins with an underscore may say which rows have it."""
        given: np.ndarray = called(
            "environment", np.full, len(self._running), holder.get(f"_{key}", True), bool
        )
        return given

    def _column(self, values: Any, what: str) -> np.ndarray:
        column: np.ndarray = called("environment", np.asarray, values)
        if column.shape != self._running.shape:
            raise BrokenEpisodeError(
                f"the environment's {what} must have the shape {self._running.shape}, but had {column.shape}"
            )
        return column

    def _numbers(self, values: Any, what: str, counted: np.ndarray) -> np.ndarray:
        """Zero in the rows that are not counted, whatever they hold."""
        column = np.where(counted, self._column(values, what), 0)
        numbers: np.ndarray = called("environment", column.astype, float)
        if not np.isfinite(numbers).all():
            raise BrokenEpisodeError(bad_number(what, numbers[~np.isfinite(numbers)][0]))
        return numbers

    def _flags(self, values: Any, what: str) -> np.ndarray:
        column = self._column(values, what)
        if column.dtype != bool and not np.isin(column[self._running], (0, 1)).all():
            raise BrokenEpisodeError(f"the environment's {what} must be True or False, but was {column}")
        return np.logical_and(self._running, column == 1)

    def _costs(self, info: Mapping[str, Any]) -> np.ndarray | float:
        if self._cost_key not in info:
            return np.nan
        counted = self._running & self._given(info, self._cost_key)
        return np.where(counted, self._numbers(info[self._cost_key], "cost", counted), np.nan)

    def _note_successes(self, info: Mapping[str, Any]) -> None:
        """Only an episode's last step decides its success."""
        self._successes[self._running] = np.nan
        if SUCCESS in info:
            counted = self._running & self._given(info, SUCCESS)
            flags = self._column(info[SUCCESS], "success")[counted]
            self._successes[counted] = list(map(success_of, flags)) if flags.dtype == object else flags == 1

    def _rows(self, observations: Any) -> np.ndarray:
        space = self._model.observation_space
        count = len(self._running)
        if isinstance(space, spaces.Box) and np.shape(observations) == (count, *space.shape):
            rows = np.array(observations, np.float32).reshape(count, -1)  # the simulator may reuse its array
        else:
            each = called("environment", lambda: list(iterate(self._env.observation_space, observations)))
            if len(each) != count:
                raise BrokenEpisodeError(f"the environment returned {len(each)} observations, not {count}")
            rows = np.array([flattened(space, observation) for observation in each])
        if not np.isfinite(rows).all():
            rows[~self._running] = 0
        return rows

    def _masks(self, observations: Any, info: Mapping[str, Any]) -> np.ndarray | None:
        """A restarted row is still stepped, so it must still obey its mask."""
        holder = observations if isinstance(observations, Mapping) and _MASK not in info else info
        codec = self._model.codec
        if not (isinstance(codec, DiscreteActions) and _MASK in holder):
            return None
        allowed = np.ones((len(self._running), codec.distribution.outputs), bool)
        for row in np.flatnonzero(self._given(holder, _MASK)):
            try:
                allowed[row] = read(codec.allowed, holder[_MASK][row])
            except BrokenEpisodeError:
                if self._running[row]:  # an episode's last mask may allow nothing
                    raise
        return allowed


@dataclass(frozen=True)
class VectorPlayer:
    env_factory: EnvFactory
    cost_key: str
    horizon: int

    def play(self, host: Simulator, policies: PolicyBatch, specs: Sequence[EpisodeSpec]) -> Parts:
        """The batch is never split, since its one seed would then tie the episodes to the worker count."""
        played = host.call(partial(self._played, specs, policies))
        if isinstance(played, str):
            played = Trajectory.broken(len(specs), self.horizon, policies.model, batch_fault(specs, played))
        yield played

    def _played(
        self, specs: Sequence[EpisodeSpec], policies: PolicyBatch, on_step: Callable[..., None]
    ) -> Trajectory | str:
        try:
            with ExitStack() as stack:
                tasks = [spec.task.parameters for spec in specs]
                env = called("environment", self.env_factory.build_batch, tasks)
                stack.callback(called, "environment", env.close)
                on_step()
                batch = _CheckedBatch(env, policies.model, self, on_step)
                return rollout(batch, policies, specs, self.horizon).blanked_past_the_end()
        except BrokenEpisodeError as error:
            return str(error)
