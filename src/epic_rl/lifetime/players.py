"""Frozen procedures that can be scored on tasks: a world policy, or any callable."""

import math
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, Protocol

import numpy as np
from gymnasium import spaces

from epic_rl.errors import DivergenceError, EpisodeError, InputError
from epic_rl.learners.adaptation import adapt, specialise
from epic_rl.learners.practice import Practice
from epic_rl.learners.protocol import Learner, TaskByTask
from epic_rl.learners.settings import AdaptSettings
from epic_rl.policies.spaces import entries, flattened, is_supported
from epic_rl.policies.world import World
from epic_rl.seeding import Use
from epic_rl.simulators.audit import Recording
from epic_rl.simulators.contract import BrokenEpisodeError, CheckedEnv, called
from epic_rl.simulators.episodes import Actors, Simulator, bytes_per_episode
from epic_rl.simulators.stepping import InProcessSimulator
from epic_rl.tasks.task import Trial

Draw = int | Literal["mean"] | None

_BATCH_BYTES = 2**28
_BATCH_EPISODES = 250
_RECORDINGS = 4


@dataclass(frozen=True)
class Outcomes:
    returns: np.ndarray  # NaN for a broken episode
    lengths: np.ndarray  # with any steps of adaptation
    terminated: np.ndarray
    costs: np.ndarray
    cut_at: np.ndarray  # the length, if the environment truncated it before the horizon; otherwise 0
    faults: np.ndarray  # for a broken episode, a sentence that names its task; otherwise ""
    recordings: Iterable[Recording] = ()  # of unbroken episodes, made only as they are read

    @classmethod
    def of(
        cls,
        trials: Sequence[Trial],
        horizon: int,
        columns: Iterable[Any],
        actions_of: Callable[[int], Sequence[Any]],
    ) -> "Outcomes":
        returns, lengths, terminated, costs, faults = map(np.asarray, columns)
        sentences = np.array([f and trial.blame(f) for trial, f in zip(trials, faults, strict=True)], object)
        whole = sentences == ""
        recordings = (
            Recording(trials[row].task.parameters, trials[row].randomness()[0], actions_of(row))
            for row in np.flatnonzero(whole).tolist()
        )
        cut_at = np.where(whole & ~terminated & (lengths < horizon), lengths, 0)
        return cls(
            np.where(whole, returns, np.nan), lengths, terminated, costs, cut_at, sentences, recordings
        )

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @property
    def first_fault(self) -> str | None:
        return next(filter(None, self.faults), None)


class Player(Protocol):
    @property
    def words(self) -> str:
        """Which weights and which actions, for a certificate's statement."""

    @property
    def batch_size(self) -> int: ...

    @property
    def simulator(self) -> Simulator: ...

    def play(self, trials: Sequence[Trial], fail_fast: bool = False) -> Outcomes:
        """With `fail_fast`, a broken episode raises EpisodeError."""


def play_all(
    player: Player, trials: Iterable[Trial], on_played: Callable[[int], None], fail_fast: bool = False
) -> Outcomes:
    remaining, parts, recordings, done = iter(trials), [], list[Recording](), 0
    on_played(0)
    while batch := list(islice(remaining, player.batch_size)):
        *columns, recorded = vars(player.play(batch, fail_fast)).values()
        parts.append(columns)
        recordings += islice(recorded, _RECORDINGS - len(recordings))
        done += len(batch)
        on_played(done)
    return replace(Outcomes(*map(np.concatenate, zip(*parts, strict=True))), recordings=recordings)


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

    def play(self, trials: Sequence[Trial], fail_fast: bool = False) -> Outcomes:
        weights, decode = np.stack([self.weights_for(t) for t in trials]), self.world.blueprint.actions.decode
        actors = Actors(self.world.blueprint, self.world.normaliser, weights, self.deterministic)
        played = self.simulator.play(trials, actors, fail_fast)
        return Outcomes.of(
            trials,
            self.simulator.horizon,
            (played.returns, played.lengths, played.terminated, played.costs, played.faults),
            lambda row: [decode(choice) for choice in played.choices[row, : played.lengths[row]]],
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

    @property
    def simulator(self) -> Simulator:
        return self.start.simulator

    def play(self, trials: Sequence[Trial], fail_fast: bool = False) -> Outcomes:
        (trial,) = trials
        try:
            learned, practice = self.learn(trial)
        except (EpisodeError, DivergenceError) as error:
            fault = f"While adapting to {trial.task}: {error}"
            if fail_fast:
                raise EpisodeError(fault) from None
            broken = Outcomes.of(trials, 0, ([np.nan], [0], [False], [np.nan], [fault]), lambda row: [])
            return replace(broken, faults=np.array([fault], object))
        scored = replace(self.start, world=learned, draw="mean").play(trials, fail_fast)
        return replace(scored, lengths=scored.lengths + self.steps + practice.unused_steps)


class CallablePlayer:
    """The user's own controller, on the family's Gymnasium environment, in this process."""

    batch_size = 10

    def __init__(self, controller: Any, simulator: InProcessSimulator) -> None:
        self._controller, self.simulator, self._left_bounds = controller, simulator, False

    @property
    def words(self) -> str:
        words = "the given policy, provided that it carries nothing from one episode to the next"
        if self._left_bounds:
            words += ", with actions that left the action space's bounds and were passed on unclipped"
        return words

    def play(self, trials: Sequence[Trial], fail_fast: bool = False) -> Outcomes:
        *columns, actions = zip(*(self._episode(trial, fail_fast) for trial in trials), strict=True)
        return Outcomes.of(trials, self.simulator.horizon, columns, actions.__getitem__)

    def _episode(self, trial: Trial, fail_fast: bool) -> tuple[Any, ...]:
        env, total, costs, actions = CheckedEnv(self.simulator.cost_key), 0.0, [], []
        act = getattr(self._controller, "act", self._controller)
        with env.opened(self.simulator.open_env(trial.task)):
            observations = env.build().observation_space
            if hasattr(self._controller, "reset"):
                called("controller", self._controller.reset)
            env.reset(trial.randomness()[0])
            while True:
                if is_supported(observations):
                    env.read(flattened, observations, env.observation)
                if env.terminated or env.truncated or env.steps == self.simulator.horizon:
                    break
                # Copies, since either side may edit in place what the other still holds.
                actions.append(deepcopy(called("controller", act, deepcopy(env.observation))))
                self._require_action(env.env.action_space, actions[-1])
                env.step(deepcopy(actions[-1]))
                total += env.reward
                costs += [] if math.isnan(env.cost) else [env.cost]
        if fail_fast and env.fault:
            raise EpisodeError(trial.blame(env.fault))
        return total, env.steps, env.terminated, sum(costs) if costs else math.nan, env.fault, actions

    def _require_action(self, space: spaces.Space, action: Any) -> None:
        if not is_supported(space) or space.shape is None:
            return
        try:
            values = entries(space, action, "action")
        except InputError as error:
            advice = " If it returns (action, state), pass on only the action." * isinstance(action, tuple)
            raise InputError(f"The controller's {error}.{advice}") from None
        if not np.isfinite(values).all():
            raise BrokenEpisodeError("the controller returned an action with NaN or infinity")
        if isinstance(space, spaces.Box):
            cast = values.astype(np.result_type(space.dtype, np.float32))
            self._left_bounds |= bool(((cast < space.low.ravel()) | (cast > space.high.ravel())).any())
