"""How to build any Gymnasium environment for one task."""

import inspect
import logging
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from epic_rl.envs.attributes import set_attributes
from epic_rl.envs.source import import_afresh
from epic_rl.errors import InputError, located, unknown

_log = logging.getLogger("epic_rl")


@dataclass(frozen=True)
class EnvFactory:
    maker: EnvSpec | Callable[..., Any]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    # Parameters with these names are set on the unwrapped environment; the rest are arguments.
    attributes: frozenset[str] = frozenset()
    varying: frozenset[str] = frozenset()  # those that a batched simulator gets as arrays

    def build(self, parameters: Mapping[str, Any]) -> gymnasium.Env:
        """It gets its own copy of every parameter, since it may use up a list or edit a table."""
        return self.build_sharing(deepcopy(parameters))

    def build_sharing(self, parameters: Mapping[str, Any]) -> gymnasium.Env:
        env: gymnasium.Env = self._built(parameters)
        return env

    def _built(self, parameters: Mapping[str, Any]) -> Any:
        env = self._make({**self.fixed, **{k: v for k, v in parameters.items() if k not in self.attributes}})
        try:
            set_attributes(
                env.unwrapped, {name: parameters[name] for name in self.attributes & {*parameters}}
            )
        except BaseException:
            env.close()
            raise
        return env

    def _make(self, arguments: Mapping[str, Any]) -> Any:
        """A registered time limit is left off: the family's horizon ends an episode."""
        if isinstance(self.maker, EnvSpec):
            return gymnasium.make(self.maker, max_episode_steps=-1, disable_env_checker=True, **arguments)
        env = self.maker(**arguments)
        if not isinstance(env, gymnasium.Env):
            remedy = " Give it as family.vector." if isinstance(env, gymnasium.vector.VectorEnv) else ""
            raise InputError(f"family.factory returned {type(env).__name__}, not a gymnasium.Env.{remedy}")
        return env

    @property
    def creator(self) -> Any:
        """The class or function behind the maker."""
        maker = self.maker.entry_point if isinstance(self.maker, EnvSpec) else self.maker
        return load_env_creator(maker) if isinstance(maker, str) else maker

    def arguments(self) -> tuple[dict[str, Any], bool]:
        """The keyword arguments with their defaults, and whether others are accepted too."""
        accepted = inspect.signature(self.creator).parameters.values()
        named = {p.name: p.default for p in accepted if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        return named, any(p.kind is p.VAR_KEYWORD for p in accepted)


def find_spec(env_id: str, folder: str | None) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        imported(module, folder, f"family.env {env_id!r}")
    try:
        return gymnasium.spec(name)
    except gymnasium.error.Error as error:
        raise InputError(f"family.env cannot be {env_id!r}: {error}") from None


def find_factory(factory: str, folder: str | None, key: str) -> Callable[..., Any]:
    module_name, _, name = factory.partition(":")
    if not (module_name and name):
        raise InputError(f"{key} cannot be {factory!r}: write it as 'module:function'.")
    module = imported(module_of(factory), folder, f"{key} {factory!r}")
    callables = {found: value for found, value in vars(module).items() if callable(value)}
    if name not in callables:
        raise InputError(f"{key}: {unknown(f'function in {module_name}', name, callables)}")
    return callables[name]


def imported(module: str, folder: str | None, key: str) -> ModuleType:
    _log.info("Importing %s, which runs its code.", key)
    try:
        found = import_afresh(module, folder)
    except (Exception, SystemExit) as error:
        place = "family.search_path" if key.startswith("family") else "its folder"
        raise InputError(
            f"{key} does not import: {located(error)}. "
            f"The module is looked for in {place} ({folder}) and on sys.path."
        ) from error
    _log.info("It is in %s.", getattr(found, "__file__", "no file"))
    return found


def module_of(source: str) -> str:
    """The module that a family's source names, or "" if it names none."""
    return source.rpartition(":")[0].removesuffix(".py")
