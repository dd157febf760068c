"""From a family's name or file, a preset and overrides to every resolved setting."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from epic_rl.errors import InputError, require_extra
from epic_rl.guarantees.wording import NO_POSTERIOR
from epic_rl.learners.adaptation import require_adaptable
from epic_rl.learners.registry import ADAPT, METHODS, method_named
from epic_rl.learners.settings import AdaptSettings
from epic_rl.lifetime.settings import CertificateSettings, Config, MeasureSettings, TrainSettings
from epic_rl.policies.world import World
from epic_rl.runs.defaults import LONG_TASKS, Layer, default_layers
from epic_rl.runs.layers import dotted_layer, merged, read_layer
from epic_rl.runs.policy_file import read_world
from epic_rl.runs.presets import preset_layer
from epic_rl.schema import parse
from epic_rl.tasks.builtin import FAMILIES, family_named
from epic_rl.tasks.family import FamilySettings

_log = logging.getLogger("epic_rl")

_LONGEST_SIGHT = 0.999  # SAC's values are unbounded at a discount of 1


def resolve(source: str | Path, overrides: Mapping[str, Any]) -> tuple[Config, World | None]:
    """The settings, and the world policy that train.init names."""
    written, complete = family_layer(source)
    return resolve_layers(written, dotted_layer(overrides), complete)


def family_layer(source: str | Path, folder: Path = Path()) -> tuple[Layer, bool]:
    """As `read_layer`, for a built-in family's name or a file in `folder`."""
    name = str(source).lower()
    if name not in FAMILIES and (name.endswith(".toml") or (folder / source).is_file()):
        return read_layer(folder / source)
    return {"family": {"base": name}}, False


def resolve_layers(written: Layer, overrides: Layer, complete: bool = False) -> tuple[Config, World | None]:
    chosen = merged([{"family": {}, "train": {}}, written, overrides])
    preset = chosen["train"].pop("preset", None)
    train = parse(TrainSettings, chosen["train"], "train.")
    family = parse(FamilySettings, chosen["family"], "family.")
    environment = _environment(family)
    if train.tensorboard:
        require_extra("tensorboardX", "tensorboard")
    method = method_named(train.method)
    _require_method_can(train, preset, chosen if not complete else overrides)
    presets = [] if preset is None else [preset_layer(str(preset), environment, train.method)]
    inherited = read_world(Path(train.init)) if train.init else None
    if inherited:
        require_adaptable(inherited.blueprint)
    inherited_layer = {"policy": inherited.blueprint.settings.model_dump()} if inherited else {}
    if complete:
        # A run's own file takes no tuned defaults, which may have changed since it was written.
        layers = [written, *presets, inherited_layer, overrides]
    else:
        defaults = [_base_layer(family), *default_layers(environment, train.method, family.base)]
        long_tasks = LONG_TASKS if train.task_steps and not method.sequential else {}
        layers = [*defaults, long_tasks, *presets, inherited_layer, chosen]
    config = parsed(merged(layers))
    if inherited and config.policy != inherited.blueprint.settings:
        key = next(key for key, value in config.policy if value != getattr(inherited.blueprint.settings, key))
        raise InputError(f"policy.{key} cannot be set with --init: the policy is that of {train.init}.")
    return config, inherited


def _require_method_can(train: TrainSettings, preset: Any, asked: Layer) -> None:
    method = method_named(train.method)
    if not method.has_posterior:
        if preset == "certified" or asked.get("certificate", {}).get("snapshots"):
            raise InputError(NO_POSTERIOR.format(train.method))
        for key in asked.get("policy", {}).keys() & {"sigma", "noise"}:
            raise InputError(f"policy.{key} sets the weights' noise, and {train.method} has none. Remove it.")
    if method.sequential and train.init:
        raise InputError(f"{train.method} cannot start from another run. Remove --init, or resume that run.")
    if method.sequential and asked.get("train", {}).get("memory", 1) != 1:
        _log.warning("%s meets one task at a time, so train.memory is 1.", train.method)


def parsed(layer: Layer) -> Config:
    train = parse(TrainSettings, {k: v for k, v in layer.get("train", {}).items() if k != "preset"}, "train.")
    adapt = None
    if train.method == ADAPT or method_named(train.method).adapts_each_task:
        adapt = parse(AdaptSettings, layer.get("adapt", {}), "adapt.")
    elif layer.get("adapt"):
        raise InputError(
            f"The adapt settings belong to epicg-sac and epic adapt, not to {train.method}. Remove them."
        )
    if adapt and train.method == ADAPT:
        train = train.model_copy(
            update={"tasks": 1, "memory": 1, "draws": adapt.episodes, "task_steps": adapt.steps}
        )
    if method_named(train.method).sequential:
        if train.task_steps is None:
            raise InputError(f"{train.method} needs train.task_steps, its budget for each task.")
        train = train.model_copy(update={"memory": 1})
    return Config(
        parse(FamilySettings, layer.get("family", {}), "family."),
        train,
        _own_settings(train.method, "policy", layer),
        _own_settings(train.method, "learner", layer),
        parse(CertificateSettings, layer.get("certificate", {}), "certificate."),
        parse(MeasureSettings, layer.get("measures", {}), "measures."),
        adapt,
    )


def adaptation_for(config: Config, steps: int, method: str | None) -> AdaptSettings:
    """The run's own way to adapt, or else that of `epic adapt`."""
    own = config.per_task_adaptation
    layers = [*default_layers(_environment(config.family), ADAPT), discount_layer(config)]
    usual = dict(own) if own else merged(layers)["adapt"]
    return parse(AdaptSettings, usual | {"steps": steps} | ({"method": method} if method else {}), "adapt.")


def discount_layer(trained: Config) -> Layer:
    """Adapting keeps the run's discount: with a shorter sight, it would unlearn a policy's caution."""
    discount = dict(trained.adapt or trained.learner).get("discount", _LONGEST_SIGHT)
    return {"adapt": {"discount": min(discount, _LONGEST_SIGHT)}}


def _environment(family: FamilySettings) -> str | None:
    return family_named(family.base).environment.name if family.base else None


def _own_settings(method: str, name: str, layer: Layer) -> Any:
    """The [policy] or [learner] section, whose settings depend on the method."""
    sections = {key: each.policy if name == "policy" else each.settings for key, each in METHODS.items()}
    values = layer.get(name, {})
    for key in values.keys() - sections[method].model_fields.keys():
        if owners := [other for other, section in sections.items() if key in section.model_fields]:
            raise InputError(
                f"{name}.{key} is a setting of {' and '.join(owners)}, not of {method}. Remove it."
            )
    return parse(sections[method], values, f"{name}.")


def _base_layer(family: FamilySettings) -> Layer:
    if family.base is None:
        return {}
    base = family_named(family.base)
    horizon = family.horizon or base.horizon
    # With a table, a certificate speaks of its rows, so nothing else may vary unasked.
    inherited = {} if family.table else base.parameters
    parameters = {name: written for name, written in inherited.items() if name not in family.attributes}
    return_range = base.environment.return_range(horizon)
    return {
        "family": {
            "horizon": horizon,
            "return_range": return_range,
            "reward": base.reward,
            "parameters": parameters,
        }
    }
