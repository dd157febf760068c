"""The [train] and [certificate] sections, and all the settings of a life together."""

from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from epic_rl import limits
from epic_rl.certificates.doubts import Assumption
from epic_rl.certificates.requirement import Requirement
from epic_rl.envs.family import Family
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.errors import InputError
from epic_rl.methods.base import NO_SNAPSHOT, AdaptSettings, MethodSpec
from epic_rl.methods.user_methods import canonical_name
from epic_rl.policies.model import PolicyModel, PolicySettings
from epic_rl.rl.constraint import Constraint
from epic_rl.schema import IdleIf, NonNegative, OpenShare, Positive, Section, Steps, Whole, idle_rules

Seed = Annotated[Whole, Field(ge=0, le=limits.SEED)]
Workers = Annotated[Whole, Field(ge=0, le=limits.WORKERS)]
EvaluationTasks = Annotated[Whole, Field(ge=1, le=limits.EVALUATION_TASKS)]
MachineEpisodes = Annotated[Whole, Field(ge=1, le=10_000)]
_BlockSide = Annotated[Whole, Field(ge=1, le=limits.EPISODES_PER_BLOCK)]


_ADAPTING = IdleIf(lambda run: run.config.is_adaptation, "the adapt section sets the budget")
_SEQUENTIAL = IdleIf(lambda run: run.config.is_sequential, "this method meets one task at a time")
_SHORT_TASKS = IdleIf(lambda run: not run.config.train.task_steps, "there is no train.task_steps")
_UNCONSTRAINED = IdleIf(lambda run: not run.config.constraint, "no limit on failures is trained to")
_NO_VALIDATION = IdleIf(lambda run: not _validates(run), "no checkpoint is judged")


def _validates(run: "_Run") -> bool:
    return run.family is not None and run.config.validates_on(run.family)


class TrainSettings(Section):
    # None in a run that `epic adapt` wrote.
    method: Annotated[str, AfterValidator(canonical_name)] | None = "epic"
    method_path: str | None = None  # the folder of a method that is given as module:name
    tasks: Annotated[Whole, Field(ge=1, le=limits.TASKS), _ADAPTING] = 1000
    memory: Annotated[_BlockSide, _ADAPTING, _SEQUENTIAL] = 5
    draws: Annotated[_BlockSide, _ADAPTING] = 4
    steps: Steps | None = None
    task_steps: Annotated[Steps | None, _ADAPTING] = None
    task_updates: Annotated[Steps | None, _SHORT_TASKS] = None
    lag: Annotated[Whole, Field(ge=0, le=1)] = 0
    seed: Seed = 0
    init: str | None = None
    workers: Workers | None = None
    checkpoint_seconds: NonNegative = 2.0
    tensorboard: bool = False
    failure_aim: Annotated[Positive, Field(le=1), _UNCONSTRAINED] = 0.25  # of requirement.failure_at_most
    # The most steps that judge checkpoints, for each step of training.
    validation: Annotated[NonNegative, Field(le=1000)] = 0.0
    patience: Annotated[Annotated[Whole, Field(ge=1)] | None, _NO_VALIDATION] = None


_TASKS_TO_DECIDE = 5000
_NO_WINDOW = IdleIf(lambda run: run.config.is_adaptation, "one task leaves no window")
_NO_MACHINES = IdleIf(lambda run: not run.config.family.holdout, "there is no family.holdout")


class CertificateSettings(Section):
    delta: OpenShare = 0.05
    tasks: EvaluationTasks = 200
    snapshots: Annotated[
        tuple[Annotated[NonNegative, Field(lt=1)], ...], Field(max_length=16), _NO_WINDOW
    ] = ()
    rollouts: Annotated[Whole, Field(ge=1, le=1000), NO_SNAPSHOT] = 4
    episodes: Annotated[MachineEpisodes, _NO_MACHINES] = 30
    assume: tuple[Assumption, ...] = ()
    deterministic: bool = False
    until_decided: Annotated[bool, _NO_VALIDATION] = False

    @property
    def tasks_to_decide(self) -> int:
        """The most, for a test that stops at its verdict."""
        return max(self.tasks, _TASKS_TO_DECIDE)


_NO_PROBES = IdleIf(
    lambda run: not (run.config.measures.probes or run.config.family.phases), "measures.probes is 0"
)


class MeasureSettings(Section):
    probes: Annotated[Whole, Field(ge=0, le=100)] = 4
    episodes: Annotated[Whole, Field(ge=1, le=1000), _NO_PROBES] = 4


class LogSettings(Section):
    """The columns of a step log. None stands for the usual names, and "" for no such column."""

    observations: tuple[str, ...] | None = None
    actions: tuple[str, ...] | None = None
    machine: str | None = None
    episode: str | None = None
    time: str | None = None
    per_episode: tuple[str, ...] = ()

    def observation_names(self, count: int) -> list[str]:
        return _column_names("observation", self.observations, count)

    def action_names(self, count: int) -> list[str]:
        return _column_names("action", self.actions, count)


def _column_names(kind: str, stated: tuple[str, ...] | None, count: int) -> list[str]:
    if stated is None:
        return [f"{kind}_{index}" for index in range(count)]
    if len(stated) != count:
        raise InputError(f"logs.{kind}s names {len(stated)} columns, but an {kind} has {count} entries.")
    return list(stated)


@dataclass(frozen=True)
class Config:
    family: FamilySettings
    train: TrainSettings
    policy: PolicySettings
    learner: Section
    certificate: CertificateSettings
    measures: MeasureSettings
    adapt: AdaptSettings | None  # only for an adaptation, or a method that adapts
    requirement: Requirement
    method: MethodSpec | None = field(compare=False, repr=False)  # the one that train.method names
    logs: LogSettings = field(default_factory=LogSettings)
    asked: frozenset[str] = field(default=frozenset(), compare=False)  # the settings that the user wrote

    @property
    def is_adaptation(self) -> bool:
        """Then it learns one task by the [adapt] section, and has no method."""
        return self.train.method is None

    @property
    def method_name(self) -> str:
        """As results and reports show it."""
        return self.train.method or "adapt"

    @property
    def has_posterior(self) -> bool:
        return self.method is not None and self.method.has_posterior

    @property
    def is_sequential(self) -> bool:
        return self.method is not None and self.method.sequential

    @property
    def specialising_steps(self) -> int | None:
        return self.train.task_steps if self.method and self.method.specialises else None

    @property
    def per_task_adaptation(self) -> AdaptSettings | None:
        """How each task is learned apart from the world policy, for a method that does so."""
        return None if self.is_adaptation else self.adapt

    def validates_on(self, family: Family) -> bool:
        """On a stream that changes, the best policy so far need not be the best for what comes."""
        has_one_policy = not (self.is_adaptation or self.is_sequential or self.per_task_adaptation)
        return bool(self.train.validation) and has_one_policy and not family.stream.not_iid

    @property
    def constraint(self) -> Constraint | None:
        limit = self.requirement.failure_at_most
        if not (limit and self.method and self.method.constrains):
            return None
        return Constraint(self.requirement, limit * self.train.failure_aim)

    @property
    def sections(self) -> dict[str, Section]:
        return {name: section for name, section in vars(self).items() if isinstance(section, Section)}

    def written(self) -> dict[str, dict[str, Any]]:
        """As TOML holds it. TOML has no null, so a setting that is None is left out."""
        written = {name: section.model_dump(exclude_none=True) for name, section in self.sections.items()}
        if not self.requirement.is_stated:
            del written["requirement"]
        if self.logs == LogSettings():
            del written["logs"]
        return written

    def warnings(self, model: PolicyModel, family: Family | None) -> list[str]:
        """Of what the user wrote that can have no effect. `family` is None for `Lifelong`."""
        run = _Run(self, model, family)
        warnings = []
        for name, section in self.sections.items():
            for key, _ in section:
                rules = idle_rules(section, key) if f"{name}.{key}" in self.asked else ()
                if rule := next((rule for rule in rules if rule.condition(run)), None):
                    warnings.append(f"{name}.{key} has no effect here, since {rule.reason}.")
        if self.requirement.failure_at_most and not self.constraint:
            warnings.append(
                f"{self.method_name} does not train to meet the requirement, and is only judged by it."
            )
        return warnings


class _Run(NamedTuple):
    """What the condition of an `IdleIf` is given."""

    config: Config
    model: PolicyModel
    family: Family | None
