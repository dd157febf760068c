"""The supported Gymnasium spaces: reading their values, and storing them as JSON."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from epic_rl.errors import InputError

_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_LEAF_NAMES = "Box, Discrete, MultiDiscrete or MultiBinary"


def leaves(space: spaces.Space, key: str) -> list[tuple[str, spaces.Space]]:
    """The leaves in the order that `gymnasium.spaces.flatten` joins them."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return [leaf for name, part in parts for leaf in leaves(part, f"{key}[{name!r}]")]
    return [(key, space)]


def leaf_values(space: spaces.Space, value: Any) -> Iterator[Any]:
    """In the order of `leaves`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space.spaces if isinstance(space, spaces.Dict) else range(len(space)):
            yield from leaf_values(space[key], value[key])  # type: ignore[index]
    else:
        yield value


def is_supported(space: spaces.Space) -> bool:
    found = leaves(space, "")
    return bool(found) and all(isinstance(leaf, _LEAVES) for _, leaf in found)


def require_supported(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    found = leaves(observation_space, "observation_space")
    for key, leaf in found or [("observation_space", observation_space)]:
        if not isinstance(leaf, _LEAVES):
            raise InputError(
                f"{key} is {leaf}, which is not supported. Use {_LEAF_NAMES}, "
                "alone or nested in Dict and Tuple."
            )
    if not isinstance(action_space, _LEAVES):
        raise InputError(f"action_space is {action_space}, which is not supported. Use {_LEAF_NAMES}.")


def flattened(space: spaces.Space, value: Any, key: str = "observation") -> np.ndarray:
    """As `gymnasium.spaces.flatten`, in float32. That would cut a fraction or wrap an index in silence."""
    is_floats = type(value) is np.ndarray and value.dtype.kind == "f"
    # The usual case, and a hot one.
    if is_floats and type(space) is spaces.Box and value.shape == space.shape:
        return np.array(value, np.float32).ravel()
    if isinstance(space, spaces.Dict):
        given = value if isinstance(value, Mapping) else {}
        missing = [name for name in space if name not in given]
        if missing:
            raise InputError(f"{key} has no entry {missing[0]!r}")
        return np.concatenate([flattened(part, value[n], f"{key}[{n!r}]") for n, part in space.items()])
    if isinstance(space, spaces.Tuple):
        if not (isinstance(value, tuple | list | np.ndarray) and len(value) == len(space)):
            raise InputError(f"{key} is {_shown(value)}, not a tuple of {len(space)} parts")
        return np.concatenate([flattened(part, value[n], f"{key}[{n}]") for n, part in enumerate(space)])
    values = entries(space, value, key)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return values.astype(np.float32)
    sizes, first = _options(space)
    one_hot = np.zeros(sizes.sum(), np.float32)
    one_hot[np.cumsum(sizes) - sizes + values.astype(int) - first] = 1
    return one_hot


def entries(space: spaces.Space, value: Any, key: str) -> np.ndarray:
    """A value of a Box or a discrete space as one row. A Box's bounds are not enforced."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{key} is {_shown(value)}, not the numbers of {space}")
    if array.shape != space.shape and not _is_same_order(array.shape, space.shape or ()):
        raise InputError(f"{key} has shape {array.shape}, which does not fit {space}")
    values = array.ravel()
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes, first = _options(space)
        if not ((values >= first) & (values < first + sizes) & (values == np.floor(values))).all():
            raise InputError(f"{key} is {_shown(array.tolist())}, which is not in {space}")
    return values


def _is_same_order(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """One row fits any shape of its size, but a transposed table does not."""
    given = [side for side in shape if side != 1]
    needed = [side for side in wanted if side != 1]
    if len(given) < 2 or len(needed) < 2:
        return math.prod(given) == math.prod(needed)
    return given == needed


def _options(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """How many options each choice has, and the first of them."""
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).astype(int), np.ravel(space.start).astype(int)


def _shown(value: Any) -> str:
    return " ".join(reprlib.repr(value).split())


def continuous_entries(space: spaces.Space) -> np.ndarray:
    """Which entries of a flattened observation come from a Box."""
    return np.concatenate(
        [np.full(spaces.flatdim(leaf), isinstance(leaf, spaces.Box)) for _, leaf in leaves(space, "")]
    )


def layout(space: spaces.Space) -> list[tuple[str, Any]]:
    """What a network depends on in an observation space: everything but a Box's bounds."""
    return [
        (key, leaf.shape if isinstance(leaf, spaces.Box) else to_json(leaf))
        for key, leaf in leaves(space, "")
    ]


def to_json(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Box):
        return {
            "kind": "Box",
            "low": space.low.tolist(),
            "high": space.high.tolist(),
            "dtype": str(space.dtype),
        }
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        nvec = space.nvec.tolist()
        starts = space.start.tolist()
        return {"kind": "MultiDiscrete", "n": nvec, "start": starts, "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[key, to_json(part)] for key, part in space.items()]}
    assert isinstance(space, spaces.Tuple)
    return {"kind": "Tuple", "parts": [to_json(part) for part in space.spaces]}


def from_json(stored: dict[str, Any]) -> spaces.Space:
    match stored["kind"]:
        case "Box":
            low = np.array(stored["low"], stored["dtype"])
            high = np.array(stored["high"], stored["dtype"])
            return spaces.Box(low, high, dtype=stored["dtype"])
        case "Discrete":
            return spaces.Discrete(stored["n"], start=stored["start"], dtype=stored["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored["n"], start=stored["start"], dtype=stored["dtype"])
        case "MultiBinary":
            return spaces.MultiBinary(stored["n"])
        case "Dict":
            return spaces.Dict([(key, from_json(part)) for key, part in stored["parts"]])
        case "Tuple":
            return spaces.Tuple([from_json(part) for part in stored["parts"]])
    raise ValueError(f"unknown kind of space {stored['kind']!r}")
