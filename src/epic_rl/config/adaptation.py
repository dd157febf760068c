"""The settings with which a run's policy adapts to one task."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from epic_rl.certificates.requirement import Requirement
from epic_rl.config.defaults import requirement_layer, tuned_layers
from epic_rl.config.layers import dotted_layer, merged
from epic_rl.config.resolution import resolve_layers
from epic_rl.config.settings import Config
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.errors import InputError
from epic_rl.methods.base import AdaptSettings, Tuned
from epic_rl.policies.belief import BeliefPolicy, BeliefSettings
from epic_rl.policies.model import PolicySettings
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.schema import Layer, parse

_SETTABLE = ("adapt.", "certificate.", "requirement.", "train.workers")
_LARGEST_DISCOUNT = 0.999  # SAC's values are unbounded at a discount of 1

_DEFAULTS: Tuned = {
    "all": {
        "adapt": {"method": "sac", "return_steps": 8, "trial_share": 0.2},
        "certificate": {"tasks": 50, "snapshots": []},
        "measures": {"probes": 0},
    },
    # A few thousand steps teach SAC's critics too little about a fast gait, and the actor loses it.
    "halfcheetah": {"adapt": {"method": "fine-tune"}},
}
_FROM_CRITIC = {"method": "sac", "return_steps": 3, "critic_learning_rate": 3e-4, "warm_share": 0.1}
# With nothing to protect, the control may explore widely and learn at once.
_FROM_SCRATCH: Layer = {
    "policy": {"action_std": 1.0},
    "adapt": {
        "method": "sac",
        "learning_rate": 3e-3,
        "pull": 0.0,
        "warm_share": 0.02,
        "trial_share": 0.0,
        "temperature": 0.1,
        "return_steps": 3,
    },
}


def resolve_adaptation(
    trained: Config,
    posterior: WeightPosterior,
    family: FamilySettings,
    init: Path | None,
    seed: int,
    asked: Mapping[str, Any],
) -> tuple[Config, WeightPosterior | None]:
    """The settings of `epic adapt`, and the policy in `init`. With no `init`, it starts from scratch."""
    for key in asked:
        if not key.startswith(_SETTABLE):
            raise InputError(
                f"Adapting takes only adapt and certificate settings, and the requirement, not {key!r}."
            )
    overrides = dotted_layer(asked)
    stated = trained.requirement.model_dump(exclude_none=True) | overrides.get("requirement", {})
    requirement = parse(Requirement, stated, "requirement.")
    layers = tuned_layers([_DEFAULTS], family.base)
    layers.append(requirement_layer(requirement, merged(layers)))
    layers.append(
        {
            "family": family.model_dump(exclude_none=True),
            "requirement": stated,
            "train": {"method": None, "seed": seed, "workers": trained.train.workers},
            "certificate": {"assume": trained.certificate.assume},
        }
    )
    inherited = _inherited_settings(trained, posterior, requirement)
    if init:
        layers.append({"train": {"init": str(init.resolve())}, "adapt": inherited})
    else:
        policy = _scratch_policy(posterior.model.settings)
        layers += [{"policy": policy, "adapt": {"discount": inherited["discount"]}}, _FROM_SCRATCH]
    config, start = resolve_layers(merged(layers), overrides, complete=True)
    return replace(config, asked=frozenset(asked)), start


def adaptation_for(
    config: Config, posterior: WeightPosterior, steps: int, method: str | None
) -> AdaptSettings:
    """The run's own way to adapt, or else that of `epic adapt`."""
    if config.per_task_adaptation:
        settings = dict(config.per_task_adaptation)
    else:
        settings = merged(tuned_layers([_DEFAULTS], config.family.base))["adapt"]
        settings |= _inherited_settings(config, posterior, config.requirement)
    settings["steps"] = steps
    if method:
        settings["method"] = method
    return parse(AdaptSettings, settings, "adapt.")


def _inherited_settings(
    trained: Config, posterior: WeightPosterior, requirement: Requirement
) -> dict[str, Any]:
    """Adapting keeps the run's discount: with a smaller one, it would unlearn a policy's caution."""
    settings: dict[str, Any] = {}
    if isinstance(posterior.model, BeliefPolicy):
        settings |= _FROM_CRITIC
        if not requirement.failures:  # it keeps its best policy, but one episode says little of failures
            settings["trial_share"] = 0
    if critic := posterior.critic:
        hidden = critic["widths"][1:-1].tolist()
        return settings | {"discount": float(critic["discount"]), "critic_hidden": hidden}
    discount = dict(trained.adapt or trained.learner).get("discount")
    return settings | {
        "discount": _LARGEST_DISCOUNT if discount is None else min(discount, _LARGEST_DISCOUNT)
    }


def _scratch_policy(settings: PolicySettings) -> dict[str, Any]:
    """A network of the same shape. On one task there is nothing to infer."""
    plain = settings.model_dump(include=set(PolicySettings.model_fields))
    return plain | {"kind": "mlp"} if isinstance(settings, BeliefSettings) else plain
