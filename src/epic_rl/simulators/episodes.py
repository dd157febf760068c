"""The interface of every simulator: trials and weights in, episodes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Protocol, TypeVar

import numpy as np

from epic_rl.errors import EpisodeError
from epic_rl.policies.blueprint import Blueprint
from epic_rl.policies.normaliser import Normaliser
from epic_rl.tasks.task import Trial

T = TypeVar("T")


@dataclass(frozen=True)
class Actors:
    """Who plays: one row of weights for each trial."""

    blueprint: Blueprint
    normaliser: Normaliser
    weights: np.ndarray
    deterministic: bool = False

    def randomness(self, trial: Trial, horizon: int) -> tuple[int, np.ndarray]:
        """The trial's reset seed, and the action noise of each of its steps."""
        reset_seed, rng = trial.randomness()
        noise = self.blueprint.network.head.noise(rng, horizon)
        return reset_seed, np.zeros_like(noise) if self.deterministic else noise

    def task_values(self, trials: Sequence[Trial]) -> np.ndarray:
        return np.array([self.blueprint.senses.task_values(trial.task.parameters) for trial in trials])


@dataclass(frozen=True)
class Episodes:
    """A row for each episode. Entries past an episode's length are finite and mean nothing."""

    inputs: np.ndarray  # (episodes, horizon + 1, inputs), as sensed and not yet normalised
    choices: np.ndarray  # (episodes, horizon, head.width), before any squashing
    masks: np.ndarray  # (episodes, horizon, options); no options where nothing is masked
    rewards: np.ndarray  # (episodes, horizon)
    lengths: np.ndarray
    terminated: np.ndarray  # ended by the task itself, not by a time limit
    costs: np.ndarray  # NaN where the environment reported none
    faults: np.ndarray  # what went wrong in the environment, or ""

    @classmethod
    def blank(cls, count: int, horizon: int, blueprint: Blueprint) -> "Episodes":
        return cls(
            inputs=np.zeros((count, horizon + 1, blueprint.senses.size), np.float32),
            choices=np.zeros((count, horizon, blueprint.network.head.width), np.float32),
            masks=np.ones((count, horizon, 0), bool),
            rewards=np.zeros((count, horizon)),
            lengths=np.zeros(count, np.int32),
            terminated=np.zeros(count, bool),
            costs=np.full(count, np.nan),
            faults=np.full(count, "", object),
        )

    @classmethod
    def join(cls, parts: Sequence["Episodes"]) -> "Episodes":
        if len(parts) == 1:
            return parts[0]
        columns = {f.name: [getattr(part, f.name) for part in parts] for f in fields(cls)}
        options = max(mask.shape[-1] for mask in columns["masks"])
        columns["masks"] = [
            mask if mask.shape[-1] == options else np.ones((*mask.shape[:2], options), bool)
            for mask in columns["masks"]
        ]
        return cls(**{name: np.concatenate(column) for name, column in columns.items()})

    @property
    def played(self) -> np.ndarray:
        """Which (episode, step) entries really happened."""
        return np.arange(self.rewards.shape[1]) < self.lengths[:, None]

    @property
    def returns(self) -> np.ndarray:
        return np.where(self.played, self.rewards, 0.0).sum(axis=1)

    @property
    def cut_at(self) -> np.ndarray:
        """The length of each episode that the environment truncated before the horizon, and otherwise 0."""
        return np.where(~self.terminated & (self.lengths < self.rewards.shape[1]), self.lengths, 0)

    def raise_first_fault(self, trials: Sequence[Trial]) -> None:
        for trial, fault in zip(trials, self.faults, strict=True):
            if fault:
                raise EpisodeError(trial.blame(fault))


class Simulator(Protocol):
    @property
    def horizon(self) -> int: ...

    def play(self, trials: Sequence[Trial], actors: Actors, fail_fast: bool = False) -> Episodes:
        """One episode for each trial. A broken one is marked in `faults`, or with `fail_fast` raised."""

    def call(self, function: Callable[[Callable[..., None]], T]) -> T | str:
        """Run it where the environments run, with a callback for each step. If that hangs or dies, say so."""

    def close(self) -> None: ...


def bytes_per_episode(blueprint: Blueprint, horizon: int) -> int:
    """A rough ceiling, which allows for the copies that an update makes."""
    head = blueprint.network.head
    per_step = 3 * blueprint.senses.size + 3 * head.outputs + 2 * max(blueprint.settings.hidden, default=0)
    return 4 * ((horizon + 1) * (per_step + 12) + 4 * blueprint.controller.size)
