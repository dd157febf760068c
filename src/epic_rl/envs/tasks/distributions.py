"""How one parameter varies from task to task, as written in a family's file."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from epic_rl.errors import InputError, unknown

_DEEPEST = 8


@dataclass(frozen=True)
class Distribution:
    # From a generator and the task's position in the stream to a value.
    draw: Callable[[np.random.Generator, int], Any]
    # Values that span it, for trying an environment before training.
    examples: list[Any]
    description: str
    iid: bool = True
    # The value below which a share of it lies. Only a distribution with one can be correlated with others.
    quantile: Callable[[float], Any] | None = None
    # For a switch between distributions that stay as they are: from which task on each holds, and what it is.
    stretches: Mapping[int, str] | None = None


def parse_distribution(key: str, written: Any, depth: int = 0) -> Distribution:
    if not isinstance(written, Mapping):
        return _constant(_Form(key, {"constant": written}, "constant", depth))
    kinds = [name for name in written if name in _KINDS]
    if not kinds:
        raise InputError(f"{key}: {unknown('distribution', next(iter(written), ''), _KINDS)}")
    if len(kinds) > 1 or depth > _DEEPEST:
        raise InputError(f"{key} must be one distribution, nested at most {_DEEPEST} deep.")
    build, options = _KINDS[kinds[0]]
    for name in written:
        if name not in (*kinds, *options):
            raise InputError(f"{key}: {unknown(f'option of {kinds[0]}', name, options)}")
    return build(_Form(key, written, kinds[0], depth))


def is_constant(written: Any) -> bool:
    return not isinstance(written, Mapping) or "constant" in written


def nested_values(table: Mapping[str, Any], depth: int = 0) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value or distribution in a table, with the keys that lead to it."""
    for key, written in table.items():
        if isinstance(written, Mapping) and not written:
            yield (key,), {"constant": {}}
        elif isinstance(written, Mapping) and depth < _DEEPEST and not _means_a_distribution(written):
            yield from (((key, *keys), value) for keys, value in nested_values(written, depth + 1))
        else:
            yield (key,), written


def _means_a_distribution(written: Mapping[str, Any]) -> bool:
    """A misspelt one counts, so that it is refused and not passed on as a table."""
    lists = (str(key).lower() for key, value in written.items() if isinstance(value, list | tuple))
    return any(key in _KINDS for key in written) or any(
        get_close_matches(key, _KINDS, 1, 0.8) for key in lists
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


@dataclass(frozen=True)
class _Form:
    """One written distribution, with ways to read its fields."""

    key: str
    written: Mapping[str, Any]
    kind: str
    depth: int

    def require(self, condition: object, need: str) -> None:
        if not condition:
            raise InputError(
                f"{self.key} cannot be {repr(dict(self.written))[:120]}: {self.kind} needs {need}."
            )

    def items(self) -> list[Any]:
        items = self.written[self.kind]
        self.require(isinstance(items, list | tuple) and items, "a list with something in it")
        return list(items)

    def pair(self, need: str) -> tuple[float, float]:
        items = self.items()
        self.require(len(items) == 2 and all(map(_is_number, items)), f"two finite numbers, {need}")
        return float(items[0]), float(items[1])

    def parts(self) -> list[Distribution]:
        key = f"{self.key}.{self.kind}"
        return [
            parse_distribution(f"{key}[{i}]", part, self.depth + 1) for i, part in enumerate(self.items())
        ]

    def count(self, name: str, default: int | None = None) -> int:
        value = self.written.get(name, default)
        self.require(type(value) is int and value >= 1, f"{name} = a whole number of tasks")
        return int(value)


def _constant(form: _Form) -> Distribution:
    value = form.written["constant"]
    form.require(value == value, "a value other than NaN")
    return Distribution(lambda rng, position: value, [value], repr(value), quantile=lambda share: value)


def _continuous(quantile: Callable[[float], float], examples: list[float], description: str) -> Distribution:
    return Distribution(lambda rng, _: quantile(rng.random()), examples, description, quantile=quantile)


def _uniform(form: _Form) -> Distribution:
    low, high = form.pair("[low, high]")
    form.require(low <= high, "the lower end first")
    return _continuous(
        lambda share: low + (high - low) * share, [low, high], f"uniform on [{low:g}, {high:g}]"
    )


def _log_uniform(form: _Form) -> Distribution:
    low, high = form.pair("[low, high]")
    form.require(0 < low <= high, "ends above zero, the lower first")

    def quantile(share: float) -> float:
        return min(max(math.exp(math.log(low) + (math.log(high) - math.log(low)) * share), low), high)

    return _continuous(quantile, [low, high], f"log-uniform on [{low:g}, {high:g}]")


def _normal(form: _Form) -> Distribution:
    mean, std = form.pair("[mean, standard deviation]")
    form.require(std > 0, "a standard deviation above zero")
    low, high = _limits(form)
    description = f"normal with mean {mean:g} and sd {std:g}"
    return _within(form, _normal_quantile(form, mean, std, low, high), description)


def _log_normal(form: _Form) -> Distribution:
    median, log_std = form.pair("[median, standard deviation of the logarithm]")
    form.require(
        median > 0 and 0 < log_std < 30, "a median above zero, and a standard deviation from 0 to 30"
    )
    low, high = (math.log(end) if end > 0 else -math.inf for end in _limits(form))
    log_quantile = _normal_quantile(form, math.log(median), log_std, low, high)
    description = f"log-normal with median {median:g} and sd {log_std:g} in the logarithm"
    return _within(form, lambda share: math.exp(log_quantile(share)), description)


def _limits(form: _Form) -> tuple[float, float]:
    given = {end: form.written[end] for end in ("min", "max") if end in form.written}
    form.require(all(map(_is_number, given.values())), "finite numbers for min and max")
    return given.get("min", -math.inf), given.get("max", math.inf)


def _normal_quantile(
    form: _Form, mean: float, std: float, low: float, high: float
) -> Callable[[float], float]:
    from scipy.special import ndtr, ndtri  # it would slow the start of every worker

    first, last = (min(max(float(ndtr((end - mean) / std)), 1e-16), 1 - 1e-16) for end in (low, high))
    form.require(last - first > 1e-6, "min below max, with some of its probability between them")
    return lambda share: float(mean + std * ndtri(first + share * (last - first)))


def _within(form: _Form, quantile: Callable[[float], float], description: str) -> Distribution:
    low, high = _limits(form)
    if form.written.keys() & {"min", "max"}:
        description += f" within [{low:g}, {high:g}]"

    def clipped(share: float) -> float:
        return float(min(max(quantile(share), low), high))

    return _continuous(clipped, [clipped(1e-6), clipped(1 - 1e-6)], description)


def _weighted(form: _Form, parts: list[Distribution]) -> Distribution:
    weights = form.written.get("weights", [1] * len(parts))
    are_numbers = isinstance(weights, list | tuple) and all(_is_number(w) and w >= 0 for w in weights)
    form.require(
        are_numbers and len(weights) == len(parts) and sum(weights), "a weight from 0 up for each entry"
    )
    edges = [edge / sum(weights) for edge in accumulate(weights)][:-1]
    description = f"one of ({_listed(parts)})"
    if "weights" in form.written:
        description += f" with weights {list(weights[:6])}"
    return Distribution(
        lambda rng, position: parts[bisect_right(edges, rng.random())].draw(rng, position),
        _examples([part for part, weight in zip(parts, weights, strict=True) if weight]),
        description,
        iid=all(part.iid for part in parts),
    )


def _choice(form: _Form) -> Distribution:
    return _weighted(form, [parse_distribution(form.key, {"constant": value}) for value in form.items()])


def _drift(form: _Form) -> Distribution:
    parts = form.parts()
    over = form.count("over")
    form.require(len(parts) == 2 and all(map(_is_number, _examples(parts))), "[first, last], both numeric")

    def draw(rng: np.random.Generator, position: int) -> float:
        share = min(position / max(over - 1, 1), 1.0)
        return float((1 - share) * parts[0].draw(rng, position) + share * parts[1].draw(rng, position))

    description = f"drifting from {parts[0].description} to {parts[1].description} over {over} tasks"
    return Distribution(draw, _examples(parts), description, iid=False)


def _switch(form: _Form) -> Distribution:
    parts = form.parts()
    at = form.written.get("at")
    times: Any = at if isinstance(at, list | tuple) else [at]
    rising = all(type(time) is int for time in times) and all(a < b for a, b in pairwise([0, *times]))
    form.require(rising and len(times) == len(parts) - 1, "at = the rising task numbers of its switches")
    stretches = dict(zip([0, *times], map(repr, form.items()), strict=True))
    return Distribution(
        lambda rng, position: parts[bisect_right(times, position)].draw(rng, position),
        _examples(parts),
        f"switching through ({_listed(parts)}) at tasks {list(times[:6])}",
        iid=False,
        stretches=stretches if all(part.iid for part in parts) else None,
    )


def _cycle(form: _Form) -> Distribution:
    parts = form.parts()
    every = form.count("every", 1)
    return Distribution(
        lambda rng, position: parts[position // every % len(parts)].draw(rng, position),
        _examples(parts),
        f"cycling through ({_listed(parts)}) every {every} tasks",
        iid=False,
    )


def _examples(parts: list[Distribution]) -> list[Any]:
    return [example for part in parts for example in part.examples]


def _listed(parts: list[Distribution]) -> str:
    more = [f"and {len(parts) - 6} more"] if len(parts) > 6 else []
    return "; ".join([part.description for part in parts[:6]] + more)


_KINDS: dict[str, tuple[Callable[[_Form], Distribution], tuple[str, ...]]] = {
    "constant": (_constant, ()),
    "uniform": (_uniform, ()),
    "log_uniform": (_log_uniform, ()),
    "normal": (_normal, ("min", "max")),
    "log_normal": (_log_normal, ("min", "max")),
    "choice": (_choice, ("weights",)),
    "mixture": (lambda form: _weighted(form, form.parts()), ("weights",)),
    "drift": (_drift, ("over",)),
    "switch": (_switch, ("at",)),
    "cycle": (_cycle, ("every",)),
}
