"""Finding the random generators that a user's objects hold, and those that a whole process shares."""

import random
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np

_SEARCH_DEPTH = 3


class Generator(NamedTuple):
    """One of any library's."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    seed: Callable[[int], Any]


def global_generators() -> dict[str, Generator]:
    generators = {
        "numpy.random": Generator(np.random.get_state, np.random.set_state, np.random.seed),
        "random": Generator(random.getstate, random.setstate, random.seed),
    }
    if torch := sys.modules.get("torch"):
        shared = torch.default_generator
        generators["torch"] = Generator(shared.get_state, shared.set_state, shared.manual_seed)
    return generators


def held_generators(holder: Any, name: str) -> Iterator[tuple[str, Generator]]:
    """Those in an object's attributes, its parts' and, for an environment, those of what it wraps."""
    waiting = [(name, holder, 0)]
    seen = set()
    while waiting:
        name, owner, depth = waiting.pop()
        if id(owner) in seen:
            continue
        seen.add(id(owner))
        if generator := _as_generator(owner):
            yield name, generator
        elif depth == 0 or (depth < _SEARCH_DEPTH and not isinstance(owner, ModuleType | type)):
            for key, part in getattr(owner, "__dict__", {}).items():
                if isinstance(part, gymnasium.Env):
                    waiting.append((name, part, depth))
                else:
                    waiting.append((f"{name}.{key}", part, depth + 1))


def _as_generator(value: Any) -> Generator | None:
    if isinstance(value, np.random.RandomState):
        return Generator(value.get_state, value.set_state, value.seed)
    if type(value) is random.Random:
        return Generator(value.getstate, value.setstate, value.seed)
    if not isinstance(value, np.random.Generator):
        return None
    bits = value.bit_generator

    def set_state(state: Any) -> None:
        bits.state = state

    return Generator(lambda: bits.state, set_state, lambda seed: set_state(type(bits)(seed).state))
