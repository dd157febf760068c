"""An FMU and the rules of its task, as a source of Gymnasium environments."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from epic_rl.envs.fmus.plant import Plant
from epic_rl.envs.fmus.unit import Instance, Unit
from epic_rl.envs.sources import EnvSource, Signature
from epic_rl.errors import InputError


@dataclass(frozen=True)
class FmuSource(EnvSource):
    path: Path
    unit: Unit
    plant: type[Plant]

    def __post_init__(self) -> None:
        plant = self.plant
        if not (isinstance(plant.inputs, Mapping) and plant.inputs and plant.outputs):
            raise InputError(
                f"{plant.__name__} must name the FMU's variables, as in inputs = {{'pump': (0, 1)}} and "
                "outputs = ['level']."
            )
        variables = self.unit.variables
        settable = [
            name
            for name, each in variables.items()
            if each.causality == "input" or each.variability == "tunable"
        ]
        self.unit.require_among(plant.inputs, settable, "input")
        self.unit.require_among(plant.outputs, variables, "variable")
        if not self.step_size > 0:
            raise InputError(f"Give {plant.__name__} a step_size above zero, in seconds.")

    @property
    def step_size(self) -> float:
        return (self.unit.step_size or 0.0) if self.plant.step_size is None else self.plant.step_size

    def signature(self) -> Signature:
        starts = self.unit.starts
        return Signature({name: start for name, start in starts.items() if name not in self.plant.inputs})

    def make(self, arguments: Mapping[str, Any]) -> gymnasium.Env:
        return FmuEnv(self, arguments, _observation_space(self))

    def code(self) -> Callable[..., Any]:
        return self.plant

    def files(self) -> list[Path]:
        return [self.path]

    def unpacked(self) -> Path:
        return Path(self.unit.folder)


@cache
def _observation_space(source: FmuSource) -> spaces.Box:
    size = len(source.plant.outputs)
    if source.plant.observe is not Plant.observe:
        with closing(FmuEnv(source, {}, spaces.Box(-np.inf, np.inf, (size,)))) as env:
            size = len(env.reset(seed=0)[0])
    return spaces.Box(-np.inf, np.inf, (size,), np.float64)


class FmuEnv(gymnasium.Env):
    """Each episode has its own instance of the FMU, since few FMUs reset all of their state."""

    def __init__(self, source: FmuSource, parameters: Mapping[str, float], observations: spaces.Box) -> None:
        self._source = source
        self._parameters = parameters
        self._instance: Instance | None = None
        low, high = np.array(list(source.plant.inputs.values()), np.float32).T
        self.action_space = spaces.Box(low, high)
        self.observation_space = observations

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.close()
        self._plant = plant = self._source.plant()
        starts = dict(plant.start(self.np_random))
        if options and "observation" in options:
            starts |= plant.state_of(options["observation"]) or {}
        unit = self._source.unit
        unit.require_among(starts, unit.starts, "start value")
        for name in sorted(starts.keys() & self._parameters.keys()):
            raise InputError(f"{name!r} is set by both the family and {type(plant).__name__}. Keep one.")
        self._instance = Instance(unit, {**self._parameters, **starts})
        self._steps = 0
        return self._observation(self._instance.get([*plant.inputs, *plant.outputs])), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        assert self._instance is not None
        plant = self._plant
        inputs = dict(zip(plant.inputs, np.asarray(action).tolist(), strict=True))
        self._instance.set(inputs)
        self._instance.step(self._steps * self._source.step_size, self._source.step_size)
        self._steps += 1
        values = inputs | self._instance.get(plant.outputs)
        # A comparison with NaN is false, so a rule would pass over an output that is not observed.
        if not np.isfinite(list(values.values())).all():
            raise ArithmeticError(f"an output of {self._source.unit.name} is NaN or infinite")
        cost = plant.cost(values)
        info = {} if cost is None else {"cost": float(cost)}
        return self._observation(values), plant.reward(values), plant.terminated(values), False, info

    def _observation(self, values: Mapping[str, float]) -> np.ndarray:
        return np.array(self._plant.observe(values), float)

    def close(self) -> None:
        instance, self._instance = self._instance, None
        if instance:
            instance.close()
