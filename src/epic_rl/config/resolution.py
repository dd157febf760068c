"""From a family's name or file, a preset and overrides to every resolved setting."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from epic_rl.certificates.requirement import Requirement
from epic_rl.certificates.wording import NO_POSTERIOR
from epic_rl.config.defaults import LONG_TASKS, belief_layer, default_layers, preset_layers, requirement_layer
from epic_rl.config.for_phases import phases_layer
from epic_rl.config.for_requirement import method_layer, plant_layer, validation_layer
from epic_rl.config.layers import dotted_layer, merged, read_layer, written_layer
from epic_rl.config.settings import CertificateSettings, Config, LogSettings, MeasureSettings, TrainSettings
from epic_rl.envs.builtin import FAMILIES, family_named
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.phase_settings import settings_by_phase
from epic_rl.errors import InputError, require_extra
from epic_rl.files.policy_file import read_posterior
from epic_rl.methods import METHODS
from epic_rl.methods.base import AdaptSettings, MethodSpec, method_named, policy_settings_of
from epic_rl.methods.user_methods import UncheckedSettings, imported_method, stored_method
from epic_rl.policies.model import network_of
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.schema import Layer, Section, parse

FamilySource = str | Path | Mapping[str, Any]


def resolve(source: FamilySource, overrides: Mapping[str, Any]) -> tuple[Config, WeightPosterior | None]:
    """The settings, and the world policy that train.init names."""
    written, complete = family_layer(source)
    return resolve_layers(written, dotted_layer(overrides), complete)


def family_layer(source: FamilySource, folder: Path = Path()) -> tuple[Layer, bool]:
    """As `read_layer`, for a built-in family's name, a file in `folder`, or a dictionary."""
    if isinstance(source, Mapping):
        return written_layer(source, folder), False
    name = str(source).lower()
    if name not in FAMILIES and (name.endswith(".toml") or (folder / source).is_file()):
        return read_layer(folder / source)
    return {"family": {"base": name}}, False


def resolve_layers(
    written: Layer, overrides: Layer, complete: bool = False
) -> tuple[Config, WeightPosterior | None]:
    chosen = merged([{"family": {}, "train": {}}, written, overrides])
    stated = merged([chosen])  # with its preset
    preset = chosen["train"].pop("preset", None)
    train = parse(TrainSettings, chosen["train"], "train.")
    family = parse(FamilySettings, chosen["family"], "family.")
    requirement = parse(Requirement, chosen.get("requirement", {}), "requirement.")
    inherited = read_posterior(Path(train.init)) if train.init else None
    default_method = {} if complete else method_layer(stated, family, requirement, inherited)
    train = parse(TrainSettings, merged([default_method, chosen])["train"], "train.")
    if train.tensorboard:
        require_extra("tensorboardX", "tensorboard")
    asked = overrides if complete else chosen
    method = None
    presets = []
    if train.method is not None:
        method = imported_method(train.method, train.method_path)
        _require_method_can(method, train, preset, asked)
        presets = [] if preset is None else preset_layers(str(preset), method, family.base)
    elif not complete:
        raise InputError("train.method cannot be None. Leave it out, or name a method.")
    if inherited:
        _require_can_inherit(method, train, inherited)
    inherited_layer = {"policy": inherited.model.settings.model_dump()} if inherited else {}
    if complete or method is None:
        # A run's own file takes no tuned defaults, which may have changed since it was written.
        layers = [written, *presets, inherited_layer, overrides]
    else:
        # A preset may set the horizon, which the return range follows.
        family = parse(FamilySettings, merged([*presets, chosen])["family"], "family.")
        defaults = [default_method, _base_layer(family, method), *default_layers(method, family.base)]
        long_tasks = LONG_TASKS if train.task_steps and not method.sequential else {}
        defaults.append(requirement_layer(requirement, merged(defaults)))
        defaults.append(validation_layer(method, requirement, continues=inherited is not None))
        defaults.append(plant_layer(stated, str(train.method), family, requirement, inherited))
        defaults.append(belief_layer(method, merged([*defaults, *presets, chosen])))
        phases = phases_layer(stated, family, method)
        layers = [
            *defaults,
            long_tasks,
            *presets,
            phases,
            inherited_layer,
            chosen,
            _phase_bases(family, method),
        ]
    config = parsed(merged(layers), method)
    if inherited and config.policy != inherited.model.settings:
        key = next(key for key, value in config.policy if value != getattr(inherited.model.settings, key))
        raise InputError(f"policy.{key} cannot be set with --init: the policy is that of {train.init}.")
    asked_names = frozenset(f"{name}.{key}" for name in asked for key in asked[name])
    return replace(config, asked=asked_names), inherited


def _require_can_inherit(method: MethodSpec | None, train: TrainSettings, inherited: WeightPosterior) -> None:
    network_of(inherited.model)
    kind = inherited.model.settings.kind
    if method and policy_settings_of(kind) is not method.policy:
        raise InputError(
            f"{train.init} has a policy of the kind {kind!r}, which {train.method} cannot train. "
            "Use that run's method, or remove --init."
        )


def _require_method_can(method: MethodSpec, train: TrainSettings, preset: Any, asked: Layer) -> None:
    if not method.has_posterior:
        if preset == "certified" or asked.get("certificate", {}).get("snapshots"):
            raise InputError(NO_POSTERIOR.format(train.method))
        for key in ("sigma", "noise"):
            if key in asked.get("policy", {}):
                raise InputError(
                    f"policy.{key} sets the weights' noise, and {train.method} has none. Remove it."
                )
    if method.sequential and train.init:
        raise InputError(f"{train.method} cannot start from another run. Remove --init, or resume that run.")


def parsed(layer: Layer, method: MethodSpec | None = None) -> Config:
    """It imports no module that the settings name, so a user's own method trains only if given."""
    train = parse(TrainSettings, {k: v for k, v in layer.get("train", {}).items() if k != "preset"}, "train.")
    adapt: AdaptSettings | None
    if train.method is None:
        adapt = parse(AdaptSettings, layer.get("adapt", {}), "adapt.")
        train = _for_one_task(train, adapt)
        policy_values = layer.get("policy", {})
        policy = parse(policy_settings_of(policy_values.get("kind")), policy_values, "policy.")
        learner = parse(Section, layer.get("learner", {}), "learner.")
    else:
        method = method or stored_method(train.method, layer.get("policy", {}).get("kind"))
        adapt = _adapt_settings(method, train.method, layer)
        policy = _own_settings(method, train.method, "policy", layer)
        learner = _own_settings(method, train.method, "learner", layer)
        train = _for_method(train, method)
    return Config(
        family=parse(FamilySettings, layer.get("family", {}), "family."),
        train=train,
        policy=policy,
        learner=learner,
        certificate=parse(CertificateSettings, layer.get("certificate", {}), "certificate."),
        measures=parse(MeasureSettings, layer.get("measures", {}), "measures."),
        adapt=adapt,
        requirement=parse(Requirement, layer.get("requirement", {}), "requirement."),
        logs=parse(LogSettings, layer.get("logs", {}), "logs."),
        method=method,
    )


def with_method(config: Config, method: MethodSpec) -> Config:
    """Stored settings, with the code of the user's own method that they name."""
    learner = parse(method.settings, config.learner.model_dump(), "learner.")
    return replace(config, learner=learner, method=method)


def _for_one_task(train: TrainSettings, adapt: AdaptSettings) -> TrainSettings:
    if train.lag:
        raise InputError("Adapting learns only from its current policy's episodes. Remove train.lag.")
    return train.model_copy(
        update={"tasks": 1, "memory": 1, "draws": adapt.episodes, "task_steps": adapt.steps}
    )


def _for_method(train: TrainSettings, method: MethodSpec) -> TrainSettings:
    if train.lag and not method.allows_lag:
        raise InputError(f"{train.method} learns only from its current policy's episodes. Remove train.lag.")
    if train.lag and train.task_steps:
        raise InputError("train.lag needs one update for each block. Remove it, or train.task_steps.")
    if not method.sequential:
        return train
    if train.task_steps is None:
        raise InputError(f"{train.method} needs train.task_steps, its budget for each task.")
    return train.model_copy(update={"memory": 1})


def _adapt_settings(method: MethodSpec, method_name: str, layer: Layer) -> AdaptSettings | None:
    if method.adapts:
        return parse(AdaptSettings, layer.get("adapt", {}), "adapt.")
    if layer.get("adapt"):
        raise InputError(
            f"The adapt settings belong to epicg-sac and epic adapt, not to {method_name}. Remove them."
        )
    return None


def _own_settings(method: MethodSpec, method_name: str, name: str, layer: Layer) -> Any:
    """The [policy] or [learner] section, whose settings depend on the method."""

    def section_of(method: MethodSpec) -> type[Section]:
        return method.policy if name == "policy" else method.settings

    values = layer.get(name, {})
    if section_of(method) is UncheckedSettings:
        return UncheckedSettings.model_validate(values)
    for key in values.keys() - section_of(method).model_fields.keys():
        if owners := [other for other in METHODS if key in section_of(method_named(other)).model_fields]:
            raise InputError(
                f"{name}.{key} is a setting of {' and '.join(owners)}, not of {method_name}. Remove it."
            )
    return parse(section_of(method), values, f"{name}.")


def _phase_bases(family: FamilySettings, method: MethodSpec) -> Layer:
    """A phase that names a built-in family gets that one's episodes and parameters, as [family] would."""

    def completed(phase: dict[str, Any]) -> dict[str, Any]:
        if phase.get("base", family.base) == family.base:
            return phase
        own = settings_by_phase(family)[str(phase["name"])]
        stated = own.model_dump(include={"horizon", "return_range"}, exclude_none=True)
        layer = merged([_base_layer(own, method), {"family": stated}, {"family": phase}])
        return {key: value for key, value in layer["family"].items() if value is not None}

    return {"family": {"phases": list(map(completed, family.phases))}} if family.phases else {}


def _base_layer(family: FamilySettings, method: MethodSpec) -> Layer:
    if family.base is None:
        return {}
    base = family_named(family.base)
    horizon = family.horizon or base.horizon
    # With a table, a certificate speaks of its rows, so nothing else may vary unasked.
    inherited = {} if family.table else base.parameters
    parameters = {name: written for name, written in inherited.items() if name not in family.attributes}
    top_reward = method.top_rewards.get(base.environment.name)
    episode = {"horizon": horizon, "return_range": base.environment.return_range(horizon, top_reward)}
    return {"family": episode | {"reward": base.reward, "parameters": parameters}}
