"""Tasks, and the distributions that they are drawn from: independent parameters, a table or a schedule."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from epic_rl.seeding import Purpose, Seeds, Use

_MOST_EXAMPLES = 12


@dataclass(frozen=True)
class Task:
    index: int
    parameters: dict[str, Any]

    def numbers(self, names: Sequence[str] | None = None) -> list[float]:
        """By default all the parameters, in order of name. One that is no finite number gives zero."""
        values = map(self.parameters.get, sorted(self.parameters) if names is None else names)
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


class Visit(NamedTuple):
    """A stretch of a life in one phase. With neither length, it lasts until the life ends."""

    phase: int
    tasks: int | None = None
    steps: int | None = None


class PhasePlan(NamedTuple):
    names: Sequence[str]
    visits: Sequence[Visit]
    tasks: Sequence[Callable[[Seeds, int], Task]]  # for each phase: from the seeds and an index to a task
    is_stated: bool  # as [[family.phases]], and not found among a stream's switches


class TaskDistribution(Protocol):
    """Each task is a pure function of the seeds and its index."""

    @property
    def names(self) -> list[str]:
        """Of the parameters, sorted."""

    @property
    def angles(self) -> frozenset[str]:
        """The parameters that wrap round at 2π."""

    @property
    def description(self) -> str: ...

    @property
    def schedules(self) -> list[str]:
        """A clause for each way in which a task depends on its place in the stream."""

    def task(self, seeds: Seeds, index: int, lifespan: int = 1) -> Task:
        """Outside training, a stream that changes is met at a random moment within `lifespan`."""

    def values(self, name: str) -> list[Any]:
        """Values of one parameter that span it. They are all that it can take, if those are finitely many."""

    def example_with(self, name: str, value: Any) -> dict[str, Any]:
        """One of `values`, with any other parameters that must go with it."""

    def with_fixed(self, values: Mapping[str, Any]) -> "TaskDistribution":
        """With some parameters held at given values."""

    @property
    def plan(self) -> PhasePlan | None:
        """If the tasks change only at certain moments."""
        return None

    def changes(self, task: Task, seed: int | None) -> Iterator[tuple[int, dict[str, Any]]]:
        """Within the episode of that seed: how many steps come before each, and the values that it sets."""
        return iter(())

    @property
    def not_iid(self) -> str | None:
        """Why the tasks are not independent and identically distributed, if they are not."""
        return f"The task stream is not i.i.d.: {'; '.join(self.schedules)}." if self.schedules else None

    def examples(self, name: str) -> list[Any]:
        """A few different values of one parameter, its extremes among them."""
        values = _distinct(self.values(name))
        if len(values) > _MOST_EXAMPLES and all(isinstance(value, int | float) for value in values):
            return [min(values), max(values)]
        return values[:_MOST_EXAMPLES]

    def example_tasks(self) -> list[Task]:
        """Tasks that it could give, and that reach each parameter's extremes."""
        first = self.task(Seeds(0, Purpose.CHECK), 0).parameters
        changes = [self.example_with(name, value) for name in self.names for value in self.examples(name)]
        variants = _distinct([first, *(first | change for change in changes)])
        return [Task(index, parameters) for index, parameters in enumerate(variants)]


def place_in_stream(
    tasks: TaskDistribution, seeds: Seeds, index: int, lifespan: int
) -> tuple[int, np.random.Generator]:
    """Where a schedule stands for this task, and the generator for the rest of the task."""
    rng = seeds.rng(Use.TASK, index)
    if tasks.schedules and seeds.purpose is not Purpose.TRAIN:
        return int(rng.integers(lifespan)), rng
    return index, rng


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())
