"""The methods, one line each. A method's code is imported only when it is used."""

from pkgutil import resolve_name
from typing import NamedTuple

from epic_rl.errors import unknown
from epic_rl.learners.protocol import Learner, Setup
from epic_rl.learners.settings import EpicgSettings, EpicSettings
from epic_rl.schema import Section


class Method(NamedTuple):
    settings: type[Section]
    learner: str
    adapts_each_task: bool = False

    def build(self, setup: Setup) -> Learner:
        learner: Learner = resolve_name(self.learner)(setup)
        return learner


ADAPT = "adapt"  # the method of a run that `epic adapt` writes: a life of one task

METHODS = {
    "epic": Method(EpicSettings, "epic_rl.learners.epic:Epic"),
    "epicg": Method(EpicgSettings, "epic_rl.learners.epicg:Epicg"),
    "epicg-sac": Method(EpicgSettings, "epic_rl.learners.epicg:Epicg", adapts_each_task=True),
    ADAPT: Method(Section, "epic_rl.learners.adaptation:adapter_from_draw"),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise unknown("method", name, METHODS.keys() - {ADAPT})
    return METHODS[name]
