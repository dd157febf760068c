"""Frozen procedures that can be scored on tasks: a world policy, or any callable."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any, Literal, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces

from epic_rl.errors import DivergenceError, EpisodeError
from epic_rl.learners.adaptation import adapt, specialise
from epic_rl.learners.practice import Practice
from epic_rl.learners.protocol import Learner, TaskByTask
from epic_rl.learners.settings import AdaptSettings
from epic_rl.policies.world import Policy, World
from epic_rl.seeding import Use
from epic_rl.simulators.choice import opener
from epic_rl.simulators.episodes import Actors, Simulator, bytes_per_episode
from epic_rl.simulators.stepping import Controller, Outcome, require_finite, run_episode
from epic_rl.tasks.family import Family
from epic_rl.tasks.task import Trial

Draw = int | Literal["mean"] | None

_BATCH_BYTES = 2**28
_BATCH_EPISODES = 250


@dataclass(frozen=True)
class Outcomes:
    returns: np.ndarray  # NaN for a broken episode
    lengths: np.ndarray  # with any steps of adaptation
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
        returns = np.where(sentences == "", returns, np.nan)
        return cls(returns, np.asarray(lengths), np.asarray(terminated), np.asarray(costs), sentences)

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


def fresh_draw(world: World, trial: Trial) -> np.ndarray:
    return world.weights.at(
        world.weights.noise(trial.seeds.rng(Use.WEIGHTS, trial.task.index, trial.episode))
    )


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
        return f"{weights}, with {self.action_words}"

    @property
    def action_words(self) -> str:
        return f"{'deterministic' if self.deterministic else 'sampled'} actions"

    @property
    def batch_size(self) -> int:
        fitting = _BATCH_BYTES // bytes_per_episode(self.world.blueprint, self.simulator.horizon)
        return max(1, min(_BATCH_EPISODES, fitting))

    def weights_for(self, trial: Trial) -> np.ndarray:
        if self.draw is None:
            return fresh_draw(self.world, trial)
        return self.world.weights.mean if self.draw == "mean" else self.world.draw(self.draw)

    def play(self, trials: Sequence[Trial]) -> Outcomes:
        weights = np.stack([self.weights_for(trial) for trial in trials])
        actors = Actors(self.world.blueprint, self.world.normaliser, weights, self.deterministic)
        played = self.simulator.play(trials, actors)
        return Outcomes.of(
            trials, played.returns, played.lengths, played.terminated, played.costs, played.faults
        )


@dataclass(frozen=True)
class LearningPlayer:
    """Learns a task for some steps, plays a new episode of it, and keeps nothing."""

    start: WorldPlayer
    learn: Callable[[Trial], tuple[World, Practice]]
    steps: int
    words: str
    batch_size = 1

    @classmethod
    def adapting(cls, start: WorldPlayer, settings: AdaptSettings) -> "LearningPlayer":
        def learn(trial: Trial) -> tuple[World, Practice]:
            return adapt(start.world.collapsed(start.weights_for(trial)), trial, settings, start.simulator)

        how = "soft actor-critic" if settings.method == "sac" else "on-policy fine-tuning"
        words = f"{start.words}, after {settings.steps} steps of {how} on that task alone"
        return cls(start, learn, settings.steps, words)

    @classmethod
    def specialising(cls, start: WorldPlayer, learner: Learner, steps: int) -> "LearningPlayer":
        assert isinstance(learner, TaskByTask)
        words = (
            f"the policy that the method learns in {steps} steps of each task, starting each time "
            f"from what it knew at the end of its life, with {start.action_words}"
        )
        return cls(start, lambda trial: specialise(learner, trial, steps, start.simulator), steps, words)

    def play(self, trials: Sequence[Trial]) -> Outcomes:
        (trial,) = trials
        try:
            learned, practice = self.learn(trial)
        except (EpisodeError, DivergenceError) as error:
            broken = Outcomes.of(trials, [np.nan], [0], [False], [np.nan], [""])
            return replace(broken, faults=np.array([f"While adapting to {trial.task}: {error}"], object))
        scored = replace(self.start, world=learned, draw="mean").play(trials)
        return replace(scored, lengths=scored.lengths + self.steps + practice.unused_steps)


class CallablePlayer(Controller):
    """The user's own policy, on the family's Gymnasium environment, in this process."""

    words = "the given policy, provided that it carries nothing from one episode to the next"
    batch_size = 10

    def __init__(self, policy: Any, family: Family) -> None:
        self._policy, self._family = policy, family
        self._choose = getattr(policy, "act", policy)

    def play(self, trials: Sequence[Trial]) -> Outcomes:
        played = [self._play_one(trial) for trial in trials]
        rows = [(sum(one.rewards), len(one.rewards), one.terminated, one.cost, one.fault) for one in played]
        return Outcomes.of(trials, *zip(*rows, strict=True))

    def _play_one(self, trial: Trial) -> Outcome:
        family, self._task = self._family, trial.task
        opened = opener(family)(trial.task)
        return run_episode(opened, trial.randomness()[0], family.horizon, family.settings.cost_key, self)

    def begin(self, env: gymnasium.Env) -> None:
        self._space = env.observation_space
        if hasattr(self._policy, "reset"):
            self._policy.reset()

    def see(self, observation: Any, reward: float, step: int) -> None:
        self._reward = reward
        if self._space.is_np_flattenable:
            require_finite(np.asarray(spaces.flatten(self._space, observation)))

    def act(self, observation: Any, info: Mapping[str, Any], step: int) -> Any:
        if isinstance(self._policy, Policy):
            mask = info.get("action_mask")
            return self._policy.act(observation, reward=self._reward, task=self._task.parameters, mask=mask)
        return self._choose(observation)
