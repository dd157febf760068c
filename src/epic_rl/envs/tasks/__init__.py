"""A task, an episode to be played on it, and the stream in which an agent meets tasks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from epic_rl.envs.tasks.distributions import Distribution
from epic_rl.envs.tasks.table import Table
from epic_rl.seeding import Purpose, Seeds, Use


@dataclass(frozen=True)
class Task:
    index: int
    parameters: dict[str, Any]

    def numbers(self) -> list[float]:
        """The parameters in order of name, with zero for any that is not a finite number."""
        values = (value for _, value in sorted(self.parameters.items()))
        return [float(v) if isinstance(v, int | float) and np.isfinite(v) else 0.0 for v in values]

    def __str__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.parameters.items())
        return f"task {self.index}" + (f" ({listed})" if listed else "")


@dataclass(frozen=True)
class EpisodeSpec:
    task: Task
    seeds: Seeds
    episode: int = 0

    def randomness(self) -> tuple[int, np.random.Generator]:
        """The seed for the environment's reset, and the generator of the action noise."""
        rng = self.seeds.rng(Use.EPISODE, self.task.index, self.episode)
        return int(rng.integers(2**31)), rng

    def blame(self, fault: str) -> str:
        return f"On {self.task}, {fault}."


_MOST_EXAMPLES = 12


@dataclass(frozen=True)
class TaskStream:
    distributions: Mapping[str, Distribution]
    table: Table | None = None
    in_order: bool = False
    angles: frozenset[str] = frozenset()  # the parameters that wrap round at 2π

    @property
    def names(self) -> list[str]:
        return sorted([*self.distributions, *(self.table.columns if self.table else ())])

    def task(self, seeds: Seeds, index: int, lifespan: int = 1) -> Task:
        """Outside training, a stream that changes is met at a random moment within `lifespan`."""
        rng, position = seeds.rng(Use.TASK, index), index
        if seeds.purpose is not Purpose.TRAIN and self.not_iid:
            position = int(rng.integers(lifespan))
        parameters: dict[str, Any] = {}
        if self.table:
            rows = len(self.table.rows)
            parameters = self.table.row(position % rows if self.in_order else int(rng.integers(rows)))
        for name in sorted(self.distributions):
            parameters[name] = self.distributions[name].draw(rng, position)
        return Task(index, parameters)

    def examples(self, name: str) -> list[Any]:
        """Different values of one parameter, its extremes among them."""
        from_table = self.table is not None and name in self.table.columns
        values = self.table.columns[name] if self.table and from_table else self.distributions[name].examples
        distinct = list({repr(value): value for value in values}.values())
        if len(distinct) > _MOST_EXAMPLES and all(isinstance(value, int | float) for value in distinct):
            return [min(distinct), max(distinct)]
        return distinct[:_MOST_EXAMPLES]

    def example_tasks(self) -> list[Task]:
        """Tasks that the stream could give, and that reach each parameter's extremes."""
        first = self.task(Seeds(0, Purpose.CHECK), 0).parameters
        variants = [first]
        for name in self.names:
            for value in self.examples(name):
                if self.table and name in self.table.columns:
                    variants.append(first | self.table.row(self.table.columns[name].index(value)))
                else:
                    variants.append(first | {name: value})
        distinct = {repr(variant): variant for variant in variants}.values()
        return [Task(index, parameters) for index, parameters in enumerate(distinct)]

    @property
    def not_iid(self) -> str | None:
        """Why the tasks are not independent and identically distributed, if they are not."""
        causes = [f"{name} is {d.words}" for name, d in self.distributions.items() if not d.iid]
        if self.in_order:
            causes.append("the table's rows are taken in order")
        return f"The task stream is not i.i.d.: {'; '.join(causes)}." if causes else None

    @property
    def words(self) -> str:
        parts = [f"{name} {distribution.words}" for name, distribution in sorted(self.distributions.items())]
        if self.table:
            how = "taken in order" if self.in_order else "drawn uniformly with replacement"
            parts.insert(
                0, f"the {len(self.table.rows)} rows of table {self.table.hash}, {how}, and those rows only"
            )
        return ", ".join(parts) or "one task, with no parameter that varies"
