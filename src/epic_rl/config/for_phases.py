"""What [[family.phases]] changes in the other settings."""

from epic_rl import limits
from epic_rl.envs.family_settings import SECTIONS, FamilySettings
from epic_rl.envs.phase_settings import settings_by_phase, visits_of
from epic_rl.envs.tasks.distributions import is_constant, nested_values
from epic_rl.envs.tasks.phases import PHASE
from epic_rl.errors import InputError
from epic_rl.methods.base import MethodSpec
from epic_rl.schema import Layer

_USUAL_CODE = 8
_CODE_BESIDE_PHASES = 4
_FEW_PHASES = 4
_WIDER_ACTOR = (128, 128)  # it has to hold a skill for each phase


def phases_layer(asked: Layer, family: FamilySettings, method: MethodSpec) -> Layer:
    """The life is as long as its phases. One of so many steps has at most as many tasks."""
    if not family.phases:
        return {}
    for key in asked["train"].keys() & {"tasks", "steps"}:
        raise InputError(f"train.{key} cannot be set: a life is as long as its family.phases. Remove it.")
    if asked["train"].get("lag"):
        raise InputError("train.lag cannot be used with family.phases. Remove it.")
    phases = settings_by_phase(family)
    tasks = sum(visit.tasks or visit.steps or 0 for visit in visits_of(family))
    layer: Layer = {
        "train": {"tasks": min(tasks, limits.TASKS), "lag": 0},
        "certificate": {"snapshots": []},
        "policy": {},
    }
    is_told = PHASE in asked.get("policy", {}).get("task_inputs", ())
    if is_told:
        layer["policy"]["phases"] = list(phases)
    if "code" in method.policy.model_fields:
        layer["policy"]["code"] = max(_USUAL_CODE, len(phases) + _CODE_BESIDE_PHASES)
        if is_told and all(map(_is_one_task, phases.values())):
            layer["policy"]["infer"] = False
        # How the reward changes tells phases apart even in states that one of them never visited.
        layer["policy"]["past_reward"] = not is_told
        if len(phases) > _FEW_PHASES:
            layer["policy"]["hidden"] = _WIDER_ACTOR
    return layer


def _is_one_task(phase: FamilySettings) -> bool:
    written = (value for section in SECTIONS for _, value in nested_values(getattr(phase, section)))
    return not (phase.base or phase.table) and all(map(is_constant, written))
