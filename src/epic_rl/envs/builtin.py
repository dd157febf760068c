"""The paper's 18 families, their environments' parameters, and their registration with Gymnasium."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import gymnasium

from epic_rl.errors import InputError, unknown


class Parameter(NamedTuple):
    nominal: float
    least: float = -math.inf
    is_angle: bool = False
    reward: str | None = None  # the only kind of reward under which it changes anything


_POSITIVE = 1e-6

CARTPOLE = {
    "cart_mass": Parameter(1.0, _POSITIVE),
    "pole_mass": Parameter(0.1, _POSITIVE),
    "pole_length": Parameter(0.5, _POSITIVE),
    "goal": Parameter(0.0, reward="distance"),
}
CARTPOLE_REWARDS = ("alive", "distance")
LANDER = {"main_engine_power": Parameter(13.0, 0.0), "side_engine_power": Parameter(0.6, 0.0)}
BODY_PARTS = ("torso_scale", "thigh_scale", "leg_scale", "foot_scale")
PLANAR_ROBOT = {"gravity_scale": Parameter(1.0, 0.0)} | dict.fromkeys(BODY_PARTS, Parameter(1.0, 0.01))
STEERED_ROBOT = {"gravity_scale": Parameter(1.0, 0.0), "direction": Parameter(0.0, is_angle=True)}


def complete(known: Mapping[str, Parameter], given: Mapping[str, Any]) -> dict[str, float]:
    """Check the given values, and fill in the nominal ones."""
    for name, value in given.items():
        if name not in known:
            raise unknown("parameter", name, known)
        if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"{name} cannot be {value!r}: it must be a finite number.")
        if value < known[name].least:
            raise InputError(f"{name} cannot be {value}: it must be at least {known[name].least:g}.")
    return {name: float(given.get(name, parameter.nominal)) for name, parameter in known.items()}


class Environment(NamedTuple):
    name: str
    entry_point: str
    parameters: Mapping[str, Parameter]
    # The declared return range is fixed_range + horizon × step_range.
    step_range: tuple[float, float]
    fixed_range: tuple[float, float] = (0, 0)
    rewards: tuple[str, ...] = ()  # the kinds that family.reward may choose
    is_traceable: bool = False  # its dynamics also run in JAX
    extra: tuple[str, str] | None = None  # a module that it needs, and the extra that installs that

    @property
    def is_robot(self) -> bool:
        return self.entry_point == ROBOT

    def idle_parameters(self, reward: str | None) -> set[str]:
        """Those that change nothing under this kind of reward."""
        return {name for name, parameter in self.parameters.items() if parameter.reward not in (None, reward)}

    def return_range(self, horizon: int, top_reward: float | None = None) -> list[float]:
        low = self.fixed_range[0] + horizon * self.step_range[0]
        high = self.fixed_range[1] + horizon * (top_reward or self.step_range[1])
        return [round(low, 6), round(high, 6)]


ROBOT = "epic_rl.envs.robots.env:RobotTask"
_CARTPOLE = Environment(
    "cartpole",
    "epic_rl.envs.sources.cartpole:CartPoleTask",
    CARTPOLE,
    step_range=(0, 1),
    rewards=CARTPOLE_REWARDS,
    is_traceable=True,
)
_LANDER = Environment(
    "lander",
    "epic_rl.envs.sources.lander:LanderTask",
    LANDER,
    step_range=(-0.3, 0),
    fixed_range=(-300, 350),
    extra=("Box2D", "lander"),
)
_CHEETAH = Environment("halfcheetah", ROBOT, PLANAR_ROBOT, step_range=(-1, 8))
_HOPPER = Environment("hopper", ROBOT, PLANAR_ROBOT, step_range=(-0.1, 4.5))
_WALKER = Environment("walker", ROBOT, PLANAR_ROBOT, step_range=(-0.1, 7))
_SWIMMER = Environment("swimmer", ROBOT, STEERED_ROBOT, step_range=(-0.4, 0.4), fixed_range=(-50, 50))
_ANT = Environment("ant", ROBOT, STEERED_ROBOT, step_range=(-3, 5))
_HUMANOID = Environment("humanoid", ROBOT, STEERED_ROBOT, step_range=(0, 8))


class BuiltIn(NamedTuple):
    environment: Environment
    horizon: int
    parameters: dict[str, Any]
    reward: str | None = None


def _uniform(**ends: tuple[float, float]) -> dict[str, Any]:
    return {name: {"uniform": list(pair)} for name, pair in ends.items()}


def _five_normals(
    means: list[float], std: float, weights: tuple[float, ...] = (0.15, 0.18, 0.34, 0.18, 0.15)
) -> dict[str, Any]:
    return {"mixture": [{"normal": [mean, std]} for mean in means], "weights": list(weights)}


_CARTPOLE_UNIFORM = _uniform(cart_mass=(1, 5), pole_mass=(0.1, 0.5), pole_length=(0.3, 0.7))
_CARTPOLE_GMM = {
    "cart_mass": _five_normals([1, 2, 3, 4, 5], 0.1),
    "pole_mass": _five_normals([0.1, 0.2, 0.3, 0.4, 0.5], 0.01, (0.34, 0.18, 0.18, 0.15, 0.15)),
    "pole_length": _five_normals([0.3, 0.4, 0.5, 0.6, 0.7], 0.01),
}
_LANDER_UNIFORM = _uniform(main_engine_power=(3, 20), side_engine_power=(0.15, 0.95))
_LANDER_GMM = {
    "main_engine_power": _five_normals([11, 12, 13, 14, 15], 0.1),
    "side_engine_power": _five_normals([0.45, 0.55, 0.65, 0.75, 0.85], 0.01),
}
_GRAVITY = _uniform(gravity_scale=(0.5, 1.5))
_BODY_PARTS = _uniform(**dict.fromkeys(BODY_PARTS, (0.5, 1.5)))
_ANY_DIRECTION = _uniform(direction=(0, math.tau))

FAMILIES = {
    "cartpole-uniform": BuiltIn(_CARTPOLE, 200, _CARTPOLE_UNIFORM, "alive"),
    "cartpole-gmm": BuiltIn(_CARTPOLE, 200, _CARTPOLE_GMM, "alive"),
    "cartpole-mass-0.5": BuiltIn(_CARTPOLE, 200, {"cart_mass": {"normal": [0.5, 0.1], "min": 1e-3}}, "alive"),
    "cartpole-mass-1.0": BuiltIn(_CARTPOLE, 200, {"cart_mass": {"normal": [1.0, 0.1], "min": 1e-3}}, "alive"),
    "cartpole-goal-0.1": BuiltIn(_CARTPOLE, 200, {"goal": {"normal": [0, 0.1]}}, "distance"),
    "cartpole-goal-0.5": BuiltIn(_CARTPOLE, 200, {"goal": {"normal": [0, 0.5]}}, "distance"),
    "lunarlander-uniform": BuiltIn(_LANDER, 1000, _LANDER_UNIFORM),
    "lunarlander-gmm": BuiltIn(_LANDER, 1000, _LANDER_GMM),
    "swimmer-uniform": BuiltIn(_SWIMMER, 1000, _uniform(direction=(0, math.pi))),
    "ant-direction": BuiltIn(_ANT, 200, _ANY_DIRECTION),
    "ant-forward-backward": BuiltIn(_ANT, 200, {"direction": {"choice": [0.0, math.pi]}}),
    "humanoid-direction": BuiltIn(_HUMANOID, 200, _ANY_DIRECTION),
    "halfcheetah-gravity": BuiltIn(_CHEETAH, 1000, _GRAVITY),
    "hopper-gravity": BuiltIn(_HOPPER, 1000, _GRAVITY),
    "walker-gravity": BuiltIn(_WALKER, 1000, _GRAVITY),
    "halfcheetah-bodyparts": BuiltIn(_CHEETAH, 1000, _BODY_PARTS),
    "hopper-bodyparts": BuiltIn(_HOPPER, 1000, _BODY_PARTS),
    "walker-bodyparts": BuiltIn(_WALKER, 1000, _BODY_PARTS),
}


def family_named(name: str) -> BuiltIn:
    if name not in FAMILIES:
        raise unknown("family", name, FAMILIES)
    return FAMILIES[name]


def gymnasium_id(name: str) -> str:
    return f"epic/{name}-v0"


def register_all() -> None:
    for name, family in FAMILIES.items():
        arguments = {}
        if family.reward:
            arguments["reward"] = family.reward
        if family.environment.is_robot:
            arguments["robot"] = family.environment.name
        gymnasium.register(
            gymnasium_id(name),
            family.environment.entry_point,
            max_episode_steps=family.horizon,
            kwargs=arguments,
        )
