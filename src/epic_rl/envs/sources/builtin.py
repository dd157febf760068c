"""The environment of a built-in family."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from epic_rl.envs.builtin import Environment
from epic_rl.envs.sources import EnvSource, Signature
from epic_rl.envs.sources.gymnasium_env import make_registered

if TYPE_CHECKING:
    from epic_rl.envs.robots.rules import RobotSource


@dataclass(frozen=True)
class BuiltInSource(EnvSource):
    environment: Environment
    spec: EnvSpec
    options: Mapping[str, Any]  # arguments that no task changes, such as the kind of reward
    model_files: list[Path]  # of a model that replaces a robot's own

    @property
    def robot(self) -> "RobotSource | None":
        return self.options.get("robot")

    def signature(self) -> Signature:
        return Signature({name: each.nominal for name, each in self.environment.parameters.items()})

    def make(self, arguments: Mapping[str, Any]) -> gymnasium.Env:
        return make_registered(self.spec, {**self.options, **arguments})

    def files(self) -> list[Path]:
        return self.model_files

    def horizon(self) -> int | None:
        return self.spec.max_episode_steps
