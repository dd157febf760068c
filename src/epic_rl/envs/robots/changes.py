"""What [family.physics] says: which field of which parts changes, and how."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from epic_rl.errors import InputError, unknown

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "set": lambda old, value: value,
    "scale": lambda old, value: old * value,
    "add": lambda old, value: old + value,
}
AXES = ("x", "y", "z")


class _Field(NamedTuple):
    # The compiler works some values out from others, and each is changed after those that it follows from.
    stage: int
    least: float = 0.0


def _vector(name: str, stage: int) -> dict[str, _Field]:
    names = [name, *(f"{name}_{axis}" for axis in AXES)]
    return dict.fromkeys(names, _Field(stage, least=-math.inf))


_FIELDS = {
    "body": {
        "mass": _Field(stage=1, least=1e-12),
        "inertia": _Field(stage=2, least=1e-15),
        **_vector("com", stage=2),
        "push": _Field(stage=0),
    },
    "geom": {"size": _Field(stage=0), "friction": _Field(stage=0)},
    "joint": {
        "armature": _Field(stage=0),
        "frictionloss": _Field(stage=0),
        "damping": _Field(stage=3),
        "stiffness": _Field(stage=3),
    },
    "actuator": {
        "gear": _Field(stage=0, least=-math.inf),
        "gain": _Field(stage=3, least=-math.inf),
        "kp": _Field(stage=3),
        "kv": _Field(stage=4),
    },
    "option": {**_vector("gravity", stage=0), "push_interval": _Field(stage=0, least=1e-6)},
}


class Change(NamedTuple):
    key: str
    kind: str
    pattern: str
    field: str
    operation: str
    value: np.ndarray  # one number, or a list for the leading entries

    @property
    def neutral(self) -> "Change":
        """The same edit by an amount that changes nothing."""
        if self.operation == "scale":
            return self._replace(value=np.ones_like(self.value))
        return self._replace(operation="add", value=np.zeros_like(self.value))

    def error(self, problem: str) -> InputError:
        return InputError(f"family.physics.{self.key} {problem}")

    def matches(self, name: str) -> bool:
        return name == self.pattern or fnmatchcase(name, self.pattern)

    def matching(self, names: Sequence[str]) -> list[int]:
        found = [index for index, name in enumerate(names) if self.matches(name)]
        if not found:
            raise self.error(f"matches nothing. {unknown(self.kind, self.pattern, filter(None, names))}")
        return found

    def applied(self, old: Any, whose: str, entries: Iterable[int] = (0,)) -> np.ndarray:
        """The new vector. `entries` are those that one number changes."""
        old = np.array(old, float, ndmin=1)
        if self.value.size > len(old):
            raise self.error(f"cannot take {self.value.size} numbers.")
        indices = list(range(self.value.size) if self.value.ndim else entries)
        new = old.copy()
        new[indices] = _OPERATIONS[self.operation](old[indices], self.value)
        impossible = new[(new != old) & (new < _FIELDS[self.kind][self.field].least)]
        if impossible.size:
            raise self.error(
                f"would make the {self.field} of {whose} {impossible.min():.6g}, which is impossible. "
                "Narrow its range."
            )
        return new

    def applied_to_number(self, old: float, whose: str) -> float:
        return float(self.applied(old, whose)[0])


def changes_of(physics: Mapping[str, Mapping[str, Any]]) -> list[Change]:
    """From one task's values, such as {"body.torso.mass": {"scale": 1.1}}, in the order of applying them."""
    changes = [
        _parsed(key, operation, value)
        for key, operations in physics.items()
        for operation, value in operations.items()
    ]
    return sorted(changes, key=_order)


def _order(change: Change) -> tuple[int, int, str]:
    stage = _FIELDS[change.kind][change.field].stage
    return stage, list(_OPERATIONS).index(change.operation), change.key


def _parsed(key: str, operation: str, value: Any) -> Change:
    kind, _, rest = key.partition(".")
    pattern, _, field = rest.rpartition(".")
    if kind not in _FIELDS:
        raise InputError(f"family.physics.{key}: {unknown('kind', kind, _FIELDS)}")
    if field not in _FIELDS[kind]:
        raise InputError(f"family.physics.{key}: {unknown(f'field of a {kind}', field, _FIELDS[kind])}")
    takes_a_name = kind != "option"
    if bool(pattern) != takes_a_name:
        raise InputError(f"family.physics.{key} must be written as kind.name.field, or as option.field.")
    if operation not in _OPERATIONS:
        raise InputError(f"family.physics.{key}: {unknown('operation', operation, _OPERATIONS)}")
    numbers = value if isinstance(value, list | tuple) else [value]
    if not (numbers and all(map(_is_number, numbers))):
        raise InputError(f"family.physics.{key} cannot be {value!r}: it must be a number or a list of them.")
    return Change(key, kind, pattern, field, operation, np.array(value, float))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
