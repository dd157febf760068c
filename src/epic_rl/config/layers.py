"""Settings as users write them: TOML files, dotted names and name=value pairs."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from epic_rl import limits
from epic_rl.envs.family_settings import SECTIONS
from epic_rl.envs.model_files import is_fmu
from epic_rl.envs.parameters import named_paths, with_paths
from epic_rl.errors import InputError, unknown
from epic_rl.files.archive import require_known_format
from epic_rl.files.migrations.settings import upgrade_settings
from epic_rl.methods.user_methods import method_settings
from epic_rl.schema import Layer
from epic_rl.user_code.imports import root_of
from epic_rl.user_code.names import name_of

_SECTIONS = (
    "family",
    "requirement",
    "train",
    "policy",
    "learner",
    "adapt",
    "certificate",
    "measures",
    "logs",
)
_CODE = ("factory", "vector", "task")
_PATHS = (
    ("family", "table"),
    ("family", "model"),
    ("family", "search_path"),
    ("train", "init"),
    ("train", "method_path"),
)


def read_toml(path: Path) -> dict[str, Any]:
    limits.require_file(path, limits.SETTINGS_BYTES)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Text that was pasted from a web page has these, and they look like ordinary spaces.
        hint = " It holds no-break spaces: replace them with ordinary ones." if "\u00a0" in text else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None


def read_layer(path: Path) -> tuple[Layer, bool]:
    """A file's settings, and whether a run wrote it, in which case it is complete."""
    written = read_toml(path)
    complete = "format" in written
    if complete:
        require_known_format(written.pop("format"), path)
        written = upgrade_settings(written)
    layer = written_layer(written, path.parent)
    if complete and "adapt" in layer:
        layer.setdefault("train", {}).setdefault("method", None)  # an adaptation has none
    return layer, complete


def written_layer(written: Mapping[str, Any], folder: Path) -> Layer:
    """Paths are taken from `folder`, where the file lies."""
    layer = _anchored(_checked(written), folder)
    family = layer.setdefault("family", {})
    if any(map(_names_code, [family, *_phases(family)])):
        family.setdefault("search_path", str(folder.resolve()))
    _anchor_named_files(family, folder.resolve())
    return layer


def _names_code(family: Mapping[str, Any]) -> bool:
    return bool(family.keys() & {*_CODE} or family.get("wrappers") or ":" in str(family.get("env", "")))


def _phases(family: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Those that are tables. Parsing refuses the rest."""
    phases = family.get("phases")
    return [phase for phase in phases if isinstance(phase, dict)] if isinstance(phases, list | tuple) else []


def _anchor_named_files(family: dict[str, Any], folder: Path) -> None:
    """A file that a parameter names is looked for in search_path, so that it moves with the code."""
    paths = named_paths(
        [part.get(section) for part in (family, *_phases(family)) for section in SECTIONS], folder
    )
    if not (paths or (family.get("table") and family.get("env"))):
        return
    if family.setdefault("search_path", str(folder)) != str(folder):
        full_paths = {text: str(path) for text, path in paths.items()}
        for part in (family, *_phases(family)):
            part.update({key: with_paths(part[key], full_paths) for key in SECTIONS if key in part})


def dotted_layer(settings: Mapping[str, Any], folder: Path = Path()) -> Layer:
    """From {"train.tasks": 500} to {"train": {"tasks": 500}}."""
    layers = []
    for key, value in settings.items():
        section, *rest = key.split(".", 2)
        if not rest and section not in _SECTIONS:
            raise InputError(
                f"The setting {key!r} needs its section, as in train.tasks: {', '.join(_SECTIONS)}."
            )
        for name in reversed(rest):
            value = {name: str(value) if isinstance(value, Path) else value}
        layers.append(_checked({section: value}))
    return _anchored(merged(layers), folder)


def merged(layers: Iterable[Layer]) -> Layer:
    """Later layers win. A parameter's distribution is replaced whole, never mixed."""
    result: Layer = {}
    for layer in layers:
        for section, values in layer.items():
            target = result.setdefault(section, {})
            for key, value in values.items():
                target[key] = _overridden(target.get(key, {}), value) if key in SECTIONS else value
    return result


def _overridden(table: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A dotted name reaches into a nested table that is already there."""
    result = dict(table)
    for name, value in changes.items():
        outer = next((key for key in table if str(name).startswith(f"{key}.")), None)
        if outer and name not in table and isinstance(table[outer], Mapping):
            result[outer] = _overridden(result[outer], {name.removeprefix(f"{outer}."): value})
        else:
            result[name] = value
    return result


def _checked(written: Mapping[str, Any]) -> Layer:
    for section, values in written.items():
        if not isinstance(values, Mapping):
            raise InputError(f"{section!r} must be a section, or stand under one: {', '.join(_SECTIONS)}.")
        if section not in _SECTIONS:
            raise unknown("section", section, _SECTIONS)
        for key in SECTIONS:
            if not isinstance(values.get(key, {}), Mapping):
                raise InputError(f"{section}.{key} must be a table of names, such as [family.{key}].")
    return {section: dict(values) for section, values in written.items()}


def _name_fmu_as_model(family: dict[str, Any]) -> None:
    """It is copied, hashed and sent as any model's file is."""
    if "fmu" not in family:
        return
    if "model" in family or not is_fmu(family["fmu"]):
        raise InputError(
            "family.fmu must name a file that ends in .fmu, and takes the place of family.model."
        )
    family["model"] = family.pop("fmu")


def _anchored(layer: Layer, folder: Path) -> Layer:
    family = layer.get("family", {})
    _name_fmu_as_model(family)
    _name_callables(family)
    if phases := _phases(family):
        anchored = iter(_anchored({"family": dict(phase)}, folder)["family"] for phase in phases)
        family["phases"] = [
            next(anchored) if isinstance(phase, dict) else phase for phase in family["phases"]
        ]
    train = layer.get("train", {})
    if "method" in train:
        layer["train"] = method_settings(train.pop("method"), folder) | train
    for section, key in _PATHS:
        if isinstance(value := layer.get(section, {}).get(key), str | Path):
            try:
                layer[section][key] = str((folder / Path(value).expanduser()).resolve())
            except (ValueError, RuntimeError):
                raise InputError(f"{section}.{key} cannot be {value!r}: it is not a valid path.") from None
    return layer


def _name_callables(family: dict[str, Any]) -> None:
    def named(value: Any) -> Any:
        if isinstance(value, Mapping) and "use" in value:
            return {**value, "use": named(value["use"])}
        if callable(value) and (root := root_of(getattr(value, "__module__", ""))):
            family.setdefault("search_path", str(root))
        return name_of(value) if callable(value) else value

    family.update({key: named(family[key]) for key in _CODE if key in family})
    if isinstance(family.get("wrappers"), list | tuple):
        family["wrappers"] = [named(each) for each in family["wrappers"]]


def parse_pairs(pairs: Iterable[str], flag: str) -> dict[str, Any]:
    """Each value is read as TOML, or else kept as text, so that a word needs no quotes."""
    parsed = {}
    for pair in pairs:
        name, _, text = (part.strip() for part in pair.partition("="))
        if not (name and text):
            raise InputError(f"{flag} cannot be {pair[:80]!r}: write it as name=value.")
        try:
            parsed[name] = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            if text[0] in "[{":
                raise InputError(f"{flag} {name}: {text[:80]!r} is not a valid TOML list or table.") from None
            parsed[name] = {"true": True, "false": False}.get(text.lower(), text)
    return parsed
