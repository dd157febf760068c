"""One pair of spaces for environments whose observations and actions differ, so that one policy plays all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from epic_rl.envs.spaces import flattened, layout
from epic_rl.errors import InputError


class SharedSpaces(NamedTuple):
    """None where the environments agree already."""

    observations: spaces.Box | None
    actions: spaces.Box | spaces.Discrete | None

    @classmethod
    def of(cls, observations: Sequence[spaces.Space], actions: Sequence[spaces.Space]) -> "SharedSpaces":
        shared_observations = None
        if any(layout(space) != layout(observations[0]) for space in observations):
            shared_observations = spaces.Box(-np.inf, np.inf, (max(map(spaces.flatdim, observations)),))
        return cls(shared_observations, _shared_actions(actions))


def _shared_actions(actions: Sequence[spaces.Space]) -> spaces.Box | spaces.Discrete | None:
    if all(space == actions[0] for space in actions):
        return None
    for space in actions:
        is_bounded = isinstance(space, spaces.Box) and space.is_bounded() and space.dtype.kind == "f"
        if not (is_bounded or isinstance(space, spaces.Discrete)):
            raise InputError(
                f"Phases with different actions need Discrete or a bounded real Box, not {space}."
            )
    size = max(map(spaces.flatdim, actions))
    are_discrete = all(isinstance(space, spaces.Discrete) for space in actions)
    return spaces.Discrete(size) if are_discrete else spaces.Box(-1.0, 1.0, (size,))


class Padded(gymnasium.Wrapper):
    """An observation is flattened, and filled up with zeros. An action gives its leading entries."""

    def __init__(self, env: gymnasium.Env, shared: SharedSpaces) -> None:
        super().__init__(env)
        self._shared = shared
        self._allowed: Any = None
        if shared.observations is not None:
            self.observation_space = shared.observations
        if shared.actions is not None:
            self.action_space = shared.actions

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._padded(observation), self._with_mask(observation, info)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(self._own(action))
        return self._padded(observation), reward, terminated, truncated, self._with_mask(observation, info)

    def _padded(self, observation: Any) -> Any:
        if self._shared.observations is None:
            return observation
        flat = flattened(self.env.observation_space, observation)
        padded = np.zeros(self._shared.observations.shape, np.float32)
        padded[: len(flat)] = flat
        return padded

    def _with_mask(self, observation: Any, info: Any) -> Any:
        """The environment's own mask, wherever it gives one, and no option that it lacks."""
        own = self.env.action_space
        if not isinstance(own, spaces.Discrete):
            return info
        mask = info.get("action_mask")
        if mask is None and isinstance(observation, dict):
            mask = observation.get("action_mask")
        if mask is None and self.env.has_wrapper_attr("action_masks"):
            mask = self.env.get_wrapper_attr("action_masks")()
        if mask is None and self._shared.actions is None:
            return info
        self._allowed = np.ones(own.n, np.int8) if mask is None else np.asarray(mask, np.int8)
        if not isinstance(self.action_space, spaces.Discrete):
            return {key: value for key, value in info.items() if key != "action_mask"}
        return info | {"action_mask": np.pad(self._allowed, (0, int(self.action_space.n - own.n)))}

    def _own(self, action: Any) -> Any:
        own: Any = self.env.action_space
        if self._shared.actions is None:
            return action
        if isinstance(self._shared.actions, spaces.Discrete):
            return int(action + own.start)
        leading = np.asarray(action)[: spaces.flatdim(own)]
        if isinstance(own, spaces.Discrete):
            return int(np.argmax(np.where(self._allowed, leading, -np.inf)) + own.start)
        scaled = own.low + (leading.reshape(own.shape) + 1) / 2 * (own.high - own.low)
        return np.clip(scaled, own.low, own.high).astype(own.dtype)
