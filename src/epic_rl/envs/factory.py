"""Building the environment of one task: its source, with the task's values put where they belong."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypeVar

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from epic_rl.envs.attributes import set_attributes
from epic_rl.envs.effects import WithEffects
from epic_rl.envs.family_settings import SECTIONS
from epic_rl.envs.padding import Padded, SharedSpaces
from epic_rl.envs.parameters import with_paths
from epic_rl.envs.sources import EnvSource
from epic_rl.envs.task_changes import Schedule, WithChanges
from epic_rl.errors import InputError, located
from epic_rl.user_code.imports import Imports

T = TypeVar("T")


@dataclass(frozen=True)
class EnvFactory:
    imports: Imports  # it comes first, so that a worker imports them before it unpickles the source
    source: EnvSource
    wrappers: tuple[Callable[[gymnasium.Env], gymnasium.Env], ...] = ()
    # Parameters with these names are set on the unwrapped environment. The rest are arguments.
    attributes: frozenset[str] = frozenset()
    # For a parameter that is not a plain argument: its section of [family], and its keys within that.
    routes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    arrays: frozenset[str] = frozenset()  # the parameters that a vector source gets with a row for each task
    paths: Mapping[str, str] = field(default_factory=dict)  # the full path for a value that names a file
    fixed: Mapping[str, Any] = field(default_factory=dict)  # arguments for every task
    shared_spaces: SharedSpaces | None = None  # those of all the phases, if theirs differ
    changes: Schedule | None = None  # of the task, within an episode

    def sections(self, parameters: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """One task's values, laid out as [family] has them."""
        sections: dict[str, Any] = {name: {} for name in SECTIONS}
        for name, value in parameters.items():
            section = "attributes" if name in self.attributes else "parameters"
            *outer_keys, key = self.routes.get(name, (section, name))
            table = sections
            for outer_key in outer_keys:
                table = table.setdefault(outer_key, {})
            table[key] = value
        return sections

    def build(self, parameters: Mapping[str, Any]) -> gymnasium.Env:
        """It gets its own copy of every parameter, since it may use up a list or edit a table."""
        return self.build_sharing(deepcopy(parameters))

    def build_sharing(self, parameters: Mapping[str, Any]) -> gymnasium.Env:
        """As `build`, with the caller's own objects, so that the caller sees what is done to them."""
        values = self._values([parameters])
        env = self.source.make({**self.fixed, **values["parameters"]})
        with _closed_on_error(env):
            if values["physics"]:
                from epic_rl.envs.robots.env import with_physics

                env = with_physics(env, values["physics"])
            set_attributes(env.unwrapped, values["attributes"])
            if values["reset_options"]:
                env = _WithOptions(env, values["reset_options"])
            for wrapper in self.wrappers:
                env = wrapper(env)
                if not isinstance(env, gymnasium.Env):
                    kind = type(env).__name__
                    raise InputError(f"An entry of family.wrappers returned {kind}, not an Env.")
            if values["effects"]:
                env = WithEffects(env, values["effects"])
            if self.changes:
                env = WithChanges(env, parameters, self.changes, lambda task: self._values([task]))
            return Padded(env, self.shared_spaces) if self.shared_spaces else env

    def build_batch(self, tasks: Sequence[Mapping[str, Any]]) -> VectorEnv:
        """For a source with a vector environment, and a family that needs no wrapper around it."""
        values = self._values(deepcopy(tasks))
        batch: Any = self.source.make_batch({**self.fixed, **values["parameters"]}, len(tasks))
        with _closed_on_error(batch):
            set_attributes(batch.unwrapped, values["attributes"])
        return batch

    def inspect(self, name: str, parameters: Mapping[str, Any], look: Callable[[gymnasium.Env], T]) -> T:
        """What `look` finds in an environment that is built for it. `name` is for the error."""
        with explained(f"{name} cannot be built with {parameters}"), closing(self.build(parameters)) as env:
            return look(env)

    def _values(self, tasks: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
        values = {}
        for name in tasks[0]:
            column = [with_paths(task[name], self.paths) for task in tasks]
            values[name] = np.array(column) if name in self.arrays else column[0]
        return self.sections(values)


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turn whatever the user's code raises into one message. Its exit must not become the command's."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{failure}: {located(error)}.") from error


@contextmanager
def _closed_on_error(env: gymnasium.Env | VectorEnv) -> Iterator[None]:
    try:
        yield
    except BaseException:
        env.close()
        raise


class _WithOptions(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, options: dict[str, Any]) -> None:
        super().__init__(env)
        self._options = options

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed, options=deepcopy(self._options) | (options or {}))
