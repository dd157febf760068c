"""A life in phases: each has a distribution of tasks of its own, and they are met one after another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from epic_rl.envs.tasks import PhasePlan, Task, TaskDistribution, Visit
from epic_rl.seeding import Seeds, Use

PHASE = "phase"  # a task's parameter: the number of its phase, from 0


@dataclass(frozen=True)
class PhasedTasks(TaskDistribution):
    """A phase may end after so many steps, so only the life knows which comes next. `task` draws any."""

    streams: Mapping[str, TaskDistribution]  # by the phase's name
    visits: Sequence[Visit]

    @property
    def names(self) -> list[str]:
        return sorted({name for stream in self.streams.values() for name in stream.names})

    @property
    def angles(self) -> frozenset[str]:
        return frozenset().union(*(stream.angles for stream in self.streams.values()))

    @property
    def description(self) -> str:
        return "; ".join(f"{name}: {stream.description}" for name, stream in self.streams.items())

    @property
    def schedules(self) -> list[str]:
        return [f"it has the phases {', '.join(self.streams)}"]

    @property
    def plan(self) -> PhasePlan:
        streams: list[Callable[[Seeds, int], Task]] = [stream.task for stream in self.streams.values()]
        return PhasePlan(list(self.streams), self.visits, streams, is_stated=True)

    def task(self, seeds: Seeds, index: int, lifespan: int = 1) -> Task:
        phase = seeds.rng(Use.TASK, index, episode=2).integers(len(self.streams))
        return list(self.streams.values())[phase].task(seeds, index, lifespan)

    def changes(self, task: Task, seed: int | None) -> Iterator[tuple[int, dict[str, Any]]]:
        return list(self.streams.values())[task.parameters[PHASE]].changes(task, seed)

    def values(self, name: str) -> list[Any]:
        return [
            value for stream in self.streams.values() if name in stream.names for value in stream.values(name)
        ]

    def example_tasks(self) -> list[Task]:
        examples = (task for stream in self.streams.values() for task in stream.example_tasks())
        return [Task(index, task.parameters) for index, task in enumerate(examples)]

    def example_with(self, name: str, value: Any) -> dict[str, Any]:
        return {name: value}

    def with_fixed(self, values: Mapping[str, Any]) -> "PhasedTasks":
        return replace(
            self, streams={name: stream.with_fixed(values) for name, stream in self.streams.items()}
        )
