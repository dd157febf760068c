"""Tasks from the rows of a table: those that training meets, and the machines that are held out from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from epic_rl.envs.tasks import Task, TaskDistribution, place_in_stream
from epic_rl.envs.tasks.independent import IndependentParameters
from epic_rl.envs.tasks.table import Table
from epic_rl.seeding import Seeds, Use


@dataclass(frozen=True)
class TableRows(TaskDistribution):
    table: Table
    others: IndependentParameters  # the parameters that have no column
    in_order: bool = False

    @property
    def names(self) -> list[str]:
        return sorted([*self.table.columns, *self.others.names])

    @property
    def angles(self) -> frozenset[str]:
        return self.others.angles

    @property
    def description(self) -> str:
        how = "taken in order" if self.in_order else "drawn uniformly with replacement"
        rows = f"the {len(self.table.rows)} rows of table {self.table.hash}, {how}, and those rows only"
        return f"{rows}, {self.others.description}" if self.others.names else rows

    @property
    def schedules(self) -> list[str]:
        if self.in_order:
            return [*self.others.schedules, "the table's rows are taken in order"]
        return self.others.schedules

    def task(self, seeds: Seeds, index: int, lifespan: int = 1) -> Task:
        position, rng = place_in_stream(self, seeds, index, lifespan)
        count = len(self.table.rows)
        row = position % count if self.in_order else int(rng.integers(count))
        return Task(index, self.table.row(row) | self.others.draw(rng, position))

    def values(self, name: str) -> list[Any]:
        return self.table.columns[name] if name in self.table.columns else self.others.values(name)

    def example_with(self, name: str, value: Any) -> dict[str, Any]:
        if name in self.table.columns:
            return self.table.row(self.table.columns[name].index(value))
        return {name: value}

    def with_fixed(self, values: Mapping[str, Any]) -> "TableRows":
        return TableRows(self.table.without(values), self.others.with_fixed(values), self.in_order)


@dataclass(frozen=True)
class HeldOutMachines(TaskDistribution):
    """Each machine in turn, for `episodes` tasks. An episode is played on a random one of its rows."""

    training: TableRows  # it draws the parameters that have no column
    table: Table  # all of it
    machines: list[list[int]]  # the positions of each one's rows; the machines are in random order
    population: str  # what the machines are a sample of
    episodes: int = 1

    @property
    def rows(self) -> list[int]:
        """Each machine's first row, as a spreadsheet numbers it."""
        return [self.table.rows[positions[0]] for positions in self.machines]

    @property
    def names(self) -> list[str]:
        return self.training.names

    @property
    def angles(self) -> frozenset[str]:
        return self.training.angles

    @property
    def description(self) -> str:
        others = self.training.others
        machine = f"the simulation of a new machine, {self.population}"
        return f"{machine}, with {others.description}" if others.names else machine

    @property
    def schedules(self) -> list[str]:
        return self.training.schedules

    def task(self, seeds: Seeds, index: int, lifespan: int = 1) -> Task:
        positions = self.machines[index // self.episodes % len(self.machines)]
        position = positions[seeds.rng(Use.TASK, index, episode=1).integers(len(positions))]
        return Task(index, self.training.task(seeds, index, lifespan).parameters | self.table.row(position))

    def values(self, name: str) -> list[Any]:
        return self._own_rows().values(name)

    def example_with(self, name: str, value: Any) -> dict[str, Any]:
        return self._own_rows().example_with(name, value)

    def with_fixed(self, values: Mapping[str, Any]) -> "HeldOutMachines":
        return replace(self, training=self.training.with_fixed(values), table=self.table.without(values))

    def _own_rows(self) -> TableRows:
        positions = [position for machine in self.machines for position in machine]
        return TableRows(self.table.at(positions), self.training.others)
