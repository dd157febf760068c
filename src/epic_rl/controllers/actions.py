"""Holding a foreign controller's actions to the action space."""

import reprlib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from epic_rl.envs.contract import BrokenEpisodeError
from epic_rl.envs.spaces import entries, is_supported
from epic_rl.errors import InputError


def within(space: spaces.Space, action: Any) -> tuple[Any, bool]:
    """A copy that lies in the space, and whether it was clipped. What clipping cannot mend is refused."""
    clipped: list[bool] = []
    try:
        return _within(space, action, "action", clipped), any(clipped)
    except InputError as error:
        advice = " If it returns (action, state), pass on only the action." if type(action) is tuple else ""
        raise InputError(f"The controller's {error}.{advice}") from None


def _within(space: spaces.Space, action: Any, key: str, clipped: list[bool]) -> Any:
    # The two usual cases come first, because this runs at every step.
    if isinstance(space, spaces.Discrete) and space.contains(action):
        return int(action)
    if isinstance(space, spaces.Box) and _is_strictly_inside(space, action):
        return action.copy()
    if isinstance(space, spaces.Dict):
        if not (isinstance(action, Mapping) and action.keys() == space.keys()):
            raise _outside(space, action, key)
        return {
            name: _within(part, action[name], f"{key}[{name!r}]", clipped) for name, part in space.items()
        }
    if isinstance(space, spaces.Tuple):
        if not (isinstance(action, tuple | list | np.ndarray) and len(action) == len(space)):
            raise _outside(space, action, key)
        return tuple(_within(part, action[n], f"{key}[{n}]", clipped) for n, part in enumerate(space))
    if not is_supported(space):
        if not space.contains(action):
            raise _outside(space, action, key)
        return deepcopy(action)
    if _has_no_value(action):
        raise BrokenEpisodeError("the controller returned an action with NaN or infinity")
    values = entries(space, action, key).reshape(space.shape or ())
    if isinstance(space, spaces.Box):
        return _within_box(space, values, key, clipped)
    if isinstance(space, spaces.MultiBinary) and not np.isin(values, (0, 1)).all():
        raise _outside(space, action, key)
    return int(values) if isinstance(space, spaces.Discrete) else values.astype(space.dtype)


def _is_strictly_inside(space: spaces.Box, action: Any) -> bool:
    """Strictly, so that an infinite action is not inside an unbounded Box."""
    if type(action) is not np.ndarray or action.shape != space.shape or action.dtype != space.dtype:
        return False
    return bool(((space.low < action) & (action < space.high)).all())


def _within_box(space: spaces.Box, values: np.ndarray, key: str, clipped: list[bool]) -> np.ndarray:
    bounded = np.asarray(np.minimum(np.maximum(values, space.low), space.high))
    if not np.issubdtype(space.dtype, np.floating):
        if (bounded != np.rint(bounded)).any():
            raise _outside(space, values.tolist(), key)
        clipped.append(bool((bounded != values).any()))
        return bounded.astype(space.dtype)
    # A float64 at a float32 bound, such as 0.1, may round to either side of it.
    clipped.append(bool((np.abs(bounded - values) > 1e-6 * np.abs(bounded)).any()))
    return bounded


def _has_no_value(action: Any) -> bool:
    try:
        return not np.isfinite(action).all()
    except (TypeError, ValueError):  # it is not numbers at all, which `entries` explains
        return False


def _outside(space: spaces.Space, action: Any, key: str) -> InputError:
    return InputError(f"{key} is {reprlib.repr(action)}, which is not in {space}")
