"""The [family] section."""

from typing import Annotated, Any, Literal

from pydantic import Field

from epic_rl import limits
from epic_rl.schema import Positive, Real, Section, Whole
from epic_rl.user_code.names import module_of

SECTIONS = (
    "parameters",
    "attributes",
    "physics",
    "effects",
    "reset_options",
)  # those that hold a task's values


class FamilySettings(Section):
    base: str | None = None
    env: str | None = None
    factory: str | None = None
    vector: str | None = None
    task: str | None = None
    model: str | None = None
    default_ctrlrange: Literal["implied"] | tuple[Real, Real] = "implied"
    wrappers: tuple[str | dict[str, Any], ...] = ()
    search_path: str | None = None
    horizon: Annotated[Whole, Field(ge=1, le=limits.HORIZON)] | None = None
    return_range: tuple[Real, Real] | None = None
    reward: Literal["alive", "distance"] | None = None
    speed_limit: Positive | None = None
    table: str | None = None
    holdout: Annotated[Positive, Field(le=1)] | None = None
    group: str | None = None
    table_order: Literal["random", "sequential"] = "random"
    ignore_columns: tuple[str, ...] = ()
    cost_key: str = "cost"
    step_timeout: Annotated[Positive, Field(le=1e6)] = 60.0
    parameters: dict[str, Any] = Field(default_factory=dict)
    attributes: dict[str, Any] = Field(default_factory=dict)
    physics: dict[str, Any] = Field(default_factory=dict)
    effects: dict[str, Any] = Field(default_factory=dict)
    reset_options: dict[str, Any] = Field(default_factory=dict)

    @property
    def source(self) -> str:
        return self.base or self.env or self.factory or self.vector or self.task or ""

    @property
    def wrapper_calls(self) -> list[tuple[str, dict[str, Any]]]:
        """Each wrapper's name and arguments, innermost first."""
        tables = [{"use": each} if isinstance(each, str) else dict(each) for each in self.wrappers]
        return [(str(table.pop("use", "")), table) for table in tables]

    @property
    def modules(self) -> list[str]:
        """Those that it names."""
        names = [self.source, *(name for name, _ in self.wrapper_calls)]
        return [module for module in map(module_of, names) if module]
