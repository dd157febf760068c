"""The base of every section of settings, and its errors in plain words."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from epic_rl import limits
from epic_rl.errors import InputError, unknown


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


Whole = Annotated[int, BeforeValidator(_refuse_boolean)]
Real = Annotated[float, BeforeValidator(_refuse_boolean)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
OpenShare = Annotated[Real, Field(gt=0, lt=1)]
Steps = Annotated[Whole, Field(ge=1, le=limits.STEPS)]
Widths = Annotated[tuple[Annotated[Whole, Field(ge=1, le=8192)], ...], Field(max_length=16)]
Layer = dict[str, dict[str, Any]]  # some settings, by section


@dataclass(frozen=True)
class IdleIf:
    """Annotates a setting with when it has no effect, so that a user who writes it then is warned.

    The condition is given a run with the attributes `config`, `model` and `family`, which is None for
    `Lifelong`. A section that redeclares a setting keeps its base's rules.
    """

    condition: Callable[[Any], object]
    reason: str


class Section(BaseModel):
    """A stored config.toml takes these field defaults for any setting newer than itself.

    So a new field's default must be the behaviour from before the field existed.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


SectionT = TypeVar("SectionT", bound=Section)


def idle_rules(section: Section, key: str) -> Iterator[IdleIf]:
    for base in type(section).__mro__:
        if issubclass(base, Section) and key in base.model_fields:
            yield from (each for each in base.model_fields[key].metadata if isinstance(each, IdleIf))


def parse(section: type[SectionT], values: Mapping[str, Any], prefix: str = "") -> SectionT:
    for key in values:
        if key not in section.model_fields:
            raise unknown("setting", key, section.model_fields, prefix)
    try:
        return section.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if not first["loc"]:
            raise InputError(cause) from None
        key = str(first["loc"][0])
        given = repr(values.get(key))[:80]
        raise InputError(f"{prefix}{key} cannot be {given}: {cause}.") from None
