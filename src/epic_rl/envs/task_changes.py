"""[family.changes]: a task that is drawn anew while its episode goes on.

The changes follow from the episode's seed. So episodes stay independent, and every certificate holds.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any

import gymnasium

from epic_rl.envs.attributes import set_attributes
from epic_rl.envs.effects import WithEffects

Parameters = Mapping[str, Any]
# From an episode's seed to each change: how many steps come before it, and the values that it sets.
Schedule = Callable[[int | None], Iterable[tuple[int, Parameters]]]
Sections = Callable[[Parameters], dict[str, dict[str, Any]]]

_NO_MORE: tuple[int, Parameters] = (-1, {})


class WithChanges(gymnasium.Wrapper):
    """`sections` lays out a task's values as [family] has them."""

    def __init__(self, env: gymnasium.Env, first: Parameters, schedule: Schedule, sections: Sections) -> None:
        super().__init__(env)
        self._first = first
        self._schedule = schedule
        self._sections = sections
        self._changed: Parameters = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._apply({name: self._first[name] for name in self._changed})
        self._changed = {}
        self._steps = 0
        self._changes = iter(self._schedule(seed))
        self._next = next(self._changes, _NO_MORE)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if self._steps == self._next[0]:
            self._changed = self._next[1]
            self._apply(self._changed)
            self._next = next(self._changes, _NO_MORE)
        self._steps += 1
        return self.env.step(action)

    def _apply(self, values: Parameters) -> None:
        new = self._sections(deepcopy(values))
        whole = self._sections({**self._first, **values})
        # Any other attribute may be the environment's state, and must be left as it is.
        attributes = new["attributes"]
        if new["parameters"] or new["physics"]:
            from epic_rl.envs.robots.env import change_model

            change_model(self.env, new["parameters"], whole["physics"])
            attributes |= {name: value for name, value in whole["attributes"].items() if "model." in name}
        set_attributes(self.env.unwrapped, attributes)
        if new["effects"]:
            assert isinstance(self.env, WithEffects)
            self.env.effects.change(whole["effects"])
