"""What the lifetime loop asks of every method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from epic_rl.learners.settings import AdaptSettings
from epic_rl.policies.world import Gaussian, World
from epic_rl.seeding import Seeds
from epic_rl.simulators.episodes import Episodes, Simulator
from epic_rl.tasks.task import Task

State = dict[str, np.ndarray]


@dataclass(frozen=True)
class Setup:
    """What a learner is built from."""

    world: World
    settings: Any  # an instance of the method's own settings class
    seeds: Seeds
    memory: int
    draws: int
    task_parameters: int
    adapt: AdaptSettings | None = None


@dataclass(frozen=True)
class Experience:
    """Episodes in order of task, with what an update needs to know about each."""

    episodes: Episodes
    weight_noise: np.ndarray  # (episodes, weights): the ε of θ = μ + σ⊙ε
    task_numbers: np.ndarray  # (episodes, parameters)
    cut: bool = False  # a budget of steps ended some episodes early

    @classmethod
    def join(cls, parts: Sequence["Experience"]) -> "Experience":
        return cls(
            Episodes.join([part.episodes for part in parts]),
            np.concatenate([part.weight_noise for part in parts]),
            np.concatenate([part.task_numbers for part in parts]),
        )


@dataclass(frozen=True)
class BoundTarget:
    """A snapshot prior to train against. While there is one, the normaliser must not move."""

    prior: Gaussian
    # From the current KL and recent returns to the return that a nat of KL costs the bound.
    price: Callable[[float, np.ndarray], float]


class Learner(Protocol):
    # The span within which weights are drawn afresh: the unit of the lifetime certificate.
    unit: Literal["task", "block"]

    @property
    def world(self) -> World: ...

    def play(self, tasks: Sequence[Task], visit: int, simulator: Simulator) -> Experience:
        """Play the tasks for the visit-th time, and learn nothing yet."""

    def update(self, experience: Experience, progress: float, target: BoundTarget | None) -> None:
        """Learn, `progress` of the way through the life. On an error, nothing has changed."""

    def end_block(self) -> float | None:
        """Move the evolving prior, if there is one, and return the KL to it from before the move."""

    def state(self) -> State:
        """Arrays that later updates leave untouched."""

    def restore(self, state: Mapping[str, np.ndarray]) -> None: ...


@runtime_checkable
class TaskByTask(Learner, Protocol):
    """A learner that works on one task at a time."""

    def revisit(self, task: int) -> World:
        """How it would play an earlier task now, with no more learning."""

    def forked(self, seeds: Seeds) -> Learner:
        """A copy with other randomness, whose learning leaves this one as it is."""


def prefixed(prefix: str, state: Mapping[str, np.ndarray]) -> State:
    return {f"{prefix}/{name}": value for name, value in state.items()}


def part_of(prefix: str, state: Mapping[str, np.ndarray]) -> State:
    """The inverse of `prefixed`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): value for name, value in state.items() if name.startswith(start)}
