"""What a policy that infers its task has inferred, on a few new tasks. These are estimates, not bounds."""

from typing import Any

import numpy as np

from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.evaluation.evaluators import PolicyEvaluator
from epic_rl.methods.sac.adaptive import given_features
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.rollouts.rollout import Simulator
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.seeding import Purpose, Seeds
from epic_rl.training.stream_trainer import StreamTrainer

_TASKS_PER_PROBE = 5


def measure_inference(trainer: StreamTrainer, simulator: Simulator) -> tuple[dict[str, Any] | None, int]:
    """The mean return of each episode on a task, the belief after the first, and the steps that it took."""
    posterior, measures, stream = trainer.learner.posterior, trainer.config.measures, trainer.family.stream
    model, seeds = posterior.model, Seeds(trainer.settings.seed, Purpose.INFERENCE)
    if not (isinstance(model, BeliefPolicy) and model.code and measures.probes):
        return None, 0
    tasks = [stream.task(seeds, index, trainer.tasks) for index in range(_TASKS_PER_PROBE * measures.probes)]
    evaluator = PolicyEvaluator(posterior, simulator, warm_episodes=measures.episodes - 1)
    size, groups = evaluator.batch_size, []
    for specs in (
        [EpisodeSpec(task, seeds) for task in tasks[at : at + size]] for at in range(0, len(tasks), size)
    ):
        groups.append([_summary(model, played) for played in evaluator.episodes(specs)])
    # Each is indexed by episode and then by task.
    returns, lengths, codes = (
        np.concatenate([[e[part] for e in group] for group in groups], axis=1) for part in range(3)
    )
    whole, steps = np.isfinite(returns).all(axis=0) & np.isfinite(codes[0]).all(axis=1), int(lengths.sum())
    if not whole.any():
        return None, steps
    parameters = {}
    if features := given_features(model, stream):
        true = np.array([features.raw(task) for task in tasks])[whole]
        inferred = features.shift + features.scale * codes[0, whole, : len(features.names)]
        for name, *pair in zip(features.names, true.T.tolist(), inferred.T.tolist(), strict=True):
            parameters[name] = dict(zip(("true", "inferred"), pair, strict=True))
    means = returns[:, whole].mean(axis=1).tolist()
    return {"tasks": int(whole.sum()), "returns": means, "parameters": parameters}, steps


def _summary(model: BeliefPolicy, played: Trajectory) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        np.where(played.faults == "", played.returns, np.nan),
        played.lengths,
        model.belief(np, played.memory)[0],
    )
