"""Scoring a controller that is not a world policy: the user's own code, or an ONNX model."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from inspect import signature
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from epic_rl.envs.contract import BrokenEpisodeError, CheckedEnv, called, read
from epic_rl.envs.factory import imported, module_of
from epic_rl.envs.source import hash_of, source_files
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.errors import EpisodeError, InputError, located, unknown
from epic_rl.policies.spaces import entries, flattened, is_supported
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.training.evaluators import EvalResults


class Controller(Protocol):
    @property
    def words(self) -> str: ...

    def begin(self, task: Task) -> Callable[[CheckedEnv], Any]:
        """For one episode: from the environment's latest step to an action."""


class PythonController(NamedTuple):
    """A function, an object with `act`, or a class of either, of which each episode gets a new instance."""

    given: Any
    name: str = "the given policy"

    @property
    def words(self) -> str:
        return f"{self.name}, provided that it carries nothing from one episode to the next"

    def begin(self, task: Task) -> Callable[[CheckedEnv], Any]:
        own = called("controller", self.given) if isinstance(self.given, type) else self.given
        if hasattr(own, "reset"):
            called("controller", own.reset)
        act = getattr(own, "act", own)
        return lambda env: called("controller", act, deepcopy(env.observation))


def named_controller(name: str, folder: str) -> tuple[PythonController, str | None]:
    """The controller that module:name stands for, and the hash of its code."""
    module, own = imported(module_of(name), folder, f"the controller {name!r}"), name.rpartition(":")[2]
    if not hasattr(module, own):
        raise unknown(
            f"controller in {module.__name__}", own, [each for each in vars(module) if each[0] != "_"]
        )
    given, code = getattr(module, own), hash_of(source_files(module.__name__).values())
    try:
        instance = given() if isinstance(given, type) else given
        signature(getattr(instance, "act", instance)).bind("observation")
    except Exception as error:
        raise InputError(
            f"{name} cannot act ({located(error)}). Give a function from an observation to an action, "
            "an object with act(observation), or a class of those that needs no arguments."
        ) from None
    return PythonController(given, f"the controller {name} (code {code})"), code


class ControllerEvaluator:
    """It plays on the family's Gymnasium environment, in this process."""

    batch_size = 10

    def __init__(self, controller: Controller, simulator: GymnasiumSimulator) -> None:
        self._controller, self.simulator, self._left_bounds = controller, simulator, False

    @property
    def words(self) -> str:
        words = self._controller.words
        if self._left_bounds:
            words += ", with actions that left the action space's bounds and were passed on unclipped"
        return words

    def play(self, specs: Sequence[EpisodeSpec], fail_fast: bool = False) -> EvalResults:
        *columns, actions = zip(*(self._episode(spec, fail_fast) for spec in specs), strict=True)
        return EvalResults.of(specs, self.simulator.horizon, columns, actions.__getitem__)

    def _episode(self, spec: EpisodeSpec, fail_fast: bool) -> tuple[Any, ...]:
        env, total, costs, actions = CheckedEnv(self.simulator.cost_key), 0.0, [], []
        with env.opened(self.simulator.open_env(spec.task)):
            observations = env.build().observation_space
            act = self._controller.begin(spec.task)
            env.reset(spec.randomness()[0])
            while True:
                if is_supported(observations):
                    read(flattened, observations, env.observation)
                if env.terminated or env.truncated or env.steps == self.simulator.horizon:
                    break
                # Copies, since either side may edit in place what the other still holds.
                actions.append(deepcopy(act(env)))
                self._require_action(env.env.action_space, actions[-1])
                env.step(deepcopy(actions[-1]))
                total += env.reward
                costs += [] if math.isnan(env.cost) else [env.cost]
        if fail_fast and env.fault:
            raise EpisodeError(spec.blame(env.fault))
        return (
            total,
            env.steps,
            env.terminated,
            sum(costs) if costs else math.nan,
            env.success,
            env.fault,
            actions,
        )

    def _require_action(self, space: spaces.Space, action: Any) -> None:
        if not is_supported(space) or space.shape is None:
            return
        try:
            values = entries(space, action, "action")
        except InputError as error:
            advice = " If it returns (action, state), pass on only the action." * isinstance(action, tuple)
            raise InputError(f"The controller's {error}.{advice}") from None
        if not np.isfinite(values).all():
            raise BrokenEpisodeError("the controller returned an action with NaN or infinity")
        if isinstance(space, spaces.Box):
            cast = values.astype(np.result_type(space.dtype, np.float32))
            self._left_bounds |= bool(((cast < space.low.ravel()) | (cast > space.high.ravel())).any())
