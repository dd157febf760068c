"""Any Gymnasium environment, by its registered id or by a class or function that makes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from epic_rl.envs.sources import EnvSource, Signature
from epic_rl.errors import InputError
from epic_rl.user_code.names import imported


def find_spec(env_id: str, folder: str | None) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        imported(module, folder, f"family.env {env_id!r}")
    try:
        return gymnasium.spec(name)
    except gymnasium.error.Error as error:
        raise InputError(f"family.env cannot be {env_id!r}: {error}") from None


def make_registered(spec: EnvSpec, arguments: Mapping[str, Any]) -> gymnasium.Env:
    """Its time limit is left off, since the family's horizon ends an episode."""
    return gymnasium.make(spec, max_episode_steps=-1, disable_env_checker=True, **arguments)


@dataclass(frozen=True)
class RegisteredSource(EnvSource):
    spec: EnvSpec

    def signature(self) -> Signature:
        return Signature.of(self.code())

    def make(self, arguments: Mapping[str, Any]) -> gymnasium.Env:
        return make_registered(self.spec, arguments)

    def code(self) -> Any:
        entry_point = self.spec.entry_point
        return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point

    def horizon(self) -> int | None:
        return self.spec.max_episode_steps


@dataclass(frozen=True)
class FactorySource(EnvSource):
    factory: Callable[..., Any]

    def signature(self) -> Signature:
        return Signature.of(self.factory)

    def make(self, arguments: Mapping[str, Any]) -> gymnasium.Env:
        env = self.factory(**arguments)
        if not isinstance(env, gymnasium.Env):
            remedy = " Give it as family.vector." if isinstance(env, gymnasium.vector.VectorEnv) else ""
            raise InputError(f"family.factory returned {type(env).__name__}, not a gymnasium.Env.{remedy}")
        return env

    def code(self) -> Callable[..., Any]:
        return self.factory
