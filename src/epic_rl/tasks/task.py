"""One task, and one episode to be played on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from epic_rl.seeding import Seeds, Use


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
class Trial:
    task: Task
    seeds: Seeds
    episode: int = 0

    def randomness(self) -> tuple[int, np.random.Generator]:
        """The seed for the environment's reset, and the generator of the action noise."""
        rng = self.seeds.rng(Use.EPISODE, self.task.index, self.episode)
        return int(rng.integers(2**31)), rng

    def blame(self, fault: str) -> str:
        return f"On {self.task}, {fault}."
