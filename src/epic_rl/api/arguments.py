"""An argument of the wrong type is refused by name. Numbers are checked as settings, later."""

import os
import reprlib
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from inspect import signature
from numbers import Real
from typing import Any, ParamSpec, TypeVar

import gymnasium

from epic_rl.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")


def _is(*kinds: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds)


def _is_names(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(name, str) for name in value)


def _is_pair(value: Any) -> bool:
    return isinstance(value, Collection) and len(value) == 2 and all(isinstance(end, Real) for end in value)


_PATH = (_is(str, os.PathLike), "a path")
_SPACE = (_is(gymnasium.Space), "a gymnasium.Space")
# A name means the same in every public function.
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(("run", "path", "out", "init", "onnx", "c", "video", "log"), _PATH),
    "family": (
        _is(str, os.PathLike, Mapping),
        'a built-in family\'s name, a TOML file, or a dictionary such as {"family": {"factory": MyEnv}}',
    ),
    "source": (_PATH[0], "a built-in study's name or the path of a TOML file"),
    "folders": (lambda value: all(map(_PATH[0], value)), "paths, each an argument: report(*folders)"),
    "settings": (_is_names, 'a dictionary such as {"train.tasks": 500}'),
    "task": (_is_names, 'a dictionary such as {"mass": 2.0}'),
    "return_range": (_is_pair, "two numbers, (low, high)"),
    "column": (_is(str), "a column's name"),
    "record": _PATH,
    "ray": (_is(str), "an address"),
    "on_progress": (callable, "a function"),
    "env": (_is(gymnasium.Env), "one gymnasium.Env"),
    "observation_space": _SPACE,
    "action_space": _SPACE,
}


def checked(function: Callable[P, R]) -> Callable[P, R]:
    accepted = signature(function)

    @wraps(function)
    def check(*arguments: P.args, **named: P.kwargs) -> R:
        for name, value in accepted.bind(*arguments, **named).arguments.items():
            is_default = value is accepted.parameters[name].default
            if name in _RULES and not (is_default or _RULES[name][0](value)):
                raise InputError(f"{name} cannot be {reprlib.repr(value)}: it must be {_RULES[name][1]}.")
        return function(*arguments, **named)

    return check
