"""A batched simulator, by Gymnasium's vector interface: with its masks, or seen as a single environment."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate


def with_masks_in_info(env: VectorEnv) -> VectorEnv:
    masks = _mask_method(env)
    return _MasksInInfo(env, masks) if masks else env


def _mask_method(env: VectorEnv) -> Callable[[], Any] | None:
    """`action_masks()`, on the batch, on a wrapper of it, or on each environment of Gymnasium's own."""
    while not hasattr(env, "action_masks") and isinstance(env, VectorWrapper):
        env = env.env
    if isinstance(env, SyncVectorEnv | AsyncVectorEnv) and all(env.call("has_wrapper_attr", "action_masks")):
        return partial(env.call, "action_masks")
    return getattr(env, "action_masks", None)


class _MasksInInfo(VectorWrapper):
    def __init__(self, env: VectorEnv, masks: Callable[[], Any]) -> None:
        super().__init__(env)
        self._masks = masks

    def reset(self, **options: Any) -> Any:
        return self._masked(*self.env.reset(**options))

    def step(self, actions: Any) -> Any:
        return self._masked(*self.env.step(actions))

    def _masked(self, *returned: Any) -> Any:
        return *returned[:-1], {"action_mask": np.array(self._masks())} | returned[-1]


class BatchOfOne(gymnasium.Env):
    def __init__(self, batch: VectorEnv) -> None:
        self.batch, self.metadata, self.render_mode = batch, batch.metadata, batch.render_mode
        self.observation_space, self.action_space = batch.single_observation_space, batch.single_action_space

    @property
    def unwrapped(self) -> Any:
        return self.batch.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, info = self.batch.reset(seed=seed, **({"options": options} if options else {}))
        return self._only(observations), _only_info(info)

    def step(self, action: Any) -> Any:
        observations, *outcome, info = self.batch.step(np.array([action], self.action_space.dtype))
        return self._only(observations), *map(np.asarray, outcome), _only_info(info)

    def _only(self, observations: Any) -> Any:
        (observation,) = iterate(self.batch.observation_space, observations)
        return observation

    def render(self) -> Any:
        return (self.batch.render() or [None])[0]

    def close(self) -> None:
        self.batch.close()


def _only_info(info: Mapping[str, Any]) -> dict[str, Any]:
    """Beside each entry, one that begins with an underscore may say which environments gave it."""
    given = {key: value for key, value in info.items() if np.all(info.get(f"_{key}", True))}
    return {key: value[0] if np.shape(value)[:1] == (1,) else value for key, value in given.items()}
