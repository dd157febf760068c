"""What a policy that infers its task has inferred, on a few new tasks. These are estimates, not bounds."""

from typing import Any, NamedTuple

import numpy as np

from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.evaluation.evaluators import PolicyEvaluator
from epic_rl.methods.sac.adaptive import given_features
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.rollouts.rollout import Simulator
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.seeding import Purpose, Seeds
from epic_rl.training.stream import StreamLife

_TASKS_PER_PROBE = 5


class _Episodes(NamedTuple):
    """Each array is indexed by the episode's number on its task, and then by the task."""

    returns: np.ndarray  # NaN for a broken episode
    lengths: np.ndarray
    codes: np.ndarray  # the belief's mean at the episode's end


def measure_inference(life: StreamLife, simulator: Simulator) -> tuple[dict[str, Any] | None, int]:
    """The mean return of each episode on a task, the belief after the first, and the steps that it took."""
    posterior = life.policy
    model = posterior.model
    measures = life.config.measures
    if not (isinstance(model, BeliefPolicy) and model.code and measures.probes):
        return None, 0
    if life.family.phases or life.family.changing:  # no one task stands behind an episode
        return None, 0
    stream = life.family.stream
    seeds = Seeds(life.settings.seed, Purpose.INFERENCE)
    tasks = [stream.task(seeds, index, life.tasks) for index in range(_TASKS_PER_PROBE * measures.probes)]
    evaluator = PolicyEvaluator(posterior, simulator, warm_episodes=measures.episodes - 1)
    played = _play(evaluator, model, [EpisodeSpec(task, seeds) for task in tasks])

    steps = int(played.lengths.sum())
    is_whole = np.isfinite(played.returns).all(axis=0) & np.isfinite(played.codes[0]).all(axis=1)
    if not is_whole.any():
        return None, steps
    parameters = {}
    if features := given_features(model, stream):
        true = np.array([features.raw(task) for task in tasks])[is_whole]
        inferred = features.shift + features.scale * played.codes[0, is_whole, : len(features.names)]
        for column, name in enumerate(features.names):
            parameters[name] = {"true": true[:, column].tolist(), "inferred": inferred[:, column].tolist()}
    mean_returns = played.returns[:, is_whole].mean(axis=1).tolist()
    return {"tasks": int(is_whole.sum()), "returns": mean_returns, "parameters": parameters}, steps


def _play(evaluator: PolicyEvaluator, model: BeliefPolicy, specs: list[EpisodeSpec]) -> _Episodes:
    returns = []
    lengths = []
    codes = []
    for first in range(0, len(specs), evaluator.batch_size):
        summaries = [
            _summary(model, played)
            for played in evaluator.episodes(specs[first : first + evaluator.batch_size])
        ]
        returns.append([summary.returns for summary in summaries])
        lengths.append([summary.lengths for summary in summaries])
        codes.append([summary.codes for summary in summaries])
    return _Episodes(*(np.concatenate(batches, axis=1) for batches in (returns, lengths, codes)))


def _summary(model: BeliefPolicy, played: Trajectory) -> _Episodes:
    """Of one episode on each task."""
    returns = np.where(played.faults == "", played.returns, np.nan)
    return _Episodes(returns, played.lengths, codes=model.belief(np, played.memory)[0])
