"""Frozen procedures that can be scored on tasks: a world policy, or any callable."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, Literal, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces

from epic_rl.errors import EpisodeError
from epic_rl.policies.world import World
from epic_rl.seeding import Use
from epic_rl.simulators.choice import opener
from epic_rl.simulators.episodes import Actors, Simulator, bytes_per_episode
from epic_rl.simulators.stepping import Controller, require_finite, run_episode
from epic_rl.tasks.family import Family
from epic_rl.tasks.task import Trial

Draw = int | Literal["mean"] | None

_BATCH_BYTES = 2**28
_BATCH_EPISODES = 250


@dataclass(frozen=True)
class Outcomes:
    returns: np.ndarray  # NaN for a broken episode
    lengths: np.ndarray
    terminated: np.ndarray
    costs: np.ndarray
    faults: np.ndarray  # for a broken episode, a sentence that names its task; otherwise ""

    @classmethod
    def of(
        cls, trials: Sequence[Trial], returns: Any, lengths: Any, terminated: Any, costs: Any, faults: Any
    ) -> "Outcomes":
        sentences = np.array(
            [fault and trial.blame(fault) for trial, fault in zip(trials, faults, strict=True)], object
        )
        return cls(
            np.where(sentences == "", returns, np.nan),
            *map(np.asarray, (lengths, terminated, costs)),
            sentences,
        )

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @property
    def first_fault(self) -> str | None:
        return next(filter(None, self.faults), None)

    def require_unbroken(self) -> None:
        if self.first_fault:
            raise EpisodeError(self.first_fault)


class Player(Protocol):
    @property
    def words(self) -> str:
        """Which weights and which actions, for a certificate's statement."""

    @property
    def batch_size(self) -> int: ...

    def play(self, trials: Sequence[Trial]) -> Outcomes: ...


def play_all(player: Player, trials: Iterable[Trial], on_played: Callable[[int], None]) -> Outcomes:
    remaining, parts, done = iter(trials), [], 0
    on_played(0)
    while batch := list(islice(remaining, player.batch_size)):
        parts.append(player.play(batch))
        done += len(batch)
        on_played(done)
    return Outcomes(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(Outcomes)))


@dataclass(frozen=True)
class WorldPlayer:
    world: World
    simulator: Simulator
    draw: Draw = None
    deterministic: bool = False

    @property
    def words(self) -> str:
        if self.draw is None:
            weights = "a fresh draw of the world policy's weights for each task"
        else:
            weights = (
                "the world policy's mean weights"
                if self.draw == "mean"
                else f"draw {self.draw} of the weights"
            )
        return f"{weights}, with {'deterministic' if self.deterministic else 'sampled'} actions"

    @property
    def batch_size(self) -> int:
        fitting = _BATCH_BYTES // bytes_per_episode(self.world.blueprint, self.simulator.horizon)
        return max(1, min(_BATCH_EPISODES, fitting))

    def play(self, trials: Sequence[Trial]) -> Outcomes:
        gaussian = self.world.weights
        if self.draw is None:
            rngs = (trial.seeds.rng(Use.WEIGHTS, trial.task.index, trial.episode) for trial in trials)
            weights = gaussian.at(np.stack([gaussian.noise(rng) for rng in rngs]))
        else:
            weights = np.tile(
                gaussian.mean if self.draw == "mean" else self.world.draw(self.draw), (len(trials), 1)
            )
        actors = Actors(self.world.blueprint, self.world.normaliser, weights, self.deterministic)
        played = self.simulator.play(trials, actors)
        return Outcomes.of(
            trials, played.returns, played.lengths, played.terminated, played.costs, played.faults
        )


class CallablePlayer(Controller):
    """The user's own policy, on the family's Gymnasium environment, in this process."""

    words = "the given policy, provided that it carries nothing from one episode to the next"
    batch_size = 10

    def __init__(self, policy: Any, family: Family) -> None:
        self._policy, self._family = policy, family
        self._choose = getattr(policy, "act", policy)

    def play(self, trials: Sequence[Trial]) -> Outcomes:
        family, open_env = self._family, opener(self._family)
        played = [
            run_episode(
                open_env(trial.task), trial.randomness()[0], family.horizon, family.settings.cost_key, self
            )
            for trial in trials
        ]
        rows = [(sum(one.rewards), len(one.rewards), one.terminated, one.cost, one.fault) for one in played]
        return Outcomes.of(trials, *zip(*rows, strict=True))

    def begin(self, env: gymnasium.Env) -> None:
        self._space = env.observation_space
        if hasattr(self._policy, "reset"):
            self._policy.reset()

    def see(self, observation: Any, step: int) -> None:
        if self._space.is_np_flattenable:
            require_finite(np.asarray(spaces.flatten(self._space, observation)))

    def act(self, observation: Any, info: Mapping[str, Any], step: int) -> Any:
        return self._choose(observation)
