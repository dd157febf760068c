"""What is fitted: each parameter that a family draws at random, with the family as its first guess."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from epic_rl.envs.effects import is_real
from epic_rl.envs.family import Family
from epic_rl.errors import InputError, unknown
from epic_rl.seeding import Purpose, Seeds

LAG = "effects.action_lag"
DEFAULT_ACTION = "effects.default_action"
_MOST_LAG = 0.99
_GUESSED_TASKS = 400
_PRIOR_WIDTHS = 10  # the fit may leave the guess, which only settles what the logs do not
_LOG_PRIOR_STD = (0.5, 2.0)
_FURTHER_DELAYS = 2


@dataclass(frozen=True)
class Number:
    """Its coordinate is its logarithm if it is positive, so that a fixed ratio is a straight line."""

    name: str
    is_log: bool
    guess: float  # as a coordinate, like all that follow
    guess_std: float
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of(cls, name: str, drawn: Sequence[float], least: float) -> "Number":
        is_log = least > 0 and name != LAG
        coordinates = np.log(drawn) if is_log else np.array(drawn, float)
        low = 0.0 if name == LAG or least == 0 else -math.inf
        high = _MOST_LAG if name == LAG else math.inf
        return cls(name, is_log, float(coordinates.mean()), float(coordinates.std()), low, high)

    @property
    def prior_std(self) -> float:
        wide = _PRIOR_WIDTHS * self.guess_std
        return max(float(np.clip(wide, *_LOG_PRIOR_STD)), 2 * self.guess_std) if self.is_log else wide

    @property
    def useful_std(self) -> float:
        """An estimate that is less sure than this adds nothing to the guess."""
        return max(self.guess_std, self.prior_std / _PRIOR_WIDTHS)

    def value(self, coordinate: float) -> float:
        bounded = min(max(float(coordinate), self.low), self.high)
        return math.exp(min(bounded, 700)) if self.is_log else bounded


@dataclass(frozen=True)
class Choice:
    """Whole numbers and words are tried in turn."""

    name: str
    options: list[Any]
    guess: Any


@dataclass(frozen=True)
class Unknowns:
    numbers: Sequence[Number]  # of a machine
    choices: Sequence[Choice]
    per_episode: Sequence[Number]
    noises: Sequence[str]  # the sensors' noise is what the fit leaves unexplained
    by_chance: Sequence[str]  # drawn at random, but no replay can show them
    others: Mapping[str, Any]  # a value for each parameter that is not fitted

    @classmethod
    def of(cls, family: Family, per_episode: Sequence[str]) -> "Unknowns":
        stream = family.stream
        seeds = Seeds(0, Purpose.CHECK)
        tasks = [stream.task(seeds, index, _GUESSED_TASKS).parameters for index in range(_GUESSED_TASKS)]
        numbers, choices, noises, by_chance = [], [], [], []
        for name in stream.names:
            drawn = [task[name] for task in tasks]
            if len(set(map(repr, drawn))) == 1:
                continue
            if name.startswith("effects.observation_noise"):
                noises.append(name)
            elif name not in per_episode and _is_chance(name):
                by_chance.append(name)
            elif _is_continuous(name, drawn, family.signature.defaults.get(name)):
                numbers.append(Number.of(name, drawn, least=min(stream.values(name))))
            else:
                choices.append(_choice(name, stream.examples(name), drawn))
        for name in set(per_episode).difference(number.name for number in numbers):
            error = unknown("parameter", name, [number.name for number in numbers])
            raise InputError(f"logs.per_episode needs numbers that the family draws at random. {error}")
        fitted = {number.name for number in numbers} | {choice.name for choice in choices}
        return cls(
            numbers=[number for number in numbers if number.name not in per_episode],
            choices=choices,
            per_episode=[number for number in numbers if number.name in per_episode],
            noises=noises,
            by_chance=by_chance,
            others={name: value for name, value in tasks[0].items() if name not in fitted},
        )

    @property
    def guess(self) -> dict[str, Any]:
        """A whole task."""
        numbers = [*self.numbers, *self.per_episode]
        return {**self.others, **values_of(numbers, field_of(numbers, "guess")), **self.guessed_choices}

    def left_to_chance(self, names: Sequence[str]) -> "Unknowns":
        return replace(
            self,
            numbers=[number for number in self.numbers if number.name not in names],
            by_chance=[*self.by_chance, *names],
            others={**self.others, **{name: self.guess[name] for name in names}},
        )

    def with_default_action(self, space: Any) -> "Unknowns":
        """Before its first action arrives, a real actuator may be off, and not at the middle of its range."""
        guess = self.guess
        is_late = any(name in guess for name in (LAG, "effects.action_delay"))
        if DEFAULT_ACTION in guess or not (is_late and is_real(space) and space.is_bounded()):
            return self
        middle = ((space.low + space.high) / 2).tolist()
        off = np.clip(0, space.low, space.high).tolist()
        if middle == off:
            return self
        return replace(self, choices=[*self.choices, Choice(DEFAULT_ACTION, [middle, off], guess=middle)])

    @property
    def guessed_choices(self) -> dict[str, Any]:
        return {choice.name: choice.guess for choice in self.choices}


def field_of(numbers: Sequence[Number], name: str) -> np.ndarray:
    return np.array([getattr(number, name) for number in numbers], float)


def values_of(numbers: Sequence[Number], coordinates: np.ndarray) -> dict[str, float]:
    return {number.name: number.value(each) for number, each in zip(numbers, coordinates, strict=True)}


def is_random_force(name: str) -> bool:
    is_push = name.startswith("physics.") and name.rsplit(".", 2)[1] in ("push", "push_interval")
    return is_push or name.startswith("effects.action_noise")


def _is_chance(name: str) -> bool:
    """The logged observation takes the place of a random start."""
    return is_random_force(name) or name.startswith("reset_options.")


def _is_continuous(name: str, drawn: Sequence[Any], default: Any) -> bool:
    if not all(type(value) in (int, float) for value in drawn):
        return False
    has_fraction = any(type(value) is float for value in drawn)
    return has_fraction or isinstance(default, float) or name.startswith("physics.")


def _choice(name: str, options: list[Any], drawn: list[Any]) -> Choice:
    if name in ("effects.action_delay", "effects.observation_delay"):
        options = list(range(max(min(options) - _FURTHER_DELAYS, 0), max(options) + _FURTHER_DELAYS + 1))
    elif all(type(value) is int for value in drawn):
        options = sorted(set(drawn))
    return Choice(name, options, guess=max(options, key=drawn.count))
