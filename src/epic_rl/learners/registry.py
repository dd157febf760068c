"""The methods, one line each. A method's code is imported only when it is used."""

from pkgutil import resolve_name
from typing import NamedTuple

from epic_rl.errors import unknown
from epic_rl.learners.baselines import settings as baselines
from epic_rl.learners.protocol import Learner, Setup
from epic_rl.learners.settings import EpicgSettings, EpicSettings, PpoSettings
from epic_rl.policies.settings import (
    EmbeddingPlannerSettings,
    LatentSettings,
    PlannerSettings,
    PolicySettings,
)
from epic_rl.schema import Section


class Method(NamedTuple):
    settings: type[Section]
    learner: str
    adapts_each_task: bool = False  # by the [adapt] section, beside the world policy
    policy: type[PolicySettings] = PolicySettings
    has_posterior: bool = True
    sequential: bool = False  # it meets one task at a time, for train.task_steps
    specialises: bool = False  # on a new task, it learns for those steps before it is scored

    def build(self, setup: Setup) -> Learner:
        learner: Learner = resolve_name(self.learner)(setup)
        return learner


def _sequential(
    settings: type[Section],
    learner: str,
    policy: type[PolicySettings] = PolicySettings,
    specialises: bool = True,
) -> Method:
    path = f"epic_rl.learners.baselines.{learner}"
    return Method(
        settings, path, policy=policy, has_posterior=False, sequential=True, specialises=specialises
    )


ADAPT = "adapt"  # the method of a run that `epic adapt` writes: a life of one task

METHODS = {
    "epic": Method(EpicSettings, "epic_rl.learners.epic:Epic"),
    "epicg": Method(EpicgSettings, "epic_rl.learners.epicg:Epicg"),
    "epicg-sac": Method(EpicgSettings, "epic_rl.learners.epicg:Epicg", adapts_each_task=True),
    "multitask": Method(PpoSettings, "epic_rl.learners.baselines.multitask:Multitask", has_posterior=False),
    "single-task": _sequential(baselines.SingleTaskSettings, "policy_search:SingleTask"),
    "ewc": _sequential(baselines.EwcSettings, "ewc:Ewc", specialises=False),
    "lpg-ftw": _sequential(baselines.LpgFtwSettings, "lpg_ftw:LpgFtw"),
    "vblrl": _sequential(baselines.VblrlSettings, "vblrl:Vblrl", PlannerSettings),
    "t-hip-mdp": _sequential(baselines.HipSettings, "t_hip_mdp:HipMdp", EmbeddingPlannerSettings),
    "continual-dreamer": _sequential(baselines.DreamerSettings, "dreamer:Dreamer", LatentSettings, False),
    ADAPT: Method(Section, "epic_rl.learners.adaptation:adapter_from_draw"),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise unknown("method", name, METHODS.keys() - {ADAPT})
    return METHODS[name]
