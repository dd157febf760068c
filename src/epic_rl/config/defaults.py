"""Tuned settings for each environment, which every method starts from."""

from collections.abc import Sequence

from epic_rl.certificates.heldout import tasks_for_failure_rate
from epic_rl.certificates.requirement import Requirement
from epic_rl.config.settings import CertificateSettings
from epic_rl.envs.builtin import family_named
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.errors import unknown
from epic_rl.methods.base import MethodSpec, Tuned
from epic_rl.schema import Layer, parse

ENVIRONMENT_DEFAULTS: Tuned = {
    "own": {"policy": {"centre_actions": True}, "certificate": {"snapshots": [0.8]}},
    "cartpole": {
        "train": {"tasks": 2000, "memory": 25, "draws": 10},
        "policy": {"hidden": [32], "sigma": 0.05},
        "certificate": {"tasks": 1000, "snapshots": [0.8]},
    },
    "lander": {"train": {"tasks": 4000, "memory": 20, "draws": 2}},
    # Wider action noise lets some seeds settle on a slow gait.
    "halfcheetah": {"train": {"tasks": 1500, "memory": 5, "draws": 2}, "policy": {"action_std": 0.4}},
    "hopper": {"train": {"tasks": 1500, "memory": 5, "draws": 2}},
    "walker": {"train": {"tasks": 3000, "memory": 5, "draws": 2}},
    # Where the goal is hidden, a policy needs history. Ant and Humanoid learn sooner from their
    # joints' positions and velocities, which come first, than with hundreds of forces besides.
    "swimmer": {"train": {"tasks": 4000, "memory": 10, "draws": 2}, "policy": {"history": True}},
    "ant": {
        "train": {"tasks": 16_000, "memory": 20, "draws": 1},
        "policy": {"history": True, "observed": 27, "action_std": 0.25},
    },
    "humanoid": {
        "train": {"tasks": 2000, "memory": 10, "draws": 2},
        "policy": {"history": True, "observed": 45},
    },
}
# A task that is played for many steps is a block of its own.
LONG_TASKS: Layer = {"train": {"memory": 1, "draws": 10, "lag": 0}}
_NO_SNAPSHOTS: Tuned = {"all": {"certificate": {"snapshots": []}}}
_CERTIFIED: Tuned = {
    "all": {"certificate": {"snapshots": [0.75]}},
    "cartpole": {"certificate": {"snapshots": [0.5]}},
}
_MOST_DEFAULT_TASKS = 20_000
_LEAST_BELIEF_STEPS = 50
_USUAL_HORIZON = 1000


def tuned_layers(tuned: Sequence[Tuned], base: str | None) -> list[Layer]:
    places = ("all", family_named(base).environment.name, base) if base else ("all", "own")
    return [each[place] for each in tuned for place in places if place in each]


def default_layers(method: MethodSpec, base: str | None) -> list[Layer]:
    """`base` is the built-in family, or None for a user's own."""
    return tuned_layers(
        [ENVIRONMENT_DEFAULTS, {} if method.has_posterior else _NO_SNAPSHOTS, *method.defaults], base
    )


def preset_layers(preset: str, method: MethodSpec, base: str | None) -> list[Layer]:
    presets = {"paper": method.paper, "certified": [_CERTIFIED]}
    if preset not in presets:
        raise unknown("preset", preset, presets)
    return tuned_layers(presets[preset], base)


def belief_layer(method: MethodSpec, settings: Layer) -> Layer:
    """The actor has learned on no surer belief than one episode gives."""
    if "belief_steps" not in method.policy.model_fields:
        return {}
    horizon = parse(FamilySettings, settings["family"], "family.").horizon or _USUAL_HORIZON
    return {"policy": {"belief_steps": max(horizon, _LEAST_BELIEF_STEPS)}}


def requirement_layer(requirement: Requirement, defaults: Layer) -> Layer:
    """Enough tasks to pass with a few failures, and no snapshot, whose penalty would hold the policy back."""
    if (limit := requirement.failure_at_most) is None:
        return {}
    usual = CertificateSettings(**defaults.get("certificate", {}))
    enough = min(tasks_for_failure_rate(limit, usual.delta, 0.4 * limit) or 0, _MOST_DEFAULT_TASKS)
    return {"certificate": {"tasks": max(usual.tasks, enough), "snapshots": []}}
