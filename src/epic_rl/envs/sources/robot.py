"""The user's own robot: a subclass of `Robot` and an MJCF file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from epic_rl.envs.builtin import ROBOT
from epic_rl.envs.sources import EnvSource, Signature
from epic_rl.envs.sources.gymnasium_env import make_registered

if TYPE_CHECKING:
    from epic_rl.envs.robots.rules import RobotSource


@dataclass(frozen=True)
class OwnRobotSource(EnvSource):
    robot: "RobotSource"
    model_files: list[Path]

    def signature(self) -> Signature:
        return Signature(dict(self.robot.make().parameters))

    def make(self, arguments: Mapping[str, Any]) -> gymnasium.Env:
        return make_registered(EnvSpec("Robot", ROBOT), {"robot": self.robot, **arguments})

    def code(self) -> Callable[..., Any]:
        return self.robot.make

    def files(self) -> list[Path]:
        return self.model_files
