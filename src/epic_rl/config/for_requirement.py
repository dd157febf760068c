"""What a requirement, or a run to start from, changes in the defaults."""

from typing import Any

from epic_rl.certificates.requirement import Requirement
from epic_rl.config.defaults import requirement_layer
from epic_rl.config.settings import CertificateSettings
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.loading import load_family
from epic_rl.envs.model_files import is_fmu
from epic_rl.methods import PLANT_METHOD
from epic_rl.methods.base import MethodSpec, method_named
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.schema import Layer

_PLANT_STEPS = 240_000  # the most: a life ends sooner when it stops gaining
_PLANT_TASKS = (600, 12_000)
_STEPS_OF_A_BLOCK = 500
_MOST_TASKS_IN_A_BLOCK = 25
_STEPS_OF_A_CERTIFICATE = 120_000
_MOST_CHEAP_TASKS = 2000
_PAST_ACTIONS = 6  # behind a dead time or a lag, those are part of a plant's state
_PLANT_LEARNER: dict[str, Any] = {
    "noise_free": True,
    "exploration": 0.04,
    "updates_per_step": 0.33,
    "critic_hidden": [64, 64],
    "light_steps": _PLANT_STEPS,
}


def _is_plant(family: FamilySettings) -> bool:
    """A user's own environment. The robots and the built-in families have defaults of their own."""
    return bool(family.env or family.factory or family.vector or is_fmu(family.model)) and not family.phases


def _is_written_for_epic(asked: Layer) -> bool:
    """A preset is, and so are learner and policy settings that are all `epic`'s."""
    epic = method_named("epic")
    fits = [key in epic.settings.model_fields for key in asked.get("learner", {})]
    policy_keys = asked.get("policy", {}).keys() - {"past_actions", "reward_input"}  # these suit any method
    fits += [key in epic.policy.model_fields for key in policy_keys]
    return "preset" in asked["train"] or (bool(fits) and all(fits))


def method_layer(
    asked: Layer, family: FamilySettings, requirement: Requirement, inherited: WeightPosterior | None
) -> Layer:
    """A run that is started from keeps its kind of method."""
    if inherited:
        is_adaptive = inherited.model.settings.kind == "belief"
    else:
        is_adaptive = _is_plant(family) and requirement.has_target and not _is_written_for_epic(asked)
    if not is_adaptive:
        return {}
    # A real plant has no reward signal.
    policy = {} if inherited or "method" in asked["train"] else {"reward_input": False}
    return {"train": {"method": PLANT_METHOD}, "policy": policy}


def validation_layer(method: MethodSpec, requirement: Requirement, continues: bool) -> Layer:
    """A method that learns each task apart has no one controller to judge."""
    if method.sequential or method.adapts or not (continues or requirement.has_target):
        return {}
    return {"train": {"validation": 0.05}, "certificate": {"deterministic": requirement.has_target}}


def plant_layer(
    asked: Layer,
    method_name: str,
    family: FamilySettings,
    requirement: Requirement,
    inherited: WeightPosterior | None,
) -> Layer:
    if not (method_name == PLANT_METHOD and _is_plant(family) and requirement.has_target):
        return {}
    horizon = family.horizon or load_family(family).horizon
    least_tasks, most_tasks = _PLANT_TASKS
    train = {
        "tasks": min(max(_PLANT_STEPS // horizon, least_tasks), most_tasks),
        "memory": min(max(_STEPS_OF_A_BLOCK // horizon, 1), _MOST_TASKS_IN_A_BLOCK),
        "lag": 1,
        "validation": 10.0,
        "failure_aim": 0.2,
    }
    # A PAC-Bayes certificate needs a number of tasks that was fixed beforehand.
    has_length = asked["train"].keys() & {"tasks", "steps", "preset"}
    if not (has_length or asked.get("certificate", {}).get("snapshots")):
        train["patience"] = 4 if inherited else 2  # with a start, checkpoints come twice as often
    learner = dict(_PLANT_LEARNER)
    if inherited:
        learner["warm_steps"] = 3000  # the replay starts empty, and the critics first learn the new family
    if inherited and inherited.critic:
        learner["critic_hidden"] = inherited.critic["widths"][1:-1].tolist()
    certificate = {"snapshots": [], "tasks": _certificate_tasks(requirement, horizon)}
    certificate["until_decided"] = "tasks" not in asked.get("certificate", {})
    policy = {"past_actions": _PAST_ACTIONS}
    return {"train": train, "policy": policy, "learner": learner, "certificate": certificate}


def _certificate_tasks(requirement: Requirement, horizon: int) -> int:
    """Short episodes are cheap, and more of them leave fewer good controllers undecided."""
    least = CertificateSettings(**requirement_layer(requirement, {}).get("certificate", {})).tasks
    return max(least, min(_STEPS_OF_A_CERTIFICATE // horizon, _MOST_CHEAP_TASKS))
