"""One Gymnasium environment, held to Gymnasium's rules. What breaks them is named, with who did it."""

import math
import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import gymnasium
import numpy as np

from epic_rl.envs.mujoco_warnings import Listener, counted_fault, counters_of
from epic_rl.errors import InputError, located

SUCCESS = "is_success"
BAD_OBSERVATION = "the environment returned an observation with NaN or infinity"
_RETURNED = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}
_LARGEST_LOSS = float(np.finfo(np.float32).min)


class BrokenEpisodeError(Exception):
    """Its text is a clause with a subject, such as "the environment returned a reward of nan"."""


def bad_number(what: str, number: float) -> str:
    return f"the environment returned a {what} of {number}"


def called(who: str, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """Only the user's own code is blamed for an exception."""
    try:
        return function(*arguments, **named)
    except BrokenEpisodeError:
        raise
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
        raise BrokenEpisodeError(BAD_OBSERVATION)
    return values


class CheckedCalls:
    """The reset and step of an environment or a vector environment.

    An exception, a result with the wrong parts and a warning from MuJoCo each raise BrokenEpisodeError.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._listener = Listener()
        self._counters: list[tuple[np.ndarray, np.ndarray]] = []

    def reset(self, seed: int) -> Any:
        for warnings in counters_of(self._env):
            warnings.number[:] = 0
        with Listener(counted_only=True) as listener:  # a reset may load a model's file
            returned = called("environment", self._env.reset, seed=seed)
        self._counters = [(warnings.number, warnings.lastinfo) for warnings in counters_of(self._env)]
        self._require_quiet(listener)
        return _parts(returned, "reset")

    def step(self, action: Any) -> Any:
        with self._listener:
            returned = called("environment", self._env.step, action)
        self._require_quiet(self._listener)
        return _parts(returned, "step")

    def _require_quiet(self, listener: Listener) -> None:
        if listener.fault:
            raise BrokenEpisodeError(listener.fault)
        for counts, details in self._counters:  # an environment may have silenced MuJoCo
            if np.count_nonzero(counts):
                raise BrokenEpisodeError(counted_fault(counts, details))


class CheckedEnv:
    """The latest step's results are attributes. `on_step` hears that the environment has not hung."""

    def __init__(self, cost_key: str, on_step: Callable[[], None] = lambda: None) -> None:
        self._cost_key = cost_key
        self._on_step = on_step
        self.fault = ""
        self.info: Any = {}
        self.loss_at_break = 0.0  # of a step that returned, but broke a rule
        self._forget_episode()

    def _forget_episode(self) -> None:
        self.steps = 0
        self.reward = 0.0
        self.cost = math.nan
        self.terminated = False
        self.truncated = False

    @contextmanager
    def opened(self, opener: AbstractContextManager[gymnasium.Env]) -> Iterator[None]:
        """Whatever breaks within it ends the block, and is kept in `fault`. Call `build` first."""
        self._opener = opener
        self._stack = ExitStack()
        try:
            try:
                yield
            finally:
                called("environment", self._stack.close)
        except BrokenEpisodeError as error:
            self.fault = f"{error} at step {self.steps}"

    def build(self) -> gymnasium.Env:
        self.env: gymnasium.Env = called("environment", self._stack.enter_context, self._opener)
        self._calls = CheckedCalls(self.env)
        self._on_step()
        return self.env

    def reset(self, seed: int) -> None:
        self._forget_episode()
        self.observation, self.info = self._calls.reset(seed)
        self._on_step()

    def step(self, action: Any) -> None:
        self.observation, reward, terminated, truncated, self.info = self._calls.step(action)
        self.loss_at_break = _loss_in(reward)
        self.reward = _number(reward, "reward")
        self.cost = _number(self.info[self._cost_key], "cost") if self._cost_key in self.info else math.nan
        self.terminated = _flag(terminated, "terminated")
        self.truncated = _flag(truncated, "truncated")
        self.loss_at_break = 0.0
        self.steps += 1
        self._on_step()

    @property
    def success(self) -> float:
        return success_of(self.info.get(SUCCESS))

    def mask(self) -> Any:
        mask = self.info.get("action_mask")
        if mask is None and isinstance(self.observation, Mapping):
            mask = self.observation.get("action_mask")
        if not self.steps:
            has_method = self.env.has_wrapper_attr("action_masks")
            self._mask_method = self.env.get_wrapper_attr("action_masks") if has_method else None
        if mask is None and self._mask_method:
            return called("environment", self._mask_method)
        return mask


def success_of(flag: Any) -> float:
    """1 or 0, or NaN where none was reported. What is not plainly true is no success."""
    if flag is None:
        return math.nan
    return float(np.size(flag) == 1 and np.ravel(flag)[0] == 1)


def _parts(returned: Any, method: str) -> Any:
    names = _RETURNED[method]
    if type(returned) is tuple and len(returned) == len(names) and type(returned[-1]) is dict:
        return returned  # the general test costs as much as a cheap environment's step
    has_each_part = isinstance(returned, tuple | list) and len(returned) == len(names)
    if not (has_each_part and isinstance(returned[-1], Mapping)):
        raise BrokenEpisodeError(
            f"the environment's {method} must return ({', '.join(names)}) with info a dict, "
            f"but returned {reprlib.repr(returned)}"
        )
    return returned


def _loss_in(reward: Any) -> float:
    """The reward if it is a number below zero. An infinite loss becomes one that can still be added up."""
    if isinstance(reward, float | int | np.floating | np.integer) and reward < 0:
        return max(float(reward), _LARGEST_LOSS)
    return 0.0


def _number(value: Any, what: str) -> float:
    try:
        number = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError, OverflowError):
        raise BrokenEpisodeError(
            f"the environment's {what} must be one number, but was {reprlib.repr(value)}"
        ) from None
    if not math.isfinite(number):
        raise BrokenEpisodeError(bad_number(what, number))
    return number


def _flag(value: Any, what: str) -> bool:
    if type(value) is bool or (np.size(value) == 1 and np.asarray(value).item() in (0, 1, None)):
        return bool(value)
    raise BrokenEpisodeError(f"the environment's {what} must be True or False, but was {reprlib.repr(value)}")
