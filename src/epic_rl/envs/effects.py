"""[family.effects]: delays and noise between the policy and any environment."""

from collections import deque
from collections.abc import Mapping
from copy import deepcopy
from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic import Field, StrictInt

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.schema import NonNegative, Section, parse

_Delay = Annotated[StrictInt, Field(ge=0, le=limits.DELAY_STEPS)]
_Noise = NonNegative | tuple[NonNegative, ...]


class _Settings(Section):
    action_delay: _Delay = 0
    observation_delay: _Delay = 0
    action_noise: _Noise = 0.0
    observation_noise: _Noise = 0.0
    default_action: Any = None


def _is_real(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype.kind == "f"


def _real_parts(space: spaces.Space) -> list[spaces.Space]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [real for part in parts for real in _real_parts(part)]
    return [space] if _is_real(space) else []


def _require_fit(name: str, std: _Noise, space: spaces.Space) -> None:
    noise = np.array(std)
    parts = _real_parts(space)
    if noise.any() and not parts:
        raise InputError(f"family.effects.{name} needs real numbers, and the space is {space}.")
    if noise.ndim and [part.shape for part in parts] != [noise.shape]:
        raise InputError(f"family.effects.{name} has {noise.size} entries, which do not fit {space}.")


class Effects:
    """One task's. `reset` begins an episode."""

    def __init__(self, values: Mapping[str, Any], observations: spaces.Space, actions: spaces.Space) -> None:
        self._settings = parse(_Settings, values, "family.effects.")
        self._observations = observations
        self._actions = actions
        _require_fit("observation_noise", self._settings.observation_noise, observations)
        _require_fit("action_noise", self._settings.action_noise, actions)
        self._idle = self._idle_action() if self._settings.action_delay else None

    def _idle_action(self) -> Any:
        space: Any = self._actions
        if (given := self._settings.default_action) is None:
            if not (_is_real(space) and space.is_bounded()):
                raise InputError(
                    f"family.effects.action_delay needs an action for the first steps, and {space} has no "
                    "middle. Set family.effects.default_action."
                )
            return (space.low + space.high) / 2
        try:
            action = np.broadcast_to(np.array(given, space.dtype), space.shape).copy()
            if space.contains(action) and np.allclose(action, given):
                return int(action) if isinstance(space, spaces.Discrete) else action
        except (TypeError, ValueError, OverflowError):
            pass
        raise InputError(f"family.effects.default_action cannot be {given!r}: it must be in {space}.")

    def reset(self, observation: Any, seed: int | None) -> Any:
        self._rng = np.random.default_rng(None if seed is None else [seed, 1])
        self._sent = deque(deepcopy(self._idle) for _ in range(self._settings.action_delay))
        first = self._noisy(self._observations, observation, self._settings.observation_noise)
        self._seen = deque(deepcopy(first) for _ in range(self._settings.observation_delay))
        return first

    def action(self, action: Any) -> Any:
        self._sent.append(deepcopy(action) if self._sent else action)
        arrived = self._sent.popleft()
        if not self._settings.action_noise:
            return arrived
        space: Any = self._actions
        return np.clip(self._noisy(space, arrived, self._settings.action_noise), space.low, space.high)

    def observation(self, observation: Any) -> Any:
        noisy = self._noisy(self._observations, observation, self._settings.observation_noise)
        self._seen.append(deepcopy(noisy) if self._seen else noisy)  # the environment may reuse its array
        return self._seen.popleft()

    def _noisy(self, space: spaces.Space, value: Any, std: Any) -> Any:
        if not std:
            return value
        if isinstance(space, spaces.Dict):
            return {**value, **{key: self._noisy(part, value[key], std) for key, part in space.items()}}
        if isinstance(space, spaces.Tuple):
            return tuple(self._noisy(part, each, std) for part, each in zip(space, value, strict=True))
        if not _is_real(space):
            return value
        noise = np.multiply(std, self._rng.standard_normal(np.shape(value)))
        return (value + noise).astype(space.dtype)


class WithEffects(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, values: Mapping[str, Any]) -> None:
        super().__init__(env)
        self._effects = Effects(values, env.observation_space, env.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._effects.reset(observation, seed), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(self._effects.action(action))
        return self._effects.observation(observation), *rest
