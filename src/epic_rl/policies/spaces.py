"""Which Gymnasium spaces are supported, and how they are stored as JSON."""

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
        low, high = space.low.tolist(), space.high.tolist()
        return {"kind": "Box", "low": low, "high": high, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete):
        n, start = int(space.n), int(space.start)
        return {"kind": "Discrete", "n": n, "start": start, "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        nvec, starts = space.nvec.tolist(), space.start.tolist()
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
            low, high = (np.array(stored[end], stored["dtype"]) for end in ("low", "high"))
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
