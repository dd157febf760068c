"""A family's parameters as its settings write them: their names, their places and the files they name."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from epic_rl.envs.family_settings import SECTIONS, FamilySettings
from epic_rl.envs.sources import Signature
from epic_rl.envs.tasks.distributions import nested_values
from epic_rl.errors import InputError, unknown


class WrittenParameter(NamedTuple):
    name: str
    keys: tuple[str, ...]  # within [family], from its section on
    value: Any  # a constant or a distribution

    @property
    def setting(self) -> str:
        return ".".join(("family", *self.keys))


def written_parameters(settings: FamilySettings, signature: Signature) -> list[WrittenParameter]:
    for name in settings.parameters:
        if name not in signature.defaults and not signature.takes_others:
            error = unknown("argument", name, signature.defaults, "family.parameters.")
            raise InputError(f"{error} An attribute of the environment goes under family.attributes.")
    found = []
    for section in SECTIONS:
        for key, written in getattr(settings, section).items():
            if _may_nest(section, signature.defaults.get(key), settings):
                found += [_parameter(section, keys, value) for keys, value in nested_values({key: written})]
            else:
                found.append(_parameter(section, (key,), written))
    return found


def _may_nest(section: str, default: Any, settings: FamilySettings) -> bool:
    """Where it may not, a table must be a distribution."""
    if section == "parameters":
        return not (settings.vector or isinstance(default, int | float))
    return section in ("physics", "effects", "reset_options")


def _parameter(section: str, keys: tuple[str, ...], value: Any) -> WrittenParameter:
    if section == "physics":
        if len(keys) < 2:
            raise InputError(f"family.physics.{keys[0]} needs scale, add or set, as in {{ scale = 1.1 }}.")
        keys = (".".join(keys[:-1]), keys[-1])  # TOML splits a key at its dots unless it is in quotes
    name = ".".join(keys if section in ("parameters", "attributes") else (section, *keys))
    return WrittenParameter(name, (section, *keys), value)


def named_paths(values: Iterable[Any], folder: str | Path) -> dict[str, Path]:
    """Each text among the values, at any depth, that names a file or a folder from `folder`."""
    paths = {text: Path(os.path.normpath(Path(folder, text))) for text in _texts(values) if _is_path(text)}
    # Unlike Path.exists, this never raises for a text that cannot be a path.
    return {text: path for text, path in paths.items() if os.path.exists(path)}  # noqa: PTH110


def with_paths(value: Any, paths: Mapping[str, str]) -> Any:
    """The value with each of these texts replaced by its path, at any depth."""
    if not paths:
        return value
    if isinstance(value, Mapping):
        return {key: with_paths(each, paths) for key, each in value.items()}
    if isinstance(value, list):
        return [with_paths(each, paths) for each in value]
    return paths.get(value, value) if isinstance(value, str) else value


def _is_path(text: str) -> bool:
    """A plain word, such as "ice", is a value even if a file has that name."""
    return bool(text.strip("./")) and ("." in text or "/" in text)


def _texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, Mapping):
            yield from _texts(value.values())
        elif isinstance(value, list | tuple):
            yield from _texts(value)
