"""From the [family] section to a `Family`, checked against the environment that it names."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from epic_rl import limits
from epic_rl.certificates.scores import ReturnRange
from epic_rl.envs.attributes import public_attributes
from epic_rl.envs.builtin import family_named
from epic_rl.envs.factory import EnvFactory, explained
from epic_rl.envs.family import Family
from epic_rl.envs.family_settings import ChangeSettings, FamilySettings
from epic_rl.envs.parameters import WrittenParameter, named_paths, written_parameters
from epic_rl.envs.sources import EnvSource
from epic_rl.envs.sources.resolution import source_for
from epic_rl.envs.tasks import TaskDistribution
from epic_rl.envs.tasks.correlation import Correlation
from epic_rl.envs.tasks.distributions import is_constant, parse_distribution
from epic_rl.envs.tasks.holdout import Split
from epic_rl.envs.tasks.independent import IndependentParameters
from epic_rl.envs.tasks.rows import HeldOutMachines, TableRows
from epic_rl.envs.tasks.table import Table, read_table
from epic_rl.envs.user_files import UserFiles, modules_of, patches_of
from epic_rl.errors import InputError, unknown
from epic_rl.seeding import Purpose, Seeds
from epic_rl.user_code.imports import Imports
from epic_rl.user_code.names import LOCAL_MODULES, find_factory
from epic_rl.user_code.recording import record_module

_TRIAL_TASKS = 3


def load_family(settings: FamilySettings) -> Family:
    """It imports the user's code, and may build an environment to look at it."""
    if settings.phases:
        raise InputError(
            "That family has phases, and this needs one environment. Give --phase, or one phase's family."
        )
    _require_table(settings)
    loader = _Loader(settings, source_for(settings))
    horizon = _horizon(settings, loader.source)
    table, attributes = loader.read_table() if settings.table else (None, frozenset[str]())
    tasks = loader.tasks(table)
    env_factory = loader.env_factory(tasks, attributes, loader.paths_to_give(tasks, attributes))
    if settings.changes:
        tasks = _with_changes(tasks, settings.changes, env_factory)
        env_factory = replace(env_factory, changes=tasks.schedule)
    split = Split.of(table, settings.holdout or 0) if table else None
    stream, held_out = _on_each_side(split, tasks)
    named = [path for path in loader.named_paths(tasks).values() if path.is_file()]
    files = UserFiles(loader.modules, models=loader.source.files(), named=named)
    family = Family(
        settings=settings,
        env_factory=env_factory,
        signature=loader.signature,
        stream=stream,
        held_out=held_out,
        table_split=split,
        horizon=horizon,
        return_range=ReturnRange.checked(settings.return_range) if settings.return_range else None,
        files=files,
    )
    family.require_possible_values(tasks)
    if settings.task and family.robot:
        _require_rows_apart(family)
    return family


class _Loader:
    """What the settings give before the table is read. Reading that may take an environment."""

    def __init__(self, settings: FamilySettings, source: EnvSource) -> None:
        self._settings = settings
        self.source = source
        self._wrappers = tuple(
            partial(find_factory(name, settings.search_path, "family.wrappers"), **arguments)
            for name, arguments in settings.wrapper_calls
        )
        with explained(f"{settings.source} cannot be inspected"):
            self.signature = source.signature()
            code = source.code()
        patching = list(patches_of(code).values())
        defining = [name for each in filter(None, [code, *self._wrappers]) for name in modules_of(each)]
        # The environment's own module comes first.
        self.modules = list(dict.fromkeys([*settings.modules[:1], *defining, *settings.modules, *patching]))
        for name in self.modules:
            record_module(name)
        to_import = [name for name in (*settings.modules, *patching) if name not in LOCAL_MODULES]
        self._imports = Imports(to_import, settings.search_path, recorded=self.modules)
        self._written = written_parameters(settings, self.signature)

    def tasks(self, table: Table | None) -> IndependentParameters | TableRows:
        names = [*(each.name for each in self._written), *(table.columns if table else ())]
        for name in names:
            if names.count(name) > 1:
                raise InputError(
                    f"{name!r} is given twice among the parameters, attributes and table. Keep one."
                )
        base = self._settings.base
        known = family_named(base).environment.parameters if base else {}
        distributions = {each.name: parse_distribution(each.setting, each.value) for each in self._written}
        correlation = self._settings.correlation
        independent = IndependentParameters(
            distributions=distributions,
            correlation=None if correlation is None else Correlation.of(correlation, distributions),
            known_angles=frozenset(name for name, parameter in known.items() if parameter.is_angle),
        )
        if not table:
            return independent
        return TableRows(table, independent, in_order=self._settings.table_order == "sequential")

    def env_factory(
        self, tasks: TaskDistribution, table_attributes: frozenset[str], paths: dict[str, str]
    ) -> EnvFactory:
        arrays: set[str] = set()
        if self._settings.vector:
            is_shared = [each.name for each in self._written if not _is_array(each)]
            arrays = set(tasks.names).difference(is_shared)
        return EnvFactory(
            imports=self._imports,
            source=self.source,
            wrappers=self._wrappers,
            attributes=table_attributes.union(self._settings.attributes),
            routes={each.name: each.keys for each in self._written if each.keys[1:] != (each.name,)},
            arrays=frozenset(arrays),
            paths=paths,
        )

    def read_table(self) -> tuple[Table, frozenset[str]]:
        """The table, and those of its columns that are attributes."""
        settings = self._settings
        arguments = self.signature.defaults
        read = partial(
            read_table, Path(str(settings.table)), ignored=settings.ignore_columns, group=settings.group
        )
        if settings.base or settings.task:
            return read(known=arguments, open_ended=False), frozenset()
        # The attributes are known only once an environment is built, which may take the table's arguments.
        draft = read(known=arguments, open_ended=True)
        draft = draft.without(draft.columns.keys() - arguments.keys())
        attributes = self._attributes(self.tasks(draft))
        table = read(known=attributes | arguments, open_ended=self.signature.takes_others)
        return table, frozenset(table.columns.keys() & attributes.keys() - arguments.keys())

    def named_paths(self, tasks: TaskDistribution) -> dict[str, Path]:
        """The files that values name: beside the family's file, or else in the working folder."""
        values = [value for name in tasks.names for value in tasks.values(name)]
        return named_paths(values, Path.cwd()) | named_paths(values, self._settings.search_path or Path.cwd())

    def paths_to_give(self, tasks: TaskDistribution, table_attributes: frozenset[str]) -> dict[str, str]:
        """The full path in place of each name that the environment would not find from the working folder."""
        paths = {
            text: str(path) for text, path in self.named_paths(tasks).items() if path != Path(text).resolve()
        }
        # An environment that knows where its files are may join each name to a folder.
        if paths and not self._starts(self.env_factory(tasks, table_attributes, paths), tasks):
            as_written = self.env_factory(tasks, table_attributes, paths={})
            return {} if self._starts(as_written, tasks) else paths
        return paths

    def _starts(self, env_factory: EnvFactory, tasks: TaskDistribution) -> bool:
        with suppress(InputError):
            env_factory.inspect(self._settings.source, _first_task(tasks), lambda env: env.reset(seed=0))
            return True
        return False

    def _attributes(self, tasks: TaskDistribution) -> dict[str, Any]:
        env_factory = self.env_factory(tasks, frozenset(), self.paths_to_give(tasks, frozenset()))
        parameters = _first_task(tasks)
        return env_factory.inspect(
            self._settings.source, parameters, lambda env: public_attributes(env.unwrapped)
        )


def _with_changes(
    tasks: TaskDistribution, changes: ChangeSettings, env_factory: EnvFactory
) -> IndependentParameters:
    if not isinstance(tasks, IndependentParameters) or tasks.schedules:
        raise InputError("family.changes draws tasks anew, so it cannot go with a table or a schedule.")
    names = changes.parameters or tuple(name for name in tasks.names if len(tasks.examples(name)) > 1)
    if not names:
        raise InputError("family.changes has nothing to change, since no parameter is drawn at random.")
    for name in names:
        if name not in tasks.names:
            raise unknown("parameter", name, tasks.names)
        section = next(key for key, values in env_factory.sections({name: None}).items() if values)
        is_robots = section == "parameters" and getattr(env_factory.source, "robot", None)
        if section in ("parameters", "reset_options") and not is_robots:
            raise InputError(
                f"family.changes cannot change {name!r}, which the environment is given only before an "
                "episode. Move it to [family.attributes], or list the others in family.changes.parameters."
            )
    return replace(tasks, changing=names, change_every=changes.every)


def _first_task(tasks: TaskDistribution) -> dict[str, Any]:
    return tasks.task(Seeds(0, Purpose.CHECK), 0).parameters


def _is_array(parameter: WrittenParameter) -> bool:
    """Whether a vector environment gets it with a row for each episode."""
    return parameter.keys[0] in ("parameters", "attributes") and not is_constant(parameter.value)


def _require_table(settings: FamilySettings) -> None:
    if settings.holdout and (not settings.table or settings.table_order != "random"):
        raise InputError("family.holdout needs a family.table whose rows are drawn at random.")
    if not settings.table and settings.table_order != "random":
        raise InputError("family.table_order needs a family.table.")
    if not settings.table and settings.group:
        raise InputError("family.group needs a family.table.")


def _horizon(settings: FamilySettings, source: EnvSource) -> int:
    horizon = settings.horizon or source.horizon()
    if horizon is None or horizon > limits.HORIZON:
        raise InputError(f"Set family.horizon, the most steps in an episode (up to {limits.HORIZON:,}).")
    return horizon


def _on_each_side(
    split: Split | None, tasks: TaskDistribution
) -> tuple[TaskDistribution, HeldOutMachines | None]:
    """The tasks to train on, and the machines that are held out."""
    if not (split and split.held_out and isinstance(tasks, TableRows)):
        return tasks, None
    training = replace(tasks, table=split.table.at(split.training)) if split.training else tasks
    return training, HeldOutMachines(training, split.table, split.held_out, split.population)


def _require_rows_apart(family: Family) -> None:
    from epic_rl.envs.robots.batch import require_rows_apart

    assert family.robot is not None
    tasks = [family.stream.task(Seeds(0, Purpose.CHECK), index) for index in range(_TRIAL_TASKS)]
    with explained(f"{family.name} cannot be played"):
        require_rows_apart(family.robot, [family.env_factory.sections(task.parameters) for task in tasks])
