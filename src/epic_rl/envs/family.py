"""A family: an environment, a stream of its parameters, a horizon and a return range."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from copy import copy
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import gymnasium
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from epic_rl import limits
from epic_rl.certificates.scores import ReturnRange
from epic_rl.envs import builtin
from epic_rl.envs.attributes import public_attributes
from epic_rl.envs.builtin import complete
from epic_rl.envs.factory import SECTIONS, EnvFactory, module_of
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.makers import env_factory_of, model_files_of, robot_source_of
from epic_rl.envs.source import hash_of, source_files
from epic_rl.envs.tasks import Task, TaskStream
from epic_rl.envs.tasks.distributions import nested_values, parse_distribution
from epic_rl.envs.tasks.table import Table, read_table
from epic_rl.errors import InputError, located, require_extra, unknown
from epic_rl.seeding import Purpose, Seeds

if TYPE_CHECKING:
    pass

T = TypeVar("T")

_TRIAL_TASKS = 3


class Family:
    """Checks its settings against the environment, so building one imports the user's code."""

    def __init__(self, settings: FamilySettings) -> None:
        if (
            sum(map(bool, (settings.base, settings.env, settings.factory, settings.vector, settings.task)))
            != 1
        ):
            raise InputError(
                "A family needs exactly one of family.base, family.env, family.factory and family.vector, "
                "or else family.task with family.model."
            )
        self.name = settings.source
        self.environment = builtin.family_named(settings.base).environment if settings.base else None
        if self.environment and self.environment.name == "lander":
            require_extra("Box2D", "lander")
        if settings.reward and not (self.environment and self.environment.name == "cartpole"):
            raise InputError("family.reward applies only to the built-in CartPole families. Remove it.")
        if settings.speed_limit and not (self.environment and self.environment.is_robot):
            raise InputError("family.speed_limit applies only to the built-in robots. Remove it.")
        self.model_files = model_files_of(settings, self.environment)
        self.robot = robot_source_of(settings, self.environment, hash_of(self.model_files))
        self.env_factory = env_factory_of(settings, self.robot)
        self.settings, self.horizon = settings, _horizon(settings, self.env_factory)
        self.return_range = ReturnRange.checked(settings.return_range) if settings.return_range else None
        with _explained(f"{self.name} cannot be inspected"):
            self._arguments, self._open_ended = self._accepted_arguments()
        self._found_attributes: dict[str, Any] = {}
        self.stream = self._stream()
        attributes = frozenset(name for name in self.stream.names if self._is_attribute(name))
        varying = self.env_factory.varying | {*(self.stream.table.columns if self.stream.table else ())}
        self.env_factory = replace(self.env_factory, attributes=attributes, varying=varying)
        self._require_possible_values()
        if settings.task:
            self._require_rows_apart()
        self.code_files = self._code_files()
        self.code_hash = hash_of(self.code_files)
        self.table = self.stream.table  # all of it, where the stream keeps only the rows to train on
        self.held_out = self._hold_out(settings.holdout) if settings.holdout else None

    def _hold_out(self, share: float) -> Table:
        if self.table is None or self.stream.in_order:
            raise InputError("family.holdout needs a family.table whose rows are drawn at random.")
        kept, held_out = self.table.split(share)
        if not held_out.rows or (share < 1 and not kept.rows):
            raise InputError(f"family.holdout = {share:g} cannot split {len(self.table.rows)} rows in two.")
        self.stream = replace(self.stream, table=kept) if kept.rows else self.stream
        return held_out

    @property
    def split(self) -> str | None:
        """It names the rows that training may see."""
        return f"{self.table.hash}:{self.settings.holdout or 0:g}" if self.table else None

    def leak(self, trained_on: Sequence[str]) -> str | None:
        """Why a policy that was trained on these splits may have met the held-out rows."""
        others = [split.partition(":")[0] for split in trained_on if split != self.split]
        if not (self.table and self.held_out and others):
            return None
        # Holding out all of another table is the user's word that its machines are new.
        if self.settings.holdout != 1 or self.table.hash in others:
            return (
                "The policy was trained on another split of this table, or on another table, so it may have "
                "met the held-out machines. Train with this table and this family.holdout."
            )
        return None

    def _code_files(self) -> list[Path]:
        """The environment's own file comes first. A file that a parameter names, such as a model, counts."""
        modules = self.settings.modules
        if not self.environment:
            own = self.robot.make if self.robot else self.env_factory.creator
            modules = [module_of(self.name), getattr(own, "__module__", ""), *modules]
        values = (value for name in self.stream.names for value in self.stream.examples(name))
        named = [Path(value) for value in values if isinstance(value, str) and os.path.isfile(value)]  # noqa: PTH113
        code = (file for name in modules for file in source_files(name).values())
        return list(dict.fromkeys([*code, *self.model_files, *named]))

    @property
    def is_stock(self) -> bool:
        """A built-in environment, varied only in ways that the package's own tests cover."""
        has_idle_goal = "goal" in self.stream.names and self.settings.reward != "distance"
        is_changed = self.env_factory.attributes or self.env_factory.routes or self.code_files
        return bool(self.environment and not (is_changed or self.settings.wrappers or has_idle_goal))

    @property
    def is_batched(self) -> bool:
        """Whether a batched simulator can play it. What needs a Gymnasium environment rules that out."""
        settings = self.settings
        if settings.wrappers or settings.reset_options or (settings.effects and not self.robot):
            return False
        has_own = self.robot or (self.environment and self.environment.is_traceable)
        return bool(settings.vector or (has_own and not self.env_factory.attributes))

    @property
    def trains_in_users_batches(self) -> bool:
        """Then its training episodes may not be independent."""
        return self.is_batched and not self.environment

    def _require_rows_apart(self) -> None:
        from epic_rl.envs.robots.batch import require_rows_apart

        assert self.robot is not None
        tasks = [self.stream.task(Seeds(0, Purpose.CHECK), index).parameters for index in range(_TRIAL_TASKS)]
        with _explained(f"{self.name} cannot be played"):
            require_rows_apart(self.robot, [self.env_factory.sections(task) for task in tasks])

    @property
    def code_words(self) -> str:
        if self.environment:
            additions = f", with code and models {self.code_hash}" if self.code_hash else ""
            return f"built into epic-rl {version('epic-rl')}{additions}"
        return f"code {self.code_hash}" if self.code_hash else "code that is in no file"

    def alternatives(self, name: str) -> list[Any]:
        """Values at which a parameter should change an episode. A declared argument is trusted to be read."""
        values = self.stream.examples(name)
        if len(values) > 1:
            return values
        is_number = isinstance(values[0], int | float) and not isinstance(values[0], bool)
        is_declared = name in self._arguments and name not in self.env_factory.attributes
        return [values[0] * 2 or 1] if is_number and not is_declared else []

    @property
    def words(self) -> str:
        return self._words(self.stream.words)

    @property
    def heldout_words(self) -> str:
        if not (self.table and self.held_out):
            return self.words
        rest = f", with {replace(self.stream, table=None).words}" if self.stream.distributions else ""
        return self._words(
            f"the simulation of a new machine, drawn as the {len(self.table.rows)} rows of table "
            f"{self.table.hash} were, independently from one population{rest}"
        )

    def _words(self, stream_words: str) -> str:
        reward = f" with the {self.settings.reward} reward" if self.settings.reward == "distance" else ""
        if limit := self.settings.speed_limit:
            reward = f" with a cost of 1 for each step above {limit:.10g} m/s"
        model = f" on the model {self.model_files[0].name}" if self.model_files else ""
        wrappers = "".join(f" in {name}{arguments or ''}" for name, arguments in self.settings.wrapper_calls)
        return f"{self.name}{model}{reward}{wrappers} ({stream_words})"

    def spaces_of(self, task: Task) -> tuple[spaces.Space, spaces.Space]:
        return self._inspect(task.parameters, lambda env: (env.observation_space, env.action_space))

    def _inspect(self, parameters: Mapping[str, Any], look: Callable[[gymnasium.Env], T]) -> T:
        failure = f"{self.name} cannot be built with {parameters}"
        with _explained(failure), closing(self.env_factory.build(parameters)) as env:
            return look(env)

    def any_spaces(self) -> tuple[spaces.Space, spaces.Space]:
        """Those of the first example that builds. When certifying, one that does not is only a failure."""
        first, *others = self.stream.example_tasks()
        for task in others:
            with suppress(InputError):
                return self.spaces_of(task)
        return self.spaces_of(first)

    def with_fixed(self, values: Mapping[str, Any]) -> "Family":
        """The family with some parameters held at given values."""
        if not values:
            return self
        known = [*self.stream.names, *self._arguments]
        for name in values:
            if name not in known:
                raise unknown("task parameter", name, known)
        stream, table = self.stream, self.stream.table and self.stream.table.without(values)
        constants = {name: parse_distribution(name, {"constant": value}) for name, value in values.items()}
        fixed = copy(self)
        fixed.stream = replace(stream, table=table, distributions={**stream.distributions, **constants})
        fixed.held_out = self.held_out and self.held_out.without(values)
        fixed._require_possible_values()
        return fixed

    def single_task(self, values: Mapping[str, Any]) -> FamilySettings:
        """The settings of one task: the given values, the family's constants, and the rest nominal."""
        stream = self.with_fixed(values).stream
        examples = {name: stream.examples(name) for name in stream.names}
        fixed = dict(self._arguments if self.environment else {})
        fixed |= {name: found[0] for name, found in examples.items() if len(found) == 1}
        written = {name: {"constant": v} if isinstance(v, Mapping) else v for name, v in fixed.items()}
        if self.settings.vector:  # it still gets an array for whatever varied
            written |= {name: {"choice": [fixed[name]]} for name in self.env_factory.varying & {*fixed}}
        changes = {"table": None, "table_order": "random", "ignore_columns": (), "holdout": None}
        return self.settings.model_copy(update=changes | self.env_factory.sections(written))

    def require_numeric(self, task_inputs: Sequence[str]) -> None:
        for name in task_inputs:
            if name not in self.stream.names:
                error = unknown("parameter", name, self.stream.names)
                raise InputError(f"policy.task_inputs needs a value that this family does not give. {error}")
            if not all(isinstance(value, int | float) for value in self.stream.examples(name)):
                raise InputError(f"policy.task_inputs names {name!r}, whose values are not all numbers.")

    def _accepted_arguments(self) -> tuple[dict[str, Any], bool]:
        if self.environment:
            return {name: known.nominal for name, known in self.environment.parameters.items()}, False
        return (dict(self.robot.make().parameters), False) if self.robot else self.env_factory.arguments()

    def _stream(self) -> TaskStream:
        settings = self.settings
        for name in settings.parameters:
            if name not in self._arguments and not self._open_ended:
                error = unknown("argument", name, self._arguments, "family.parameters.")
                raise InputError(f"{error} An attribute of the environment goes under family.attributes.")
        values = [each for section in SECTIONS for each in self._named_values(section)]
        distributions = {
            name: parse_distribution(f"family.{'.'.join(keys)}", each) for name, keys, each in values
        }
        routes = {name: keys for name, keys, _ in values if keys[1:] != (name,)}
        self.env_factory = replace(self.env_factory, routes=routes)
        table = self._table(TaskStream(distributions)) if settings.table else None
        in_order = settings.table_order == "sequential"
        if in_order and not table:
            raise InputError("family.table_order needs a family.table.")
        names = [*(name for name, _, _ in values), *(table.columns if table else ())]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"{twice[0]!r} is given twice among the parameters, attributes and table. Keep one."
            )
        known = self.environment.parameters if self.environment else {}
        angles = frozenset(name for name, parameter in known.items() if parameter.is_angle)
        return TaskStream(distributions, table, in_order, angles)

    def _named_values(self, section: str) -> Iterator[tuple[str, tuple[str, ...], Any]]:
        """Each parameter's name, its keys within [family], and what was written for it."""
        for key, written in getattr(self.settings, section).items():
            takes_a_number = section == "parameters" and isinstance(self._arguments.get(key), int | float)
            is_flat = (
                takes_a_number
                or section in ("attributes", "effects")
                or (section == "parameters" and self.settings.vector)
            )
            for keys, value in [((key,), written)] if is_flat else nested_values({key: written}):
                if section == "physics":  # TOML splits a key at its dots unless it is in quotes
                    if len(keys) < 2:
                        raise InputError(
                            f"family.physics.{key} needs scale, add or set, as in {{ scale = 1.1 }}."
                        )
                    keys = (".".join(keys[:-1]), keys[-1])
                name = ".".join(keys if section in ("parameters", "attributes") else (section, *keys))
                yield name, (section, *keys), value

    def _table(self, others: TaskStream) -> Table:
        path, ignored = Path(str(self.settings.table)), self.settings.ignore_columns
        if self.environment or self.robot:
            return read_table(path, self._arguments, False, ignored)
        # The attributes are known only once an environment is built, which may take the table's arguments.
        draft = replace(others, table=(table := read_table(path, self._arguments, True, ignored)))
        self.env_factory = replace(self.env_factory, varying=self.env_factory.varying | {*table.columns})
        first = draft.example_tasks()[0].parameters
        arguments = {
            k: v
            for k, v in first.items()
            if k in {*self._arguments, *self.settings.parameters, *self.env_factory.routes}
        }
        self._found_attributes = self._inspect(arguments, lambda env: public_attributes(env.unwrapped))
        return read_table(path, self._found_attributes | self._arguments, self._open_ended, ignored)

    def _is_attribute(self, name: str) -> bool:
        if name in {*self.settings.attributes, *self.settings.parameters, *self.env_factory.routes}:
            return name in self.settings.attributes
        return name not in self._arguments and name in self._found_attributes

    def _require_possible_values(self) -> None:
        if self.environment is None:
            return
        table = self.stream.table
        for name in set(self.stream.names) - self.env_factory.attributes - {*self.env_factory.routes}:
            for value in self.stream.examples(name):
                try:
                    complete(self.environment.parameters, {name: value})
                except InputError as error:
                    where = f"family.parameters.{name} reaches an impossible value"
                    if table and name in table.columns:
                        row = table.rows[table.columns[name].index(value)]
                        where = f"{self.settings.table}, row {row}, column {name!r}"
                    raise InputError(f"{where}: {error}") from None


def _horizon(settings: FamilySettings, env_factory: EnvFactory) -> int:
    registered = env_factory.maker.max_episode_steps if isinstance(env_factory.maker, EnvSpec) else None
    horizon = settings.horizon or registered
    if horizon is None or horizon > limits.HORIZON:
        raise InputError(f"Set family.horizon, the most steps in an episode (up to {limits.HORIZON:,}).")
    return horizon


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """Turn whatever the user's code raises into one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {located(error)}.") from error
