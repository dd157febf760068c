"""Frozen procedures that can be scored on tasks: a world policy, or any callable."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, Protocol

import numpy as np

from epic_rl.envs.audit import Recording
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.errors import DivergenceError, EpisodeError
from epic_rl.methods.base import AdaptSettings, Learner
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.rollout import PolicyBatch, Simulator
from epic_rl.rollouts.trajectory import Trajectory, bytes_per_episode
from epic_rl.training.trainer import BlockResult, adapt_to, specialise

Draw = int | Literal["mean"] | None

_BATCH_BYTES = 2**28
_BATCH_EPISODES = 250
_RECORDINGS = 4


@dataclass(frozen=True)
class EvalResults:
    returns: np.ndarray  # NaN for a broken episode
    lengths: np.ndarray  # with any steps of adaptation or of warm episodes
    terminated: np.ndarray
    costs: np.ndarray
    successes: np.ndarray
    cut_at: np.ndarray  # the length, if the environment truncated it before the horizon; otherwise 0
    faults: np.ndarray  # for a broken episode, a sentence that names its task; otherwise ""
    recordings: Iterable[Recording] = ()  # of unbroken episodes, made only as they are read

    @classmethod
    def of(
        cls,
        specs: Sequence[EpisodeSpec],
        horizon: int,
        columns: Iterable[Any],
        actions_of: Callable[[int], Sequence[Any]],
    ) -> "EvalResults":
        returns, lengths, terminated, costs, successes, faults = map(np.asarray, columns)
        sentences = np.array([f and spec.blame(f) for spec, f in zip(specs, faults, strict=True)], object)
        whole = sentences == ""
        recordings = (
            Recording(specs[row].task.parameters, specs[row].randomness()[0], actions_of(row))
            for row in np.flatnonzero(whole).tolist()
        )
        cut_at = np.where(whole & ~terminated & (lengths < horizon), lengths, 0)
        return cls(
            np.where(whole, returns, np.nan),
            lengths,
            terminated,
            costs,
            successes,
            cut_at,
            sentences,
            recordings,
        )

    @classmethod
    def join(cls, batches: Iterable["EvalResults"]) -> "EvalResults":
        parts, recordings = [], list[Recording]()
        for batch in batches:
            *columns, recorded = vars(batch).values()
            parts.append(columns)
            recordings += islice(recorded, _RECORDINGS - len(recordings))
        return replace(cls(*map(np.concatenate, zip(*parts, strict=True))), recordings=recordings)

    def leading(self, episodes: int) -> "EvalResults":
        *columns, recordings = vars(self).values()
        return replace(EvalResults(*(column[:episodes] for column in columns)), recordings=recordings)

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @property
    def success_rate(self) -> float | None:
        """None if the environment never says. An episode that broke, or did not say, is no success."""
        succeeded = (self.successes == 1) & ~np.isnan(self.returns)
        return None if np.isnan(self.successes).all() else float(succeeded.mean())

    @property
    def first_fault(self) -> str | None:
        return next(filter(None, self.faults), None)


class Evaluator(Protocol):
    @property
    def words(self) -> str:
        """Which weights and which actions, for a certificate's statement."""

    @property
    def batch_size(self) -> int: ...

    @property
    def simulator(self) -> Simulator: ...

    def play(self, specs: Sequence[EpisodeSpec], fail_fast: bool = False) -> EvalResults:
        """With `fail_fast`, a broken episode raises EpisodeError."""


def play_all(
    evaluator: Evaluator,
    specs: Iterable[EpisodeSpec],
    on_played: Callable[[int], None] = lambda done: None,
    fail_fast: bool = False,
) -> EvalResults:
    def batches() -> Iterator[EvalResults]:
        remaining, done = iter(specs), 0
        on_played(0)
        while batch := list(islice(remaining, evaluator.batch_size)):
            yield evaluator.play(batch, fail_fast)
            done += len(batch)
            on_played(done)

    return EvalResults.join(batches())


@dataclass(frozen=True)
class PolicyEvaluator:
    posterior: WeightPosterior
    simulator: Simulator
    draw: Draw = None
    deterministic: bool = False
    warm_episodes: int = 0  # played first on each task, with the same weights, and not scored

    @property
    def words(self) -> str:
        named: dict[Draw, str] = {
            None: "a fresh draw of the world policy's weights for each task",
            "mean": "the world policy's mean weights",
        }
        weights = named.get(self.draw, f"draw {self.draw} of the weights")
        words = f"{weights}, with {self.action_words}"
        if self.warm_episodes:
            kept = "only what it inferred" if self.posterior.model.remembers else "nothing"
            words += (
                f", in episode {self.warm_episodes + 1} on that task, keeping {kept} from the earlier ones"
            )
            words += ", whose returns and failures are not counted"
        return words

    @property
    def action_words(self) -> str:
        return f"{'deterministic' if self.deterministic else 'sampled'} actions"

    @property
    def batch_size(self) -> int:
        fitting = _BATCH_BYTES // bytes_per_episode(self.posterior.model, self.simulator.horizon)
        return max(1, min(_BATCH_EPISODES, fitting))

    def weights_for(self, spec: EpisodeSpec) -> np.ndarray:
        if self.draw is None:
            return self.posterior.draw_for(spec)
        return self.posterior.weights.mean if self.draw == "mean" else self.posterior.draw(self.draw)

    def episodes(self, specs: Sequence[EpisodeSpec], fail_fast: bool = False) -> Iterator[Trajectory]:
        """The warm episodes, and then the one that is scored."""
        posterior, weights = self.posterior, np.stack([self.weights_for(spec) for spec in specs])
        policies = PolicyBatch(posterior.model, posterior.normaliser, weights, self.deterministic)
        # The last has the same randomness however many came before, so that their effect is plain to see.
        for offset in [*range(1, self.warm_episodes + 1), 0]:
            own = [replace(spec, episode=spec.episode + offset) for spec in specs]
            yield (played := self.simulator.play(own, policies, fail_fast))
            policies = replace(policies, memory=played.memory)

    def play(self, specs: Sequence[EpisodeSpec], fail_fast: bool = False) -> EvalResults:
        faults, steps, decode = np.full(len(specs), "", object), 0, self.posterior.model.codec.decode
        for played in self.episodes(specs, fail_fast):
            faults, steps = np.where(faults == "", played.faults, faults), steps + played.lengths
        results = EvalResults.of(
            specs,
            self.simulator.horizon,
            (played.returns, played.lengths, played.terminated, played.total_costs, played.successes, faults),
            lambda row: [decode(action) for action in played.actions[row, : played.lengths[row]]],
        )
        return replace(results, lengths=np.asarray(steps))


@dataclass(frozen=True)
class AdaptingEvaluator:
    """Learns a task for some steps, plays a new episode of it, and keeps nothing."""

    start: PolicyEvaluator
    learn: Callable[[EpisodeSpec], tuple[WeightPosterior, BlockResult]]
    words: str
    batch_size = 1

    @classmethod
    def adapting(cls, start: PolicyEvaluator, settings: AdaptSettings) -> "AdaptingEvaluator":
        def learn(spec: EpisodeSpec) -> tuple[WeightPosterior, BlockResult]:
            return adapt_to(spec, start.posterior, start.weights_for(spec), settings, start.simulator)

        how = "soft actor-critic" if settings.method == "sac" else "on-policy fine-tuning"
        words = f"{start.words}, after {settings.steps} steps of {how} on that task alone"
        return cls(start, learn, words)

    @classmethod
    def specialising(
        cls, start: PolicyEvaluator, learner: Learner, steps: int, updates: int | None
    ) -> "AdaptingEvaluator":
        sooner = f", or in {updates} updates if those come sooner" if updates else ""
        words = (
            f"the policy that the method learns in {steps} steps of each task{sooner}, starting each time "
            f"from what it knew at the end of its life, with {start.action_words}"
        )
        return cls(start, lambda spec: specialise(spec, learner, steps, updates, start.simulator), words)

    @property
    def simulator(self) -> Simulator:
        return self.start.simulator

    def play(self, specs: Sequence[EpisodeSpec], fail_fast: bool = False) -> EvalResults:
        (spec,) = specs
        try:
            learned, block = self.learn(spec)
        except (EpisodeError, DivergenceError) as error:
            fault = f"While adapting to {spec.task}: {error}"
            if fail_fast:
                raise EpisodeError(fault) from None
            broken = EvalResults.of(
                specs, 0, ([np.nan], [0], [False], [np.nan], [np.nan], [fault]), lambda row: []
            )
            return replace(broken, faults=np.array([fault], object))
        scored = replace(self.start, posterior=learned, draw="mean").play(specs, fail_fast)
        return replace(scored, lengths=scored.lengths + block.steps + block.evaluation_steps)
