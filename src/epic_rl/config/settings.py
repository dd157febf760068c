"""The [train] and [certificate] sections, and all the settings of a life together."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from epic_rl import limits
from epic_rl.certificates.doubts import Assumption
from epic_rl.certificates.requirement import Requirement
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.methods.base import AdaptSettings, MethodSpec, method_named
from epic_rl.policies.model import PolicySettings
from epic_rl.rl.constraint import Constraint
from epic_rl.schema import NonNegative, OpenShare, Positive, Section, Steps, Whole

Seed = Annotated[Whole, Field(ge=0, le=limits.SEED)]
Workers = Annotated[Whole, Field(ge=0, le=limits.WORKERS)]
EvaluationTasks = Annotated[Whole, Field(ge=1, le=limits.EVALUATION_TASKS)]
MachineEpisodes = Annotated[Whole, Field(ge=1, le=10_000)]
_BlockSide = Annotated[Whole, Field(ge=1, le=limits.EPISODES_PER_BLOCK)]


class TrainSettings(Section):
    method: Annotated[str, AfterValidator(str.lower)] | None = "epic"  # None in a run that `epic adapt` wrote
    tasks: Annotated[Whole, Field(ge=1, le=limits.TASKS)] = 1000
    memory: _BlockSide = 5
    draws: _BlockSide = 4
    steps: Steps | None = None
    task_steps: Steps | None = None
    task_updates: Steps | None = None
    lag: Annotated[Whole, Field(ge=0, le=1)] = 0
    seed: Seed = 0
    init: str | None = None
    workers: Workers | None = None
    checkpoint_seconds: NonNegative = 2.0
    tensorboard: bool = False
    failure_aim: Annotated[Positive, Field(le=1)] = 0.25  # as a share of requirement.failure_at_most


class CertificateSettings(Section):
    delta: OpenShare = 0.05
    tasks: EvaluationTasks = 200
    snapshots: Annotated[tuple[Annotated[NonNegative, Field(lt=1)], ...], Field(max_length=16)] = ()
    rollouts: Annotated[Whole, Field(ge=1, le=1000)] = 4
    episodes: MachineEpisodes = 30
    assume: tuple[Assumption, ...] = ()


class MeasureSettings(Section):
    probes: Annotated[Whole, Field(ge=0, le=100)] = 4
    episodes: Annotated[Whole, Field(ge=1, le=1000)] = 4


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
    asked: frozenset[str] = field(default=frozenset(), compare=False)  # the settings that the user wrote

    @property
    def is_adaptation(self) -> bool:
        """Then it learns one task by the [adapt] section, and has no method."""
        return self.train.method is None

    @property
    def method(self) -> MethodSpec | None:
        return None if self.train.method is None else method_named(self.train.method)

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
        return {
            name: each
            for name, each in written.items()
            if name != "requirement" or self.requirement.is_stated
        }
