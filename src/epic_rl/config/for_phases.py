"""What [[family.phases]] changes in the other settings."""

from epic_rl import limits
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.phase_settings import settings_by_phase, visits_of
from epic_rl.envs.tasks.phases import PHASE
from epic_rl.errors import InputError
from epic_rl.methods.base import MethodSpec
from epic_rl.schema import Layer

_USUAL_CODE = 8
_CODE_BESIDE_PHASES = 4


def phases_layer(asked: Layer, family: FamilySettings, method: MethodSpec) -> Layer:
    """The life is as long as its phases. One of so many steps has at most as many tasks."""
    if not family.phases:
        return {}
    for key in asked["train"].keys() & {"tasks", "steps"}:
        raise InputError(f"train.{key} cannot be set: a life is as long as its family.phases. Remove it.")
    if asked["train"].get("lag"):
        raise InputError("train.lag cannot be used with family.phases. Remove it.")
    names = list(settings_by_phase(family))
    tasks = sum(visit.tasks or visit.steps or 0 for visit in visits_of(family))
    layer: Layer = {
        "train": {"tasks": min(tasks, limits.TASKS)},
        "certificate": {"snapshots": []},
        "policy": {},
    }
    if PHASE in asked.get("policy", {}).get("task_inputs", ()):
        layer["policy"]["phases"] = names
    if "code" in method.policy.model_fields:
        layer["policy"]["code"] = max(_USUAL_CODE, len(names) + _CODE_BESIDE_PHASES)
    return layer
