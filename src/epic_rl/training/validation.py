"""Judging checkpoints on tasks of their own, to keep the best and to tell when learning no longer pays."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from epic_rl.config.settings import Config
from epic_rl.envs.family import Family
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.evaluation.evaluators import PolicyEvaluator, play_all
from epic_rl.evaluation.results import EvalResults
from epic_rl.files.policy_file import pack_posterior, with_arrays
from epic_rl.methods.base import State, part_of, prefixed
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.rollout import Simulator
from epic_rl.seeding import Purpose, Seeds
from epic_rl.training.ranking import Ranking, Score

_CHECKPOINTS = 40  # in a life, at most
_CHECKPOINTS_AFTER_A_START = 80  # such a life has less to learn, so it is judged more often
_STEPS_OF_A_VALIDATION = 100_000
_RULE_OF_THREE = 3  # so many episodes for each allowed failure are the fewest that can show a rate
_LEAST_EPISODES = 10
_AMPLE_EPISODES = 1000
_MORE_PATIENCE_WHILE_SHORT = 6
_MORE_PATIENCE_WHILE_TEMPTED = 4


class _Kept(NamedTuple):
    posterior: WeightPosterior
    score: Score
    returns: np.ndarray


class Validation:
    """Every checkpoint plays the same episodes, which no certificate and no update ever uses.

    They come from the training stream, so a machine that is held out is not among them.
    """

    def __init__(self, family: Family, config: Config, generation: int) -> None:
        self._family = family
        self._requirement = config.requirement
        self._deterministic = config.certificate.deterministic
        self._seeds = Seeds(config.train.seed, Purpose.VALIDATION, generation)
        self.episodes = _episodes_for(config, family.horizon)
        self._ranking = Ranking(config, family.return_range, self.episodes)
        self.history: list[Score] = []
        self.steps = 0
        self._kept: _Kept | None = None

    @property
    def best(self) -> WeightPosterior | None:
        return self._kept and self._kept.posterior

    @property
    def tasks_of_best(self) -> int | None:
        """How many tasks the best checkpoint had learned from."""
        return self._kept and self._kept.score.tasks

    @property
    def best_meets_requirement(self) -> bool:
        return self._kept is not None and self._ranked.meets(self._kept.score)

    def is_due(self, progress_before: float, progress: float, steps_allowed: float) -> bool:
        """At even intervals of the life, as long as the steps allow."""
        intervals = _CHECKPOINTS
        if self._start:
            intervals = _CHECKPOINTS_AFTER_A_START
            steps_allowed += self.episodes * self._family.horizon  # the start's came before any training
        has_crossed = int(intervals * progress) > int(intervals * progress_before)
        return has_crossed and self.steps < steps_allowed

    @property
    def _start(self) -> Score | None:
        """A life that starts from another run judges that start first, before any task."""
        return self.history[0] if self.history and self.history[0].tasks == 0 else None

    def judge(self, posterior: WeightPosterior, tasks: int, simulator: Simulator, thorough: bool) -> Score:
        """Keeps it if it is the best so far. `tasks` is how many it has learned from in this life.

        Unless `thorough`, its episodes stop as soon as they show that it falls behind, or gains next to
        nothing. In a life with no start to live up to, they also stop if it falls short of the requirement.
        """
        evaluator = PolicyEvaluator.of(posterior, simulator, self._deterministic)
        parts: list[EvalResults] = []
        played = 0
        for end in [self.episodes] if thorough else self._stages():
            parts.append(play_all(evaluator, map(self._spec, range(played, end))))
            played = end
            results = EvalResults.join(parts)
            returns = self._known_returns(results)
            score = self._score(results, returns, tasks)
            is_best = self._kept is None or self._ranked.is_at_least(score, self._kept.score)
            if self._kept and end < self.episodes and self._ranked.gains_little(score, self._kept.score):
                is_best = False
            if not (is_best and (self._start or self._ranked.meets(score))):
                break
        self.steps += results.steps
        self.history.append(score)
        if is_best:
            self._kept = _Kept(posterior, score, returns)
        return score

    @property
    def _ranked(self) -> Ranking:
        return self._ranking.starting_from(self._start) if self._start else self._ranking

    def _stages(self) -> list[int]:
        ends = {max(_LEAST_EPISODES, self.episodes // parts) for parts in (10, 3, 1)}
        return sorted({min(end, self.episodes) for end in ends})

    def _spec(self, index: int) -> EpisodeSpec:
        return EpisodeSpec(self._family.stream.task(self._seeds, index), self._seeds)

    def _known_returns(self, results: EvalResults) -> np.ndarray:
        """A broken episode has the lowest return that there is."""
        lowest = float(np.nan_to_num(results.seen_returns).min())
        if return_range := self._family.return_range:
            lowest = min(lowest, return_range.low)
        return np.nan_to_num(results.returns, nan=lowest)

    def _score(self, results: EvalResults, returns: np.ndarray, tasks: int) -> Score:
        if self._requirement.failure_at_most is None:
            failed = np.isnan(results.returns)
        else:
            failed = self._requirement.failed(
                results.returns, results.terminated, results.costs, results.successes
            )
        mean_return = returns.mean()
        if self._kept and len(self._kept.returns) > len(returns):
            # The best policy's episodes tell how much easier the first few are than the rest.
            mean_return += self._kept.returns.mean() - self._kept.returns[: len(returns)].mean()
        return Score(tasks, len(returns), int(failed.sum()), float(mean_return), float(returns.std()))

    def has_stalled(self, patience: int) -> bool:
        """Whether so many checkpoints have gained nothing. It waits longer for one that would pass."""
        if self._kept is None:
            return False
        ranking = self._ranked
        last_gain = 0
        for index, score in enumerate(self.history):
            if ranking.is_gain(score, self.history[last_gain]):
                last_gain = index
        if not ranking.clears(self._kept.score):
            patience *= _MORE_PATIENCE_WHILE_SHORT
        elif any(ranking.is_tempting(score, self._kept.score) for score in self.history[-patience:]):
            patience *= _MORE_PATIENCE_WHILE_TEMPTED
        return len(self.history) - 1 - last_gain >= patience

    def summary(self) -> dict[str, Any]:
        checkpoints = [
            {
                "tasks": score.tasks,
                "episodes": score.episodes,
                "return": score.mean_return,
                "failure_rate": score.failure_rate,
            }
            for score in self.history
        ]
        return {"kept": self.tasks_of_best, "checkpoints": checkpoints}

    def checkpoint(self) -> State:
        state = {"steps": np.array(self.steps), "history": np.array(self.history, float)}
        if kept := self._kept:
            state |= {"score": np.array(kept.score, float), "returns": kept.returns}
            state |= prefixed("best", pack_posterior(kept.posterior)[0])
        return state

    def restore(self, state: Mapping[str, np.ndarray], like: WeightPosterior) -> None:
        self.steps = int(state["steps"])
        self.history = [Score.from_array(row) for row in state["history"]]
        self._kept = None
        if arrays := part_of("best", state):
            self._kept = _Kept(with_arrays(like, arrays), Score.from_array(state["score"]), state["returns"])


def _episodes_for(config: Config, horizon: int) -> int:
    """Fewer if episodes are long, and never more than the certificate has."""
    episodes = min(max(_STEPS_OF_A_VALIDATION // horizon, _LEAST_EPISODES), _AMPLE_EPISODES)
    if limit := config.requirement.failure_at_most:
        episodes = max(episodes, math.ceil(_RULE_OF_THREE / limit))
    return min(episodes, config.certificate.tasks)
