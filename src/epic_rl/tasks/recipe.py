"""How to build any Gymnasium environment for one task."""

import importlib
import inspect
import logging
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from operator import attrgetter
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from epic_rl.errors import InputError, describe, unknown

_log = logging.getLogger("epic_rl")


@dataclass(frozen=True)
class Recipe:
    maker: EnvSpec | Callable[..., gymnasium.Env]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    # Parameters with these names are set on the unwrapped environment; the rest are arguments.
    attributes: frozenset[str] = frozenset()

    def build(self, parameters: Mapping[str, Any]) -> gymnasium.Env:
        """The environment, without Gymnasium's time limit: the family's horizon ends an episode."""
        arguments = {**self.fixed, **{k: v for k, v in parameters.items() if k not in self.attributes}}
        if isinstance(self.maker, EnvSpec):
            env = gymnasium.make(self.maker, max_episode_steps=-1, disable_env_checker=True, **arguments)
        else:
            env = self.maker(**arguments)
            if not isinstance(env, gymnasium.Env):
                raise InputError(f"family.factory returned {type(env).__name__}, not a gymnasium.Env.")
        for name in sorted(self.attributes & parameters.keys()):
            _set_attribute(env.unwrapped, name, parameters[name])
        return env

    def arguments(self) -> tuple[dict[str, Any], bool]:
        """The keyword arguments with their defaults, and whether others are accepted too."""
        maker: Any = self.maker
        if isinstance(maker, EnvSpec):
            maker = (
                load_env_creator(maker.entry_point)
                if isinstance(maker.entry_point, str)
                else maker.entry_point
            )
        accepted = inspect.signature(maker).parameters.values()
        named = {p.name: p.default for p in accepted if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        return named, any(p.kind is p.VAR_KEYWORD for p in accepted)


def public_attributes(owner: object) -> dict[str, Any]:
    found = inspect.getmembers_static(owner)
    return {name: value for name, value in found if not name.startswith("_") and not callable(value)}


def _set_attribute(env: gymnasium.Env, name: str, value: Any) -> None:
    path, _, last = name.rpartition(".")
    try:
        owner = attrgetter(path)(env) if path else env
    except AttributeError:
        raise unknown("attribute", name, public_attributes(env), "family.attributes.") from None
    if not hasattr(owner, last):
        raise unknown(
            "attribute", last, public_attributes(owner), f"family.attributes.{name.removesuffix(last)}"
        )
    setattr(owner, last, value)


def find_spec(env_id: str, folder: str | None) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        _import(module, folder, f"family.env {env_id!r}")
    try:
        return gymnasium.spec(name)
    except gymnasium.error.Error as error:
        raise InputError(f"family.env cannot be {env_id!r}: {error}") from None


def find_factory(factory: str, folder: str | None) -> Callable[..., gymnasium.Env]:
    module_name, _, name = factory.partition(":")
    if not (module_name and name):
        raise InputError(f"family.factory cannot be {factory!r}: write it as 'module:function'.")
    module = _import(module_name.removesuffix(".py"), folder, f"family.factory {factory!r}")
    callables = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in callables:
        raise InputError(f"family.factory: {unknown(f'function in {module_name}', name, callables)}")
    return callables[name]


def _import(module: str, folder: str | None, key: str) -> ModuleType:
    _log.info("Importing %s, which runs its code.", key)
    try:
        if folder:
            _prefer(folder, module.partition(".")[0])
        return importlib.import_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{key} does not import: {describe(error)}. "
            f"The module is looked for in family.search_path ({folder}) and on sys.path."
        ) from error


def _prefer(folder: str, package: str) -> None:
    """Search the folder first, even if a namesake from another family's folder is loaded."""
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    importlib.invalidate_caches()
    beside, loaded = PathFinder.find_spec(package, [folder]), sys.modules.get(package)
    if beside and beside.origin and getattr(loaded, "__file__", beside.origin) != beside.origin:
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]
