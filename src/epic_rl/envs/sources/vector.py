"""The user's own batched simulator, by a class or function that makes a Gymnasium vector environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode, VectorEnv

from epic_rl.envs.sources import EnvSource, Signature
from epic_rl.envs.vector import BatchOfOne, fully_reporting
from epic_rl.errors import InputError


@dataclass(frozen=True)
class VectorSource(EnvSource):
    factory: Callable[..., Any]

    def signature(self) -> Signature:
        defaults, takes_others = Signature.of(self.factory)
        if "num_envs" not in defaults and not takes_others:
            raise InputError(
                "family.vector must take the argument num_envs. A single environment goes in family.factory."
            )
        defaults.pop("num_envs", None)
        return Signature(defaults, takes_others)

    def make(self, arguments: Mapping[str, Any]) -> gymnasium.Env:
        """A batch of one, so that checks and certificates never rest on a batch's independence."""
        return BatchOfOne(self.make_batch(arguments, size=1))

    def make_batch(self, arguments: Mapping[str, Any], size: int) -> VectorEnv:
        env = self.factory(**{**arguments, "num_envs": size})
        if not isinstance(env, VectorEnv):
            remedy = " Give it as family.factory." if isinstance(env, gymnasium.Env) else ""
            raise InputError(f"family.vector returned {type(env).__name__}, not a VectorEnv.{remedy}")
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if env.num_envs != size:
            refusal = f"has {env.num_envs} environments, though num_envs was {size}"
        elif mode is not AutoresetMode.NEXT_STEP:
            refusal = f"has the autoreset mode {mode.name}. Use Gymnasium's default, NEXT_STEP"
        else:
            return fully_reporting(env)
        env.close()
        raise InputError(f"family.vector's simulator {refusal}.")

    def code(self) -> Callable[..., Any]:
        return self.factory
