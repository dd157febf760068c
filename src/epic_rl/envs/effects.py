"""[family.effects]: delays, a lag, offsets and noise between the policy and any environment."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic import Field, StrictInt

from epic_rl import limits
from epic_rl.envs.spaces import leaves
from epic_rl.errors import InputError
from epic_rl.schema import NonNegative, Real, Section, Whole, parse

_Delay = Annotated[StrictInt, Field(ge=0, le=limits.DELAY_STEPS)]
_Entry = Annotated[Whole, Field(ge=0)]
_Noise = NonNegative | tuple[NonNegative, ...] | dict[_Entry, NonNegative]
_Offset = Real | tuple[Real, ...] | dict[_Entry, Real]


class EffectSettings(Section):
    action_delay: _Delay = 0
    observation_delay: _Delay = 0
    action_lag: Annotated[NonNegative, Field(lt=1)] = 0.0
    action_noise: _Noise = 0.0
    observation_noise: _Noise = 0.0
    observation_offset: _Offset = 0.0
    default_action: Any = None


def is_real(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype.kind == "f"


def real_entries(space: spaces.Space) -> np.ndarray:
    """Which entries of a flattened value are real numbers."""
    return np.concatenate([np.full(spaces.flatdim(leaf), is_real(leaf)) for _, leaf in leaves(space, "")])


def by_entry(name: str, amount: Any, space: spaces.Space) -> np.ndarray:
    """An offset or a noise for each entry of a flattened value, from one number, a list or a table."""
    is_real_entry = real_entries(space)
    amounts = np.zeros(len(is_real_entry))
    if isinstance(amount, Mapping):
        if (last := max(amount, default=0)) >= len(amounts):
            raise InputError(
                f"family.effects.{name} has an entry {last}, but {space} has {len(amounts)} in all."
            )
        amounts[list(amount)] = list(amount.values())
    elif np.ndim(amount) and len(amount) != len(amounts):
        raise InputError(f"family.effects.{name} has {len(amount)} entries, which do not fit {space}.")
    else:
        amounts[:] = amount
    if amounts.any() and not (amounts * is_real_entry).any():
        raise InputError(f"family.effects.{name} needs real numbers, and the space is {space}.")
    return amounts * is_real_entry


def _by_leaf(name: str, amount: Any, space: spaces.Space) -> list[np.ndarray]:
    """It is empty if the amount is nothing."""
    if not amount:
        return []
    parts = [leaf for _, leaf in leaves(space, "")]
    ends = np.cumsum([spaces.flatdim(leaf) for leaf in parts])
    return np.split(by_entry(name, amount, space), ends[:-1])


def _changed(
    space: spaces.Space, value: Any, amounts: Iterator[np.ndarray], change: Callable[[np.ndarray], np.ndarray]
) -> Any:
    """The value with `change` of each real part's amounts added to that part."""
    if isinstance(space, spaces.Dict):
        return {**value, **{key: _changed(part, value[key], amounts, change) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return tuple(_changed(part, each, amounts, change) for part, each in zip(space, value, strict=True))
    own = next(amounts)
    if not is_real(space):
        return value
    return (value + change(own).reshape(np.shape(value))).astype(space.dtype)


class Effects:
    """One task's. `reset` begins an episode."""

    def __init__(self, values: Mapping[str, Any], observations: spaces.Space, actions: spaces.Space) -> None:
        self._observations = observations
        self._actions = actions
        self._sent: deque[Any] = deque()
        self._seen: deque[Any] = deque()
        self._take(values)

    def _take(self, values: Mapping[str, Any]) -> None:
        observations, actions = self._observations, self._actions
        self.settings = settings = parse(EffectSettings, values, "family.effects.")
        self._offsets = _by_leaf("observation_offset", settings.observation_offset, observations)
        self._observation_noise = _by_leaf("observation_noise", settings.observation_noise, observations)
        self._action_noise = _by_leaf("action_noise", settings.action_noise, actions)
        if settings.action_lag and not is_real(actions):
            raise InputError(f"family.effects.action_lag needs real numbers, and the space is {actions}.")
        self._idle = self._idle_action() if settings.action_delay or settings.action_lag else None

    def change(self, values: Mapping[str, Any]) -> None:
        """Within an episode. A longer delay holds the last value, and a shorter one skips some."""
        self._take(values)
        self._sent = _resized(self._sent, self.settings.action_delay, self._applied)
        self._seen = _resized(self._seen, self.settings.observation_delay, self._shown)

    def _idle_action(self) -> Any:
        space: Any = self._actions
        if (given := self.settings.default_action) is None:
            if not (is_real(space) and space.is_bounded()):
                name = "action_delay" if self.settings.action_delay else "action_lag"
                raise InputError(
                    f"family.effects.{name} needs an action for the first steps, and {space} has no "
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
        self.reset_actions()
        self._shown = first = self._sensed(observation)
        self._seen = deque(deepcopy(first) for _ in range(self.settings.observation_delay))
        return first

    def reset_actions(self, earlier_action: Any = None) -> None:
        """As if that action had long been applied. By default it is the idle one."""
        self._applied: Any = self._idle if earlier_action is None else earlier_action
        self._sent = deque(deepcopy(self._applied) for _ in range(self.settings.action_delay))

    def action(self, action: Any) -> Any:
        space: Any = self._actions
        self._sent.append(deepcopy(action) if self._sent else action)
        arrived = self._sent.popleft()
        if lag := self.settings.action_lag:
            self._applied = lag * self._applied + (1 - lag) * np.asarray(arrived, float)
            arrived = self._applied.astype(space.dtype)
        else:
            self._applied = arrived
        if not self._action_noise:
            return arrived
        noisy = _changed(space, arrived, iter(self._action_noise), self._noise)
        return np.clip(noisy, space.low, space.high)

    def observation(self, observation: Any) -> Any:
        sensed = self._sensed(observation)
        self._seen.append(deepcopy(sensed) if self._seen else sensed)  # the environment may reuse its array
        self._shown = self._seen.popleft()
        return self._shown

    def _sensed(self, observation: Any) -> Any:
        if self._offsets:
            observation = _changed(self._observations, observation, iter(self._offsets), np.asarray)
        if self._observation_noise:
            observation = _changed(
                self._observations, observation, iter(self._observation_noise), self._noise
            )
        return observation

    def _noise(self, std: np.ndarray) -> np.ndarray:
        return std * self._rng.standard_normal(len(std))


def _resized(queue: deque[Any], length: int, held: Any) -> deque[Any]:
    values = [*(deepcopy(held) for _ in range(length - len(queue))), *queue]
    return deque(values[len(values) - length :])


class WithEffects(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, values: Mapping[str, Any]) -> None:
        super().__init__(env)
        self.effects = Effects(values, env.observation_space, env.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self.effects.reset(observation, seed), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(self.effects.action(action))
        return self.effects.observation(observation), *rest
