"""Where a family's environments come from: a Gymnasium id, a factory, a vector factory or a robot."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import gymnasium
from gymnasium.vector import VectorEnv


class Signature(NamedTuple):
    """The arguments that a source takes."""

    defaults: dict[str, Any]
    takes_others: bool = False

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Signature":
        parameters = inspect.signature(function).parameters.values()
        named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        return cls(
            defaults={each.name: each.default for each in named},
            takes_others=any(each.kind is each.VAR_KEYWORD for each in parameters),
        )


class EnvSource(Protocol):
    """It makes an environment from its arguments, and is pickled to the workers.

    `EnvFactory` adds what any environment can be given: attributes, physics, wrappers and effects.
    """

    def signature(self) -> Signature: ...

    def make(self, arguments: Mapping[str, Any]) -> gymnasium.Env: ...

    def make_batch(self, arguments: Mapping[str, Any], size: int) -> VectorEnv | None:
        """One simulator for many episodes, if the source has a Gymnasium vector environment."""
        return None

    def code(self) -> Callable[..., Any] | None:
        """The class or function behind it, unless that is built in."""
        return None

    def files(self) -> list[Path]:
        """Those that it is made from, besides code. A model's own file comes before its assets."""
        return []

    def unpacked(self) -> Path | None:
        """A temporary folder that its environments read, if it has one."""
        return None

    def horizon(self) -> int | None:
        """Its own time limit, which is the family's by default."""
        return None
