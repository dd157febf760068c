"""The [family] section."""

from typing import Annotated, Any, Literal

from pydantic import Field

from epic_rl import limits
from epic_rl.schema import IdleIf, NonNegative, Positive, Real, Section, Whole
from epic_rl.user_code.names import module_of

SOURCES = ("base", "env", "factory", "vector", "task")
SECTIONS = (
    "parameters",
    "attributes",
    "physics",
    "effects",
    "reset_options",
)  # those that hold a task's values


def _names_no_file(run: Any) -> bool:
    family = run.family
    return family is not None and not (family.settings.modules or family.table or family.files.paths())


def _reports_no_cost(run: Any) -> bool:
    built_in = run.family and run.family.environment
    return bool(built_in) and not (built_in.is_robot or run.config.family.wrappers)


def _has_no_worker(run: Any) -> bool:
    is_built_in_batch = run.family and run.family.environment and run.family.is_batched
    return bool(is_built_in_batch) or run.config.train.workers == 0


_NO_FILES = IdleIf(_names_no_file, "the family names no module or file")
_NO_TABLE = IdleIf(lambda run: not run.config.family.table, "there is no family.table")
_NO_COST = IdleIf(_reports_no_cost, "this environment reports no cost")
_NO_WORKER = IdleIf(_has_no_worker, "no worker plays the episodes")


class ServoSettings(Section):
    kp: Positive
    kd: NonNegative = 0.0


class SceneSettings(Section):
    floor: bool = False
    servos: ServoSettings | None = None


class ChangeSettings(Section):
    every: Annotated[Positive, Field(ge=1, le=limits.STEPS)]
    parameters: Annotated[tuple[str, ...], Field(min_length=1)] | None = None


class FamilySettings(Section):
    base: str | None = None
    env: str | None = None
    factory: str | None = None
    vector: str | None = None
    task: str | None = None
    model: str | None = None
    scene: SceneSettings | None = None
    default_ctrlrange: Literal["implied"] | tuple[Real, Real] = "implied"
    wrappers: tuple[str | dict[str, Any], ...] = ()
    search_path: Annotated[str | None, _NO_FILES] = None
    horizon: Annotated[Whole, Field(ge=1, le=limits.HORIZON)] | None = None
    return_range: tuple[Real, Real] | None = None
    reward: Literal["alive", "distance"] | None = None
    speed_limit: Positive | None = None
    table: str | None = None
    holdout: Annotated[Positive, Field(le=1)] | None = None
    group: str | None = None
    table_order: Literal["random", "sequential"] = "random"
    ignore_columns: Annotated[tuple[str, ...], _NO_TABLE] = ()
    cost_key: Annotated[str, _NO_COST] = "cost"
    step_timeout: Annotated[Positive, Field(le=1e6), _NO_WORKER] = 60.0
    parameters: dict[str, Any] = Field(default_factory=dict)
    attributes: dict[str, Any] = Field(default_factory=dict)
    physics: dict[str, Any] = Field(default_factory=dict)
    effects: dict[str, Any] = Field(default_factory=dict)
    reset_options: dict[str, Any] = Field(default_factory=dict)
    correlation: dict[str, Any] | None = None
    changes: ChangeSettings | None = None
    phases: Annotated[
        tuple[dict[str, Any], ...], Field(max_length=limits.PHASES, exclude_if=lambda phases: not phases)
    ] = ()

    @property
    def source(self) -> str:
        own = self.base or self.env or self.factory or self.vector or self.task
        of_phases = (str(phase[key]) for phase in self.phases for key in SOURCES if key in phase)
        return own or " + ".join(dict.fromkeys(of_phases))

    @property
    def wrapper_calls(self) -> list[tuple[str, dict[str, Any]]]:
        """Each wrapper's name and arguments, innermost first."""
        tables = [{"use": each} if isinstance(each, str) else dict(each) for each in self.wrappers]
        return [(str(table.pop("use", "")), table) for table in tables]

    @property
    def modules(self) -> list[str]:
        """Those that it names."""
        sources = [getattr(self, key) for key in SOURCES] + [
            phase.get(key) for phase in self.phases for key in SOURCES
        ]
        names = [*map(str, filter(None, sources)), *(name for name, _ in self.wrapper_calls)]
        return [module for module in map(module_of, names) if module]
