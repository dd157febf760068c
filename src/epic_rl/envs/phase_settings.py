"""[[family.phases]]: each phase's own [family], and the order and lengths in which a life visits them."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from epic_rl import limits
from epic_rl.envs.family_settings import SECTIONS, SOURCES, FamilySettings
from epic_rl.envs.tasks import Visit
from epic_rl.errors import InputError
from epic_rl.schema import Section, Steps, Whole, parse

# These describe one environment, and mean nothing to another.
_OF_ONE_SOURCE = (
    *SOURCES,
    *("parameters", "attributes", "physics", "reset_options", "correlation", "table", "ignore_columns"),
    *("model", "scene", "default_ctrlrange", "reward", "speed_limit", "changes"),
)


class _Entry(Section):
    name: Annotated[str, Field(min_length=1, max_length=100, coerce_numbers_to_str=True)] = ""
    tasks: Annotated[Whole, Field(ge=1, le=limits.TASKS)] | None = None
    steps: Steps | None = None


def _entries(settings: FamilySettings) -> list[tuple[_Entry, dict[str, Any]]]:
    """Each with the keys of [family] that it states."""
    entries = []
    for number, written in enumerate(settings.phases):
        key = f"family.phases[{number}]"
        entry = parse(
            _Entry, {name: written[name] for name in _Entry.model_fields if name in written}, f"{key}."
        )
        if not entry.name or (entry.tasks is None) == (entry.steps is None):
            raise InputError(f"{key} needs a name, and either tasks or steps.")
        entries.append(
            (entry, {name: value for name, value in written.items() if name not in _Entry.model_fields})
        )
    return entries


def visits_of(settings: FamilySettings) -> list[Visit]:
    entries = [entry for entry, _ in _entries(settings)]
    names = list(dict.fromkeys(entry.name for entry in entries))
    return [Visit(names.index(entry.name), entry.tasks, entry.steps) for entry in entries]


def settings_by_phase(settings: FamilySettings) -> dict[str, FamilySettings]:
    stated: dict[str, dict[str, Any]] = {}
    for entry, own in _entries(settings):
        if own and stated.setdefault(entry.name, own) != own:
            raise InputError(
                f"The phase {entry.name!r} comes again with other settings. A name that comes again is the "
                "same phase, so give only its length, or another name."
            )
        stated.setdefault(entry.name, own)
    shared = settings.model_dump(exclude_defaults=True, exclude={"phases"})
    return {name: _of_one_phase(name, shared, own) for name, own in stated.items()}


def _of_one_phase(name: str, shared: Mapping[str, Any], own: Mapping[str, Any]) -> FamilySettings:
    prefix = f"family.phases[{name!r}]."
    parse(FamilySettings, own, prefix)
    has_other_source = any(key in own and own[key] != shared.get(key) for key in SOURCES)
    if has_other_source and shared.keys() & set(SOURCES):
        shared = {key: value for key, value in shared.items() if key not in _OF_ONE_SOURCE}
    sections = {key: {**shared.get(key, {}), **own.get(key, {})} for key in SECTIONS}
    settings = parse(FamilySettings, {**shared, **own, **sections}, prefix)
    if settings.phases or settings.holdout:
        raise InputError(
            f"The phase {name!r} cannot have {'phases' if settings.phases else 'a holdout'}. Remove that."
        )
    return settings
