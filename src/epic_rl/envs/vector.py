"""A batched simulator, by Gymnasium's vector interface: all that it reports, and one of it as an Env."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from epic_rl.envs.contract import BrokenEpisodeError
from epic_rl.envs.mujoco_warnings import fault_in_subprocess

_PROBE = "mujoco_fault_for_epic_rl"


def fully_reporting(env: VectorEnv) -> VectorEnv:
    """Its masks are in `info`, and what MuJoCo warns of in its subprocesses breaks the episode."""
    if masks := _mask_method(env):
        env = _MasksInInfo(env, masks)
    return _RelayedWarnings(env) if isinstance(env.unwrapped, AsyncVectorEnv) else env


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
        *outcome, info = returned
        return *outcome, {"action_mask": np.array(self._masks())} | info


class _RelayedWarnings(VectorWrapper):
    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._subprocesses = cast(AsyncVectorEnv, env.unwrapped)
        self._subprocesses.set_attr(_PROBE, fault_in_subprocess)
        self._has_mujoco = True

    def reset(self, **options: Any) -> Any:
        self._subprocesses.call(_PROBE, counted_only=True)
        returned = self.env.reset(**options)
        self._require_quiet()
        return returned

    def step(self, actions: Any) -> Any:
        returned = self.env.step(actions)
        if self._has_mujoco:
            self._require_quiet()
        return returned

    def _require_quiet(self) -> None:
        faults = self._subprocesses.call(_PROBE)
        self._has_mujoco = any(fault is not None for fault in faults)
        if fault := next(filter(None, faults), None):
            raise BrokenEpisodeError(fault)


class BatchOfOne(gymnasium.Env):
    def __init__(self, batch: VectorEnv) -> None:
        self.batch = batch
        self.metadata = batch.metadata
        self.render_mode = batch.render_mode
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space

    @property
    def unwrapped(self) -> Any:
        return self.batch.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if options:
            observations, info = self.batch.reset(seed=seed, options=options)
        else:  # a simulator need not take them
            observations, info = self.batch.reset(seed=seed)
        return self._only(observations), _only_info(info)

    def step(self, action: Any) -> Any:
        observations, *outcome, info = self.batch.step(np.array([action], self.action_space.dtype))
        return self._only(observations), *map(np.asarray, outcome), _only_info(info)

    def _only(self, observations: Any) -> Any:
        (observation,) = iterate(self.batch.observation_space, observations)
        return observation

    def render(self) -> Any:
        frames = self.batch.render()
        return None if frames is None or not len(frames) else frames[0]

    def close(self) -> None:
        self.batch.close()


def _only_info(info: Mapping[str, Any]) -> dict[str, Any]:
    """Beside each entry, one that begins with an underscore may say which environments gave it."""
    given = {key: value for key, value in info.items() if np.all(info.get(f"_{key}", True))}
    return {key: value[0] if np.shape(value)[:1] == (1,) else value for key, value in given.items()}
