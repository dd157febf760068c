"""A family: a source of environments, the distributions of its tasks, a horizon and a return range."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gymnasium import spaces

from epic_rl.certificates.doubts import Doubt
from epic_rl.certificates.scores import ReturnRange
from epic_rl.envs.builtin import Environment, complete
from epic_rl.envs.factory import EnvFactory
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.sources import EnvSource, Signature
from epic_rl.envs.sources.builtin import BuiltInSource
from epic_rl.envs.sources.robot import OwnRobotSource
from epic_rl.envs.tasks import Task, TaskDistribution
from epic_rl.envs.tasks.holdout import Split
from epic_rl.envs.tasks.independent import IndependentParameters
from epic_rl.envs.tasks.phases import PHASE
from epic_rl.envs.tasks.rows import HeldOutMachines, TableRows
from epic_rl.envs.tasks.table import Table
from epic_rl.envs.user_files import UserFiles, patches_of
from epic_rl.errors import InputError, unknown

if TYPE_CHECKING:
    from epic_rl.envs.robots.rules import RobotSource


@dataclass(frozen=True)
class Family:
    """`load_family` makes one from settings."""

    settings: FamilySettings
    env_factory: EnvFactory
    signature: Signature  # of the source
    stream: TaskDistribution  # to train on, and to certify on unless machines are held out
    held_out: HeldOutMachines | None
    table_split: Split | None
    horizon: int
    return_range: ReturnRange | None
    files: UserFiles
    phases: Mapping[str, "Family"] = field(default_factory=dict)  # by name. `load_whole` gives them

    @property
    def name(self) -> str:
        return self.settings.source

    @property
    def source(self) -> EnvSource:
        return self.env_factory.source

    @property
    def environment(self) -> Environment | None:
        """If it is built in."""
        return self.source.environment if isinstance(self.source, BuiltInSource) else None

    @property
    def robot(self) -> "RobotSource | None":
        return self.source.robot if isinstance(self.source, BuiltInSource | OwnRobotSource) else None

    @property
    def model_files(self) -> list[Path]:
        return [] if self.phases else self.source.files()

    @property
    def code_hash(self) -> str | None:
        return self.files.hash

    @property
    def table(self) -> Table | None:
        """All of it, where the stream has only the rows to train on."""
        return self.table_split.table if self.table_split else None

    @property
    def split(self) -> str | None:
        """What a policy that is trained on this family remembers of its table."""
        return self.table_split.trained_on.encode() if self.table_split else None

    def leaks(self, trained_on: Sequence[str]) -> list[Doubt]:
        """Why a policy that was trained on these splits may have met the held-out machines."""
        return self.table_split.leaks(trained_on) if self.table_split else []

    def task_doubts(self, trained_on: Sequence[str] = ()) -> list[Doubt]:
        """Why the held-out tasks may not be independent of each other, or of a policy's training."""
        doubts = [Doubt(self.stream.not_iid)] if self.stream.not_iid else []
        if self.table_split:
            doubts += self.table_split.dependence()
        return doubts + self.leaks(trained_on)

    def code_doubts(self) -> list[Doubt]:
        """Why the episodes that were played may not be those of the code that the hashes name."""
        doubts = []
        if edited := self.files.edited():
            cause = f"The environment's file {edited[0]} was changed while its episodes were being played."
            doubts.append(Doubt(cause, "Leave it as it is, and certify again.", "changed-code"))
        for method, module in patches_of(self.source.code()).items():
            if module == "__main__":
                cause = (
                    f"This program replaces {method}, and a worker would play the environment without that."
                )
                doubts.append(Doubt(cause, "Make the change in a module of its own, or in a subclass."))
        return doubts

    @property
    def is_stock(self) -> bool:
        """A built-in environment, varied only in ways that the package's own tests cover."""
        factory = self.env_factory
        is_altered = factory.attributes or factory.routes or factory.wrappers or factory.changes
        if self.phases or not self.environment or is_altered:
            return False
        is_idle = self.environment.idle_parameters(self.settings.reward).intersection(self.stream.names)
        return not (is_idle or self.model_files)

    @property
    def is_batched(self) -> bool:
        """Whether a batched simulator can play it. What needs a Gymnasium environment rules that out."""
        settings = self.settings
        if self.env_factory.shared_spaces or self.env_factory.changes:
            return False
        if settings.wrappers or settings.reset_options or (settings.effects and not self.robot):
            return False
        if settings.vector:
            return True
        has_simulator = self.robot or (self.environment and self.environment.is_traceable)
        return bool(has_simulator) and not self.env_factory.attributes

    @property
    def trains_in_users_batches(self) -> bool:
        """Then its training episodes may not be independent."""
        return any(each.is_batched and not each.environment for each in self.parts)

    @property
    def changing(self) -> list[str]:
        """The parameters that change within an episode."""
        streams = (part.stream for part in self.parts)
        return [name for each in streams if isinstance(each, IndependentParameters) for name in each.changing]

    @property
    def parts(self) -> list["Family"]:
        """Those that are played: its phases, or else itself."""
        return list(self.phases.values()) or [self]

    @property
    def description(self) -> str:
        return f"{self._environment_description} ({self.stream.description})"

    @property
    def heldout_description(self) -> str:
        return f"{self._environment_description} ({(self.held_out or self.stream).description})"

    @property
    def code_description(self) -> str:
        code = self.code_hash
        if all(part.environment for part in self.parts):
            additions = f", with code and models {code}" if code else ""
            return f"built into epic-rl {version('epic-rl')}{additions}"
        return f"code {code}" if code else "code that is in no file"

    @property
    def _environment_description(self) -> str:
        settings = self.settings
        parts = [self.name]
        if self.model_files:
            parts.append(f"on the model {self.model_files[0].name}")
        if settings.scene and settings.scene.floor:
            parts.append("with a floor")
        if servos := settings.scene and settings.scene.servos:
            parts.append(f"with servos of kp {servos.kp:.10g} and kd {servos.kd:.10g}")
        if settings.reward == "distance":
            parts.append("with the distance reward")
        if settings.speed_limit:
            parts.append(f"with a cost of 1 for each step above {settings.speed_limit:.10g} m/s")
        parts += [f"in {name}{arguments or ''}" for name, arguments in settings.wrapper_calls]
        return " ".join(parts)

    def spaces_of(self, task: Task) -> tuple[spaces.Space, spaces.Space]:
        played = self.parts[task.parameters[PHASE]] if self.phases else self
        return played.env_factory.inspect(
            played.name, task.parameters, lambda env: (env.observation_space, env.action_space)
        )

    def any_spaces(self) -> tuple[spaces.Space, spaces.Space]:
        """Those of the first example that builds. When certifying, one that does not is only a failure."""
        first, *others = self.stream.example_tasks()
        for task in others:
            with suppress(InputError):
                return self.spaces_of(task)
        return self.spaces_of(first)

    def alternatives(self, name: str) -> list[Any]:
        """Values at which a parameter should change an episode. A declared argument is trusted to be read."""
        values = self.stream.examples(name)
        if self.env_factory.routes.get(name) == ("labels", PHASE):
            return []
        if len(values) > 1:
            return values
        is_number = isinstance(values[0], int | float) and not isinstance(values[0], bool)
        is_declared = name in self.signature.defaults and name not in self.env_factory.attributes
        return [values[0] * 2 or 1] if is_number and not is_declared else []

    def with_fixed(self, values: Mapping[str, Any]) -> "Family":
        """The family with some parameters held at given values."""
        if not values:
            return self
        if self.phases:
            raise InputError("--task holds a parameter of one phase. Name that with --phase.")
        known = [*self.stream.names, *self.signature.defaults]
        for name in values:
            if name not in known:
                raise unknown("task parameter", name, known)
        stream = self.stream.with_fixed(values)
        self.require_possible_values(stream)
        fixed = replace(self, stream=stream, held_out=self.held_out and self.held_out.with_fixed(values))
        if isinstance(stream, IndependentParameters) and self.env_factory.changes:
            return replace(fixed, env_factory=replace(self.env_factory, changes=stream.schedule))
        return fixed

    def single_task(self, values: Mapping[str, Any]) -> FamilySettings:
        """The settings of one task: the given values, the family's constants, and the rest nominal."""
        stream = self.with_fixed(values).stream
        fixed = dict(self.signature.defaults) if self.environment else {}
        for name in stream.names:
            examples = stream.examples(name)
            if len(examples) == 1:
                fixed[name] = examples[0]
        written = {name: self.as_written(name, value) for name, value in fixed.items()}
        return self.with_written(written).model_copy(update={"changes": None})

    def with_written(self, parameters: Mapping[str, Any]) -> FamilySettings:
        """The settings of the same environment with only these parameters, as a file would write them."""
        no_table = {
            "table": None,
            "table_order": "random",
            "ignore_columns": (),
            "holdout": None,
            "group": None,
        }
        sections = self.env_factory.sections(parameters)
        return self.settings.model_copy(update=no_table | {"correlation": None} | sections)

    def as_written(self, name: str, constant: Any) -> Any:
        if name in self.env_factory.arrays:  # a vector environment must still get an array
            return {"choice": [constant]}
        return {"constant": constant} if isinstance(constant, Mapping) else constant

    def require_numeric(self, task_inputs: Sequence[str]) -> None:
        for name in task_inputs:
            if not all(name in part.stream.names for part in self.parts):
                error = unknown("parameter", name, self.stream.names)
                raise InputError(f"policy.task_inputs needs a value that this family does not give. {error}")
            if name in self.changing:
                raise InputError(
                    f"policy.task_inputs names {name!r}, which changes without notice. Remove it."
                )
            if not all(isinstance(value, int | float) for value in self.stream.examples(name)):
                raise InputError(f"policy.task_inputs names {name!r}, whose values are not all numbers.")

    def require_possible_values(self, tasks: TaskDistribution) -> None:
        """Only a built-in environment says which values are possible."""
        if self.environment is None:
            return
        for name in sorted(set(tasks.names).difference(self.env_factory.attributes, self.env_factory.routes)):
            for value in tasks.examples(name):
                try:
                    complete(self.environment.parameters, {name: value})
                except InputError as error:
                    raise InputError(f"{self._place_of(tasks, name, value)}: {error}") from None

    def _place_of(self, tasks: TaskDistribution, name: str, value: Any) -> str:
        if isinstance(tasks, TableRows) and name in tasks.table.columns:
            row = tasks.table.rows[tasks.table.columns[name].index(value)]
            return f"{self.settings.table}, row {row}, column {name!r}"
        return f"family.parameters.{name} reaches an impossible value"
