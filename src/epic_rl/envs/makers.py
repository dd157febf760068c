"""From the names in [family] to what builds its environments."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gymnasium.envs.registration import EnvSpec

from epic_rl.envs import builtin
from epic_rl.envs.factory import EnvFactory, find_factory, find_spec
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.robots.robot import Robot
from epic_rl.envs.tasks.distributions import is_constant
from epic_rl.envs.vector import VectorFactory
from epic_rl.errors import InputError

if TYPE_CHECKING:
    from epic_rl.envs.robots.rules import RobotSource


def model_files_of(settings: FamilySettings, ours: builtin.Environment | None) -> list[Path]:
    if not (settings.model or settings.task):
        return []
    if not (settings.model and (settings.task or (ours and ours.is_robot))):
        raise InputError("family.model goes with family.task or a built-in robot, and family.task needs it.")
    from epic_rl.envs.robots.mjcf import model_files

    return model_files(settings.model)


def robot_source_of(
    settings: FamilySettings, ours: builtin.Environment | None, version: str | None
) -> "RobotSource | None":
    if not (settings.task or (ours and ours.is_robot)):
        return None
    from epic_rl.envs.robots.env import built_in
    from epic_rl.envs.robots.rules import RobotSource

    if ours:
        source = built_in(ours.name, settings.speed_limit)
        return replace(source, path=settings.model or source.path, version=version)
    task = find_factory(str(settings.task), settings.search_path, "family.task")
    if not (isinstance(task, type) and issubclass(task, Robot)):
        raise InputError(f"family.task {settings.task!r} must be a subclass of epic_rl.Robot.")
    return RobotSource(task, str(settings.model), version)


def env_factory_of(settings: FamilySettings, robot: "RobotSource | None") -> EnvFactory:
    wrappers = tuple(
        partial(find_factory(name, settings.search_path, "family.wrappers"), **arguments)
        for name, arguments in settings.wrapper_calls
    )
    if settings.vector:
        if settings.physics:
            raise InputError("family.physics cannot reach into family.vector. Vary one of its arguments.")
        written = settings.parameters | settings.attributes
        varying = frozenset(name for name, value in written.items() if not is_constant(value))
        maker = find_factory(settings.vector, settings.search_path, "family.vector")
        return VectorFactory(maker, varying=varying, wrappers=wrappers)
    if settings.factory:
        return EnvFactory(
            find_factory(settings.factory, settings.search_path, "family.factory"), wrappers=wrappers
        )
    if settings.task:
        return EnvFactory(EnvSpec("Robot", builtin.ROBOT), {"robot": robot}, wrappers=wrappers)
    spec = find_spec(settings.env or builtin.gymnasium_id(str(settings.base)), settings.search_path)
    fixed = {"robot": robot} if robot else settings.model_dump(include={"reward"}, exclude_none=True)
    return EnvFactory(spec, fixed, wrappers=wrappers)
