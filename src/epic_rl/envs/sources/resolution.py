"""Which source the settings of a family name."""

from dataclasses import replace
from typing import TypeVar

from epic_rl.envs import builtin
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.fmus.plant import Plant
from epic_rl.envs.model_files import files_of_model, is_fmu
from epic_rl.envs.robots.robot import Robot
from epic_rl.envs.sources import EnvSource
from epic_rl.envs.sources.builtin import BuiltInSource
from epic_rl.envs.sources.gymnasium_env import FactorySource, RegisteredSource, find_spec
from epic_rl.envs.sources.robot import OwnRobotSource
from epic_rl.envs.sources.vector import VectorSource
from epic_rl.errors import InputError, require_extra
from epic_rl.user_code.hashes import hash_of
from epic_rl.user_code.names import find_factory

T = TypeVar("T")


def source_for(settings: FamilySettings) -> EnvSource:
    """It imports the user's code."""
    _require_consistent(settings)
    folder = settings.search_path
    if settings.base:
        return _built_in(settings.base, settings)
    if settings.env:
        return RegisteredSource(find_spec(settings.env, folder))
    if settings.factory:
        return FactorySource(find_factory(settings.factory, folder, "family.factory"))
    if settings.vector:
        return VectorSource(find_factory(settings.vector, folder, "family.vector"))
    return _fmu(settings) if is_fmu(settings.model) else _own_robot(settings)


def _require_consistent(settings: FamilySettings) -> None:
    sources = (settings.base, settings.env, settings.factory, settings.vector, settings.task)
    if sum(map(bool, sources)) != 1:
        raise InputError(
            "A family needs exactly one of family.base, family.env, family.factory and family.vector, "
            "or else family.task with family.model or family.fmu."
        )
    environment = builtin.family_named(settings.base).environment if settings.base else None
    is_built_in_robot = environment is not None and environment.is_robot
    if settings.reward and not (environment and settings.reward in environment.rewards):
        raise InputError("family.reward applies only to the built-in CartPole families. Remove it.")
    if settings.speed_limit and not is_built_in_robot:
        raise InputError("family.speed_limit applies only to the built-in robots. Remove it.")
    if is_fmu(settings.model) and (settings.physics or not settings.task):
        raise InputError("family.fmu needs family.task, and takes no family.physics.")
    if bool(settings.model) != bool(settings.task) and not is_built_in_robot:
        raise InputError("family.model goes with family.task or a built-in robot, and family.task needs it.")
    if settings.scene and (not settings.task or is_fmu(settings.model)):
        raise InputError("family.scene applies only to your own robot, with family.task. Remove it.")
    if settings.default_ctrlrange != "implied":
        low, high = settings.default_ctrlrange
        if not settings.task:
            raise InputError("family.default_ctrlrange applies only to family.task. Remove it.")
        if low >= high:
            raise InputError("family.default_ctrlrange must be [low, high], with low below high.")
    if settings.vector and settings.physics:
        raise InputError("family.physics cannot reach into family.vector. Vary one of its arguments.")


def _built_in(name: str, settings: FamilySettings) -> BuiltInSource:
    environment = builtin.family_named(name).environment
    if environment.extra:
        require_extra(*environment.extra)
    files = files_of_model(settings.model)
    options = settings.model_dump(include={"reward"}, exclude_none=True)
    if environment.is_robot:
        from epic_rl.envs.robots.env import built_in

        robot = built_in(environment.name, settings.speed_limit)
        options["robot"] = replace(robot, path=settings.model or robot.path, version=hash_of(files))
    return BuiltInSource(environment, find_spec(builtin.gymnasium_id(name), folder=None), options, files)


def _own_robot(settings: FamilySettings) -> OwnRobotSource:
    from epic_rl.envs.robots.rules import RobotSource

    files = files_of_model(settings.model)
    task = _task_class(settings, Robot)
    stated_range = None if settings.default_ctrlrange == "implied" else settings.default_ctrlrange
    robot = RobotSource(task, str(settings.model), hash_of(files), stated_range, settings.scene)
    return OwnRobotSource(robot, files)


def _fmu(settings: FamilySettings) -> EnvSource:
    require_extra("fmpy", "fmu")
    from epic_rl.envs.fmus.env import FmuSource
    from epic_rl.envs.fmus.unit import Unit

    (file,) = files_of_model(settings.model)
    return FmuSource(file, Unit.read(file, version=hash_of([file])), _task_class(settings, Plant))


def _task_class(settings: FamilySettings, base: type[T]) -> type[T]:
    task = find_factory(str(settings.task), settings.search_path, "family.task")
    if not (isinstance(task, type) and issubclass(task, base)):
        raise InputError(f"family.task {settings.task!r} must be a subclass of epic_rl.{base.__name__}.")
    return task
