"""How to build any Gymnasium environment for one task."""

import inspect
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import reduce
from types import ModuleType
from typing import Any
from uuid import uuid4

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from epic_rl.envs.attributes import set_attributes
from epic_rl.envs.effects import WithEffects
from epic_rl.envs.source import import_afresh
from epic_rl.errors import InputError, located, unknown

_log = logging.getLogger("epic_rl")

SECTIONS = (
    "parameters",
    "attributes",
    "physics",
    "effects",
    "reset_options",
)  # of [family], which hold values
_GIVEN = "python_objects"  # a module that exists only in the process that was handed them


@contextmanager
def _closed_on_error(env: Any) -> Iterator[None]:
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


@dataclass(frozen=True)
class EnvFactory:
    maker: EnvSpec | Callable[..., Any]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    # Parameters with these names are set on the unwrapped environment; the rest are arguments.
    attributes: frozenset[str] = frozenset()
    varying: frozenset[str] = frozenset()  # those that a batched simulator gets as arrays
    # For a parameter that is not a plain argument: its section of [family], and its keys within that.
    routes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    wrappers: tuple[Callable[[gymnasium.Env], gymnasium.Env], ...] = ()

    def sections(self, parameters: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """One task's values, laid out as [family] has them."""
        sections: dict[str, Any] = {name: {} for name in SECTIONS}
        for name, value in parameters.items():
            *tables, key = self.routes.get(
                name, ("attributes" if name in self.attributes else "parameters", name)
            )
            reduce(lambda table, inner: table.setdefault(inner, {}), tables, sections)[key] = value
        return sections

    def build(self, parameters: Mapping[str, Any]) -> gymnasium.Env:
        """It gets its own copy of every parameter, since it may use up a list or edit a table."""
        return self.build_sharing(deepcopy(parameters))

    def build_sharing(self, parameters: Mapping[str, Any]) -> gymnasium.Env:
        given = self.sections(parameters)
        env = self._single(parameters)
        with _closed_on_error(env):
            if given["reset_options"]:
                env = _WithOptions(env, given["reset_options"])
            for wrapper in self.wrappers:
                if not isinstance(env := wrapper(env), gymnasium.Env):
                    raise InputError(
                        f"An entry of family.wrappers returned {type(env).__name__}, not an Env."
                    )
            return WithEffects(env, given["effects"]) if given["effects"] else env

    def _single(self, parameters: Mapping[str, Any]) -> gymnasium.Env:
        env: gymnasium.Env = self._built(parameters)
        return env

    def _built(self, parameters: Mapping[str, Any]) -> Any:
        given = self.sections(parameters)
        env = self._make({**self.fixed, **given["parameters"]})
        with _closed_on_error(env):
            if given["physics"]:
                from epic_rl.envs.robots.env import with_physics

                env = with_physics(env, given["physics"])
            set_attributes(env.unwrapped, given["attributes"])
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
    if module_name in ("__main__", _GIVEN):
        if not callable(found := getattr(sys.modules.get(module_name), name, None)):
            remedy = f"Define {name} again in this program, or move" if module_name == "__main__" else "Move"
            raise InputError(
                f"{key} {factory!r} exists only in the Python program that gave it. {remedy} it to a module "
                "and give a family that names that, as with --family or --init."
            )
        return found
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


def name_of(given: Callable[..., Any]) -> str:
    """As module:name, which is how settings hold it."""
    module, name = getattr(given, "__module__", ""), getattr(given, "__name__", "")
    if getattr(sys.modules.get(module), name, None) is given:
        return f"{module}:{name}"
    holder = vars(sys.modules.setdefault(_GIVEN, ModuleType(_GIVEN)))
    name = next((key for key, value in holder.items() if value is given), f"object_{uuid4().hex[:8]}")
    holder[name] = given
    return f"{_GIVEN}:{name}"
