"""Lifelong reinforcement learning with guarantees that are true.

The names in `__all__` are the whole public interface. Every submodule is private, and may change.
"""

import os as _os
import signal as _signal
import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from epic_rl.errors import DivergenceError, EpicError, EpisodeError, InputError

if TYPE_CHECKING:
    from epic_rl.api.adapting import adapt
    from epic_rl.api.calibrating import calibrate
    from epic_rl.api.exporting import export, play
    from epic_rl.api.inspection import check, families, report
    from epic_rl.api.lifelong import Lifelong
    from epic_rl.api.margins import margins
    from epic_rl.api.monitoring import monitor
    from epic_rl.api.scoring import certify, evaluate, load
    from epic_rl.api.statistics import certify_returns
    from epic_rl.api.theory import theory
    from epic_rl.api.training import resume, train
    from epic_rl.envs.fmus.plant import Plant
    from epic_rl.envs.robots.robot import Robot
    from epic_rl.methods.base import Learner, MethodSpec, Setup, UpdateContext
    from epic_rl.methods.extension import extend
    from epic_rl.methods.penalty import Minibatch
    from epic_rl.policies.policy import Policy, WorldPolicy
    from epic_rl.progress import Progress, StopTraining
    from epic_rl.rollouts.trajectory import Trajectory
    from epic_rl.schema import Section
    from epic_rl.studies.study import study

__all__ = [
    "DivergenceError",
    "EpicError",
    "EpisodeError",
    "InputError",
    "Learner",
    "Lifelong",
    "MethodSpec",
    "Minibatch",
    "Plant",
    "Policy",
    "Progress",
    "Robot",
    "Section",
    "Setup",
    "StopTraining",
    "Trajectory",
    "UpdateContext",
    "WorldPolicy",
    "adapt",
    "calibrate",
    "certify",
    "certify_returns",
    "check",
    "evaluate",
    "export",
    "extend",
    "families",
    "load",
    "margins",
    "monitor",
    "play",
    "report",
    "resume",
    "study",
    "theory",
    "train",
]

# Imported on first use, so that `epic --help` and `gymnasium.make` stay quick.
_HOMES = {
    "api.calibrating": ("calibrate",),
    "api.exporting": ("export", "play"),
    "api.inspection": ("check", "families", "report"),
    "api.lifelong": ("Lifelong",),
    "api.margins": ("margins",),
    "api.monitoring": ("monitor",),
    "api.scoring": ("certify", "evaluate", "load"),
    "api.statistics": ("certify_returns",),
    "api.theory": ("theory",),
    "api.adapting": ("adapt",),
    "api.training": ("resume", "train"),
    "envs.fmus.plant": ("Plant",),
    "envs.robots.robot": ("Robot",),
    "progress": ("Progress", "StopTraining"),
    "methods.base": ("Learner", "MethodSpec", "Setup", "UpdateContext"),
    "methods.extension": ("extend",),
    "methods.penalty": ("Minibatch",),
    "rollouts.trajectory": ("Trajectory",),
    "schema": ("Section",),
    "policies.policy": ("Policy", "WorldPolicy"),
    "studies.study": ("study",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(_import_module(f"epic_rl.{home}"), name)
    raise AttributeError(f"module 'epic_rl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def _is_the_command() -> bool:
    program = _sys.argv[0] if _sys.argv else ""
    if program == "-m":  # Python is still looking for the module
        return _sys.orig_argv[-len(_sys.argv)].removeprefix("-m") == __name__
    return program.rpartition(_os.sep)[2] in ("epic", "epic.exe")


def _interrupted(*_: object) -> None:
    _os.write(2, b"Interrupted.\n")
    _os._exit(130)


# This file runs before any of the command's code, and the slow imports start here. Until the command's
# work begins there is nothing to save. A program that only imports the package keeps its own Ctrl-C.
if _is_the_command() and _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
    _signal.signal(_signal.SIGINT, _interrupted)
_import_module("epic_rl.envs.builtin").register_all()
