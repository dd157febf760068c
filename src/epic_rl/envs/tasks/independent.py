"""Tasks whose parameters each have a distribution or a schedule of their own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from epic_rl.envs.tasks import PhasePlan, Task, TaskDistribution, Visit, place_in_stream
from epic_rl.envs.tasks.correlation import Correlation
from epic_rl.envs.tasks.distributions import Distribution, parse_distribution
from epic_rl.seeding import Seeds, Use

_CHANGES_STREAM = 3  # effects and pushes draw from the same seed, under other numbers
_MOST_STRETCHES = 32  # every phase is scored at the end of each, which many short ones would make slow


@dataclass(frozen=True)
class IndependentParameters(TaskDistribution):
    distributions: Mapping[str, Distribution]
    known_angles: frozenset[str] = frozenset()
    correlation: Correlation | None = None
    changing: tuple[str, ...] = ()  # the parameters that are drawn anew within an episode
    change_every: float = 1.0  # so many steps, on average

    @property
    def names(self) -> list[str]:
        return sorted(self.distributions)

    @property
    def angles(self) -> frozenset[str]:
        return self.known_angles

    @property
    def description(self) -> str:
        parts = [f"{name} {self.distributions[name].description}" for name in self.names]
        if self.correlation:
            parts.append(self.correlation.description)
        if self.changing:
            names = " and ".join(self.changing)
            parts.append(
                f"with {names} drawn anew at random, every {self.change_every:.10g} steps on average"
            )
        return ", ".join(parts) or "one task, with no parameter that varies"

    @property
    def schedules(self) -> list[str]:
        return [f"{name} is {each.description}" for name, each in self.distributions.items() if not each.iid]

    @property
    def plan(self) -> PhasePlan | None:
        """Stretches between switches are one phase if all their distributions are the same."""
        changing = [each.stretches for each in self.distributions.values() if not each.iid]
        if not (changing and all(changing)):
            return None
        stretches = list(filter(None, changing))
        starts = sorted({start for each in stretches for start in each})
        if len(starts) > _MOST_STRETCHES:
            return None
        laws = [tuple(each[max(at for at in each if at <= start)] for each in stretches) for start in starts]
        phases = list(dict.fromkeys(laws))
        first_starts = [starts[laws.index(law)] for law in phases]
        lengths = [*np.diff(starts).tolist(), None]
        return PhasePlan(
            names=[f"from task {start}" for start in first_starts],
            visits=[Visit(phases.index(law), length) for law, length in zip(laws, lengths, strict=True)],
            tasks=[partial(self._task_at, start) for start in first_starts],
            is_stated=False,
        )

    def _task_at(self, position: int, seeds: Seeds, index: int) -> Task:
        return Task(index, self.draw(seeds.rng(Use.TASK, index), position))

    def task(self, seeds: Seeds, index: int, lifespan: int = 1) -> Task:
        position, rng = place_in_stream(self, seeds, index, lifespan)
        return Task(index, self.draw(rng, position))

    def draw(self, rng: np.random.Generator, position: int) -> dict[str, Any]:
        drawn = {name: self.distributions[name].draw(rng, position) for name in self.names}
        return drawn | self.correlation.draw(rng, self.distributions) if self.correlation else drawn

    def changes(self, task: Task, seed: int | None) -> Iterator[tuple[int, dict[str, Any]]]:
        return self.schedule(seed)

    def schedule(self, seed: int | None) -> Iterator[tuple[int, dict[str, Any]]]:
        rng = np.random.default_rng(None if seed is None else [seed, _CHANGES_STREAM])
        steps = 0
        while self.changing:
            steps += int(rng.geometric(1 / self.change_every))
            drawn = self.draw(rng, position=0)
            yield steps, {name: drawn[name] for name in self.changing}

    def values(self, name: str) -> list[Any]:
        return self.distributions[name].examples

    def example_with(self, name: str, value: Any) -> dict[str, Any]:
        return {name: value}

    def with_fixed(self, values: Mapping[str, Any]) -> "IndependentParameters":
        constants = {name: parse_distribution(name, {"constant": value}) for name, value in values.items()}
        changing = tuple(name for name in self.changing if name not in values)
        return replace(self, distributions={**self.distributions, **constants}, changing=changing)
