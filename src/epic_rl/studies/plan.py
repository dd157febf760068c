"""From a study file to its cells, each checked."""

import glob
import hashlib
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from epic_rl import limits
from epic_rl.api.lives import life_for
from epic_rl.config.adaptation import adaptation_for
from epic_rl.config.layers import dotted_layer, merged, read_toml, written_layer
from epic_rl.config.resolution import family_layer, resolve_layers
from epic_rl.config.settings import Config, EvaluationTasks, Seed
from epic_rl.envs.phase_settings import visits_of
from epic_rl.errors import InputError, unknown
from epic_rl.files.migrations.studies import earlier_definitions
from epic_rl.methods.base import MethodSpec
from epic_rl.methods.sac import require_can_adapt
from epic_rl.methods.user_methods import canonical_name, given_method
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.schema import Layer, Section, Whole, parse
from epic_rl.storage.result_file import ADAPTED, DETERMINISTIC

_BUILT_IN = Path(__file__).parent / "builtin"
Scorings = dict[str, dict[str, Any]]  # by file name, the options of each `certify` that follows training
_Method = Annotated[str, AfterValidator(canonical_name)]


class StudySettings(Section):
    families: Annotated[tuple[str, ...], Field(min_length=1)]
    methods: Annotated[tuple[_Method, ...], Field(min_length=1)] = ("epic",)
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] = (0, 1, 2)
    sweep: dict[str, Any] = Field(default_factory=dict)
    adapt_steps: Annotated[Whole, Field(ge=1, le=limits.STEPS)] | None = None
    adapt_tasks: EvaluationTasks = 10
    also_deterministic: bool = False
    files: tuple[str, ...] = ()  # patterns of further files that travel to a cluster


class _Condition(Section):
    families: tuple[str, ...] = ()
    methods: tuple[_Method, ...] = ()

    def holds_for(self, family: str, method: str) -> bool:
        """A list that is left out holds for all."""
        return family in (self.families or [family]) and method in (self.methods or [method])


@dataclass(frozen=True)
class Cell:
    name: str
    record: dict[str, Any]
    config: Config
    inherited: WeightPosterior | None
    scorings: Scorings
    named_files: tuple[Path, ...]  # by study.files

    @property
    def most_steps(self) -> int:
        """That it can learn from."""
        train = self.config.train
        visits = visits_of(self.config.family)
        if visits and all(visit.steps for visit in visits):
            return sum(visit.steps or 0 for visit in visits)
        visit_steps = train.draws * (self.config.family.horizon or 0)
        task_steps = train.task_steps or visit_steps
        if train.task_updates:
            task_steps = min(task_steps, visit_steps * train.task_updates)
        if adaptation := self.config.per_task_adaptation:
            task_steps += adaptation.steps
        return min(train.tasks * task_steps, train.steps or limits.STEPS)


def plan(source: str | Path) -> list[Cell]:
    """Seed by seed, so that an unfinished study still has a run of everything."""
    path = _study_file(source)
    written = read_toml(path)
    head = written.pop("study", None)
    blocks = written.pop("when", [])
    if not (isinstance(head, Mapping) and "families" in head):
        raise InputError(f'{path} needs a [study] section with a list such as families = ["hopper-gravity"].')
    study = parse(StudySettings, head, "study.")
    shared = written_layer(written, path.parent)
    rules = list(_rules(blocks, study, path.parent))
    named_files = _named_files(study.files, path.parent)
    sweep = dict(_dotted(study.sweep))
    methods = {name: given_method(name, path.parent) for name in study.methods}
    _require_sound(
        study, methods, sweep, [shared, *(layer for _, layer in rules), dotted_layer(dict.fromkeys(sweep))]
    )

    cells: list[Cell] = []
    for family, method in product(study.families, study.methods):
        own = [layer for when, layer in rules if when.holds_for(family, method)]
        keys = [key for key in sweep if _applies(key, methods[method])]
        for values in product(*(sweep[key] for key in keys)):
            swept = dict(zip(keys, values, strict=True))
            layer = merged([shared, *own, dotted_layer(swept | {"train.method": method}, path.parent)])
            try:
                cells += _seeded(study, family, path.parent, swept, layer, named_files)
            except InputError as error:
                raise InputError(f"In the study's runs of {method} on {family}: {error}") from None
    return sorted(_named_apart(cells), key=lambda cell: study.seeds.index(cell.config.train.seed))


def _named_apart(cells: list[Cell]) -> Iterator[Cell]:
    uses = Counter[str]()
    for cell in cells:
        uses[cell.name] += 1
        yield cell if uses[cell.name] == 1 else replace(cell, name=f"{cell.name}-{uses[cell.name]}")


def _named_files(patterns: Iterable[str], folder: Path) -> tuple[Path, ...]:
    files: list[Path] = []
    for pattern in patterns:
        names = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 (it passes over hidden files)
        paths = [Path(os.path.normpath(folder.resolve() / name)) for name in sorted(names)]
        matches = [path for path in paths if path.is_file()]
        if not matches:
            raise InputError(f"study.files names {pattern!r}, but no file in {folder.resolve()} matches it.")
        files += matches
    return tuple(files)


def plan_for(source: str | Path, stored: Mapping[str, Any] | None) -> list[Cell]:
    """As `plan`. A built-in study that has begun keeps the cells that it began with."""
    cells = plan(source)
    path = _study_file(source)
    if stored is None or stored == records_of(cells) or path.parent != _BUILT_IN:
        return cells
    earlier = map(plan, earlier_definitions(path.stem))
    return next((each for each in earlier if records_of(each) == stored), cells)


def records_of(cells: Iterable[Cell]) -> dict[str, dict[str, Any]]:
    return {cell.name: cell.record for cell in cells}


def _study_file(source: str | Path) -> Path:
    built_in = {path.stem: path for path in _BUILT_IN.glob("*.toml")}
    name = str(source).lower()
    if name not in built_in and not (name.endswith(".toml") or Path(source).is_file()):
        raise unknown("study", name, built_in)
    return built_in.get(name, Path(source))


def _rules(blocks: Any, study: StudySettings, folder: Path) -> Iterator[tuple[_Condition, Layer]]:
    if not (isinstance(blocks, list) and all(isinstance(block, dict) for block in blocks)):
        raise InputError("Write each block of settings for some runs as [[when]], with two brackets.")
    for block in blocks:
        lists = {key: block.pop(key) for key in _Condition.model_fields if key in block}
        when = parse(_Condition, lists, "when.")
        for key, names in when:
            listed = getattr(study, key)
            if strangers := sorted(set(names) - set(listed)):
                raise unknown(f"name in when.{key}", strangers[0], listed)
        yield when, written_layer(block, folder)


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """TOML nests a dotted key that is not in quotes."""
    for key, values in table.items():
        if isinstance(values, Mapping):
            yield from _dotted(values, f"{prefix}{key}.")
        elif isinstance(values, list) and values and "." in prefix + key:
            yield prefix + key, values
        else:
            raise InputError(f"study.sweep.{prefix}{key} must be like train.memory = [5, 10].")


def _require_sound(
    study: StudySettings, methods: Mapping[str, MethodSpec], sweep: dict[str, list[Any]], layers: list[Layer]
) -> None:
    lists = {"families": study.families, "methods": study.methods, "seeds": study.seeds}
    lists |= {f"sweep.{key}": tuple(values) for key, values in sweep.items()}
    if (count := math.prod(map(len, lists.values()))) > limits.STUDY_CELLS:
        raise InputError(f"The study's grid has {count:,} cells; the limit is {limits.STUDY_CELLS:,}.")
    for key, values in lists.items():
        if len(set(map(repr, values))) < len(values):
            raise InputError(f"study.{key} lists a value twice. Keep one.")
    for key in ("seed", "method"):
        if key in merged(layers).get("train", {}):
            raise InputError(f"train.{key} cannot be set in a study. List it under study.{key}s.")
    for key in sweep:
        if not any(_applies(key, method) for method in methods.values()):
            raise InputError(f"study.sweep.{key} is not a setting of {' or '.join(study.methods)}.")


def _applies(key: str, method: MethodSpec) -> bool:
    """A method that lacks a swept setting runs once."""
    section, _, field = key.partition(".")
    if key in ("policy.sigma", "policy.noise"):
        return method.has_posterior
    if key == "train.memory":
        return not method.sequential
    if section == "policy":
        return field in method.policy.model_fields
    if section == "learner":
        return field in method.settings.model_fields
    if section == "adapt":
        return method.adapts
    return True


def _seeded(
    study: StudySettings,
    family: str,
    folder: Path,
    swept: dict[str, Any],
    layer: Layer,
    named_files: tuple[Path, ...],
) -> Iterator[Cell]:
    written, complete = family_layer(family, folder)
    config, inherited = resolve_layers(written, layer, complete)
    life = life_for(config, inherited)
    config = life.config
    adaptation = None
    scorings: Scorings = {DETERMINISTIC: {"deterministic": True}} if study.also_deterministic else {}
    if study.adapt_steps and not config.is_sequential:
        require_can_adapt(
            life.learner.model, adaptation_for(config, life.learner.posterior, study.adapt_steps, None)
        )
        adaptation = (study.adapt_steps, study.adapt_tasks)
        scorings[ADAPTED] = {"adapt_steps": study.adapt_steps, "tasks": study.adapt_tasks}
    label = family.removesuffix(".toml")
    method = config.method_name
    parts = [label, method, *(f"{key.rpartition('.')[2]}-{value}" for key, value in swept.items())]
    stem = re.sub(r"[^a-z0-9_.]+", "-", "-".join(parts).lower()).strip("-.")[:150]
    fingerprint = _fingerprint(merged([written, layer]), adaptation)
    for seed in study.seeds:
        record = {"family": label, "method": method, "seed": seed, "swept": swept, "fingerprint": fingerprint}
        seeded = replace(config, train=config.train.model_copy(update={"seed": seed}))
        yield Cell(
            name=f"{stem}-seed{seed}",
            record=json.loads(json.dumps(record, default=str)),  # as study.json will give it back
            config=seeded,
            inherited=inherited,
            scorings=scorings,
            named_files=named_files,
        )


def _fingerprint(asked: Layer, adaptation: tuple[int, int] | None) -> str:
    """Of what the user wrote and not of the defaults, so a study survives an upgrade or a move."""
    asked = merged([{"family": {}, "train": {}}, asked])
    for section, key in (
        ("family", "search_path"),
        ("train", "method_path"),
        ("train", "workers"),
        ("train", "checkpoint_seconds"),
    ):
        asked[section].pop(key, None)
    for key in asked["family"].keys() & {"table", "model"}:
        asked["family"][key] = hashlib.sha256(Path(asked["family"][key]).read_bytes()).hexdigest()
    if init := asked["train"].get("init"):
        asked["train"]["init"] = Path(init).name
    return hashlib.sha256(json.dumps([asked, adaptation], sort_keys=True, default=str).encode()).hexdigest()
