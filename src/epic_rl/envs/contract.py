"""One Gymnasium environment, held to Gymnasium's rules. What breaks them is named, with who did it."""

import math
import reprlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import gymnasium
import numpy as np

from epic_rl.errors import InputError, located

SUCCESS = "is_success"


class BrokenEpisodeError(Exception):
    """Its text is a clause with a subject, such as "the environment returned a reward of nan"."""


def called(who: str, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """Only the user's own code is blamed for an exception."""
    try:
        return function(*arguments, **named)
    except (Exception, SystemExit) as error:
        raise BrokenEpisodeError(f"the {who} raised {located(error)}") from None


def read(reader: Callable[..., Any], *given: Any) -> Any:
    """An observation, a mask or the spaces, through a reader that may refuse it."""
    try:
        values = reader(*given)
    except InputError as error:
        cause = str(error).rstrip(".")
        raise BrokenEpisodeError(f"the environment broke a rule ({cause})") from None
    if values is not None and not np.isfinite(values).all():
        raise BrokenEpisodeError("the environment returned an observation with NaN or infinity")
    return values


class CheckedEnv:
    """The latest step's results are attributes. `on_step` hears that the environment has not hung."""

    def __init__(self, cost_key: str, on_step: Callable[[], None] = lambda: None) -> None:
        self._cost_key, self._on_step = cost_key, on_step
        self.steps, self.terminated, self.truncated, self.fault = 0, False, False, ""
        self.info: Any = {}

    @contextmanager
    def opened(self, opener: AbstractContextManager[gymnasium.Env]) -> Iterator[None]:
        """Whatever breaks within it ends the block, and is kept in `fault`. Call `build` first."""
        self._opener, self._stack = opener, ExitStack()
        try:
            try:
                yield
            finally:
                called("environment", self._stack.close)
        except BrokenEpisodeError as error:
            self.fault = f"{error} at step {self.steps}"

    def build(self) -> gymnasium.Env:
        self.env: gymnasium.Env = called("environment", self._stack.enter_context, self._opener)
        self._on_step()
        return self.env

    def reset(self, seed: int) -> None:
        for warnings in _mujoco_warnings(self.env):
            warnings[:] = 0
        self.steps, self.reward, self.cost, self.terminated, self.truncated = 0, 0.0, math.nan, False, False
        self.observation, self.info = returned_parts(
            called("environment", self.env.reset, seed=seed), "reset"
        )
        self._warnings = _mujoco_warnings(self.env)
        self._on_step()

    def step(self, action: Any) -> None:
        stepped = returned_parts(called("environment", self.env.step, action), "step")
        self.observation, reward, terminated, truncated, self.info = stepped
        for warnings in self._warnings:
            if warnings.any():
                _require_stable(warnings)
        self.reward = _number(reward, "reward")
        self.cost = _number(self.info[self._cost_key], "cost") if self._cost_key in self.info else math.nan
        self.terminated, self.truncated = _flag(terminated, "terminated"), _flag(truncated, "truncated")
        self.steps += 1
        self._on_step()

    @property
    def success(self) -> float:
        """As the latest step's info has it, or NaN. What is not plainly true is no success."""
        return (
            float(np.size(flag) == 1 and np.ravel(flag)[0] == 1)
            if (flag := self.info.get(SUCCESS)) is not None
            else math.nan
        )

    def mask(self) -> Any:
        mask = self.info.get("action_mask")
        if mask is None and isinstance(self.observation, Mapping):
            mask = self.observation.get("action_mask")
        if not self.steps:
            has_method = self.env.has_wrapper_attr("action_masks")
            self._mask_method = self.env.get_wrapper_attr("action_masks") if has_method else None
        return called("environment", self._mask_method) if mask is None and self._mask_method else mask


_RETURNED = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}


def returned_parts(returned: Any, method: str) -> Any:
    names = _RETURNED[method]
    if type(returned) is tuple and len(returned) == len(names) and type(returned[-1]) is dict:
        return returned  # the general test costs as much as a cheap environment's step
    if not (
        isinstance(returned, tuple | list)
        and len(returned) == len(names)
        and isinstance(returned[-1], Mapping)
    ):
        raise BrokenEpisodeError(
            f"the environment's {method} must return ({', '.join(names)}) with info a dict, "
            f"but returned {reprlib.repr(returned)}"
        )
    return returned


def _number(value: Any, what: str) -> float:
    try:
        number = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError, OverflowError):
        raise BrokenEpisodeError(
            f"the environment's {what} must be one number, but was {reprlib.repr(value)}"
        ) from None
    if not math.isfinite(number):
        raise BrokenEpisodeError(f"the environment returned a {what} of {number}")
    return number


def _flag(value: Any, what: str) -> bool:
    if type(value) is bool or (np.size(value) == 1 and np.asarray(value).item() in (0, 1, None)):
        return bool(value)
    raise BrokenEpisodeError(f"the environment's {what} must be True or False, but was {reprlib.repr(value)}")


def _mujoco_warnings(env: gymnasium.Env) -> list[np.ndarray]:
    """Live views of the counts. MuJoCo restarts a simulation that blows up, and says so only there."""
    kind = getattr(sys.modules.get("mujoco"), "MjData", ())
    owners = [env.unwrapped, *(part for part in vars(env.unwrapped).values() if hasattr(part, "__dict__"))]
    return [
        part.warning.number for owner in owners for part in vars(owner).values() if isinstance(part, kind)
    ]


def _require_stable(warnings: np.ndarray) -> None:
    from epic_rl.envs.robots.mjcf import DIVERGED, UNSTABLE

    if warnings[DIVERGED].any():
        raise BrokenEpisodeError(UNSTABLE)
