"""The user's own code as a controller: a function, an object with `act`, or a class of either."""

import sys
from collections.abc import Callable
from functools import partial
from importlib.util import module_from_spec
from inspect import signature
from types import ModuleType
from typing import Any
from weakref import WeakSet

from gymnasium import spaces

from epic_rl.controllers.foreign import Act, ForeignController, Signals
from epic_rl.controllers.randomness import OwnRandomness
from epic_rl.envs.contract import called
from epic_rl.envs.generators import Generator, held_generators
from epic_rl.envs.tasks import Task
from epic_rl.envs.user_files import UserFiles, modules_of
from epic_rl.errors import InputError, located, unknown
from epic_rl.user_code.names import imported, module_of

_INPUTS = ("reward", "task", "mask")
_PLAYED: WeakSet[ModuleType] = WeakSet()


class PythonProgram:
    """A class gets a new instance for each episode. `reset` is called first, where there is one."""

    may_keep_state = True

    def __init__(self, given: Any, inputs: tuple[str, ...]) -> None:
        self._given = given
        self._inputs = inputs
        self._randomness = OwnRandomness(_lasting_generators(given))

    def begin(self, task: Task, seed: int) -> Act:
        randomness = self._randomness
        randomness.seed(seed)
        with randomness.in_use():
            instance = called("controller", self._given) if isinstance(self._given, type) else self._given
            if hasattr(instance, "reset"):
                called("controller", instance.reset)
        function = getattr(instance, "act", instance)

        def act(signals: Signals) -> Any:
            offered = {"reward": signals.reward, "task": task.parameters, "mask": signals.mask}
            named = {name: offered[name] for name in self._inputs}
            with randomness.in_use():
                return called("controller", function, signals.observation, **named)

        return act


def _lasting_generators(given: Any) -> list[Generator]:
    """Those that outlast an episode give new noise in each, and so may as well be seeded for each."""
    holders = [given, getattr(given, "__self__", None)]
    holders += [cell.cell_contents for cell in getattr(given, "__closure__", None) or ()]
    code = getattr(given, "act", given)
    names = getattr(getattr(code, "__code__", None), "co_names", ())
    holders += [code.__globals__[name] for name in names if name in code.__globals__]
    holders = [holder for holder in holders if not isinstance(holder, ModuleType)]
    for holder in holders:
        for value in (holder, *getattr(holder, "__dict__", {}).values()):
            if isinstance(value, spaces.Space):
                value.np_random  # noqa: B018 (a space makes its generator on first use)
    return [generator for holder in holders for _, generator in held_generators(holder, "")]


def given_controller(given: Any, name: str, action_space: spaces.Space) -> ForeignController:
    files = UserFiles(modules_of(given))
    inputs = _inputs_asked_by(given, name)
    load = partial(PythonProgram, given, inputs)
    return ForeignController(load, action_space, inputs, "the given policy", files, is_callers_object=True)


def named_controller(name: str, folder: str, action_space: spaces.Space) -> ForeignController:
    """The one that module:name stands for."""
    given = _named_in_module(name, folder)
    files = UserFiles([module_of(name), *modules_of(given)])
    inputs = _inputs_asked_by(given, name)
    load = partial(_named_program, name, folder, inputs)
    return ForeignController(load, action_space, inputs, f"the controller {name}", files)


def _named_program(name: str, folder: str, inputs: tuple[str, ...]) -> PythonProgram:
    """A module that has played in this process before may have kept state, so its code is run anew."""
    module_name = module_of(name)
    module = sys.modules.get(module_name)
    if module is None or module not in _PLAYED or module.__spec__ is None:
        given = _named_in_module(name, folder)
        _PLAYED.add(sys.modules[module_name])
        return PythonProgram(given, inputs)
    spec: Any = module.__spec__
    fresh = module_from_spec(spec)
    with OwnRandomness().in_use():
        called("controller", spec.loader.exec_module, fresh)
    return PythonProgram(getattr(fresh, name.rpartition(":")[2]), inputs)


def _named_in_module(name: str, folder: str) -> Any:
    """What module:name stands for."""
    with OwnRandomness().in_use():  # a module may seed the process's generators as it is imported
        module = imported(module_of(name), folder, f"the controller {name!r}")
    attribute = name.rpartition(":")[2]
    if not hasattr(module, attribute):
        public = [each for each in vars(module) if not each.startswith("_")]
        raise unknown(f"controller in {module.__name__}", attribute, public)
    return getattr(module, attribute)


def _inputs_asked_by(given: Any, name: str) -> tuple[str, ...]:
    """Which of reward, task and mask its `act` names after the observation."""
    try:
        with OwnRandomness().in_use():
            instance = given() if isinstance(given, type) else given
        function: Callable[..., Any] = getattr(instance, "act", instance)
        accepted = signature(function)
        inputs = tuple(each for each in _INPUTS if each in list(accepted.parameters)[1:])
        accepted.bind("observation", **dict.fromkeys(inputs))
    except (Exception, SystemExit) as error:
        if isinstance(error, ValueError) and "no signature" in str(error):  # as for a function in C
            return ()
        raise InputError(
            f"{name} cannot act ({located(error)}). Give a function from an observation to an action, "
            "an object with act(observation), or a class of those that needs no arguments."
        ) from None
    return inputs
