"""The parameters of the built-in environments: nominal values and what is possible."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from epic_rl.errors import InputError, unknown


class Parameter(NamedTuple):
    nominal: float
    least: float = -math.inf


_POSITIVE = 1e-6

CARTPOLE = {
    "cart_mass": Parameter(1.0, _POSITIVE),
    "pole_mass": Parameter(0.1, _POSITIVE),
    "pole_length": Parameter(0.5, _POSITIVE),
    "goal": Parameter(0.0),
}
LANDER = {"main_engine_power": Parameter(13.0, 0.0), "side_engine_power": Parameter(0.6, 0.0)}
BODY_PARTS = ("torso_scale", "thigh_scale", "leg_scale", "foot_scale")
PLANAR_ROBOT = {"gravity_scale": Parameter(1.0, 0.0)} | dict.fromkeys(BODY_PARTS, Parameter(1.0, 0.01))
STEERED_ROBOT = {"gravity_scale": Parameter(1.0, 0.0), "direction": Parameter(0.0)}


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
