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
from epic_rl.envs.contract import SUCCESS, BrokenEpisodeError, called, read, returned_parts
from epic_rl.envs.factory import EnvFactory
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.policies.actions import DiscreteActions
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.spaces import flattened
from epic_rl.rollouts.rollout import Parts, Simulator, batch_fault, rollout
from epic_rl.rollouts.trajectory import Trajectory


class _CheckedBatch:
    """A `VecEnv`. The simulator restarts an episode that has ended, and what follows is ignored."""

    def __init__(
        self, env: VectorEnv, model: PolicyModel, player: "VectorPlayer", on_step: Callable[[], None]
    ):
        self._env, self._model, self._on_step = env, model, on_step
        self._cost_key, self._horizon = player.cost_key, player.horizon
        self._running, self._terminated = np.ones(env.num_envs, bool), np.zeros(env.num_envs, bool)
        self._lengths = np.zeros(env.num_envs, np.int32)
        self._successes = np.full(env.num_envs, np.nan)
        self._is_discrete = isinstance(model.codec, DiscreteActions)

    def reset(self, seeds: Sequence[int]) -> EnvStep:
        env = self._env
        read(self._model.require_spaces, env.single_observation_space, env.single_action_space, "this batch")
        observations, info = returned_parts(called("environment", env.reset, seed=seeds[0]), "reset")
        self._on_step()
        rows = read(self._rows, observations)
        return EnvStep(rows, np.zeros(len(rows)), True, mask=self._masks(observations, info))

    def step(self, raw_actions: np.ndarray) -> EnvStep:
        stepped = called("environment", self._env.step, self._model.codec.decode_rows(raw_actions))
        observations, rewards, terminated, truncated, info = returned_parts(stepped, "step")
        self._on_step()
        rows, rewards = read(self._rows, observations), self._numbers(rewards, "reward")
        costs = np.full(len(rows), np.nan)
        if self._cost_key in info:
            given = info.get(f"_{self._cost_key}", True)
            costs = np.where(given, self._numbers(info[self._cost_key], "cost"), np.nan)
        ended, cut = self._numbers(terminated, "terminated") != 0, self._numbers(truncated, "truncated") != 0
        successes = self._numbers(info[SUCCESS], "success") == 1 if SUCCESS in info else np.nan
        reported = np.where(info.get(f"_{SUCCESS}", True), successes, np.nan)
        self._successes = np.where(self._running, reported, self._successes)
        self._lengths += self._running
        self._terminated |= self._running & ended
        self._running &= ~(ended | cut) & (self._lengths < self._horizon)
        return EnvStep(rows, rewards, bool(self._running.any()), costs, self._masks(observations, info))

    def _numbers(self, values: Any, what: str) -> np.ndarray:
        array = called("environment", np.asarray, values, float)
        if array.shape != self._running.shape:
            raise BrokenEpisodeError(
                f"the environment's {what} must have the shape {self._running.shape}, but had {array.shape}"
            )
        if not np.isfinite(array).all():
            raise BrokenEpisodeError(f"the environment returned a {what} that is not finite")
        return np.asarray(array)

    def _rows(self, observations: Any) -> np.ndarray:
        space, count = self._model.observation_space, len(self._running)
        if isinstance(space, spaces.Box) and np.shape(observations) == (count, *space.shape):
            return np.array(observations, np.float32).reshape(count, -1)  # the simulator may reuse its array
        each = called("environment", lambda: list(iterate(self._env.observation_space, observations)))
        if len(each) != count:
            raise BrokenEpisodeError(f"the environment returned {len(each)} observations, not {count}")
        return np.array([flattened(space, observation) for observation in each])

    def _masks(self, observations: Any, info: Mapping[str, Any]) -> np.ndarray | None:
        holder = observations if isinstance(observations, Mapping) and "action_mask" not in info else info
        if not (self._is_discrete and "action_mask" in holder):
            return None
        allowed = np.ones((len(self._running), self._model.distribution.outputs), bool)
        for row in np.flatnonzero(self._running & holder.get("_action_mask", True)):
            allowed[row] = read(self._model.codec.allowed, holder["action_mask"][row])
        return allowed

    def endings(self) -> tuple[Any, ...]:
        return self._lengths, self._terminated, "", self._successes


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
                env = called("environment", self.env_factory.build_batch, [s.task.parameters for s in specs])
                stack.callback(called, "environment", env.close)
                on_step()
                batch = _CheckedBatch(env, policies.model, self, on_step)
                return rollout(batch, policies, specs, self.horizon).blanked_past_the_end()
        except BrokenEpisodeError as error:
            return str(error)
