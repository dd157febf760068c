"""Playing a block of tasks and learning from it, once or until a budget of steps is spent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from epic_rl.learners.protocol import BoundTarget, Learner
from epic_rl.simulators.episodes import Simulator
from epic_rl.tasks.task import Task

_ENDLESS = 2**62


@dataclass(frozen=True)
class Practice:
    returns: np.ndarray  # (visits, tasks, draws), each played before that visit's update
    steps: np.ndarray  # (visits, tasks): those that were learned from
    unused_steps: int  # played past the budget, so that no return is of a cut episode


def practise(
    learner: Learner,
    tasks: Sequence[Task],
    simulator: Simulator,
    progress: Callable[[int], float],
    task_steps: int | None = None,
    total_steps: int | None = None,
    target: BoundTarget | None = None,
) -> Practice:
    """`progress` maps the steps spent here to how far the learning-rate schedule has run."""
    spent, returns, steps, played = np.zeros(len(tasks), np.int64), list[np.ndarray](), [], 0
    total_steps = total_steps or _ENDLESS
    while not returns or (spent.max() < (task_steps or 0) and spent.sum() < total_steps):
        experience = learner.play(tasks, len(returns), simulator)
        episodes = experience.episodes
        lengths = _within(episodes.lengths.reshape(len(tasks), -1), (task_steps or _ENDLESS) - spent[:, None])
        lengths = _within(lengths.ravel(), total_steps - spent.sum()).astype(np.int32)
        whole = lengths == episodes.lengths
        allowed = replace(episodes, lengths=lengths, terminated=episodes.terminated & whole)
        experience = replace(experience, episodes=allowed, cut=not whole.all())
        learner.update(experience, progress(int(spent.sum())), target)
        returns.append(episodes.returns.reshape(len(tasks), -1))
        steps.append(lengths.reshape(len(tasks), -1).sum(axis=1))
        spent += steps[-1]
        played += int(episodes.lengths.sum())
    return Practice(np.array(returns), np.array(steps), played - int(spent.sum()))


def _within(lengths: np.ndarray, budget: np.ndarray | np.integer) -> np.ndarray:
    """The lengths of episodes played one after another along the last axis, stopping at the budget."""
    return np.diff(np.minimum(np.cumsum(lengths, axis=-1, dtype=np.int64), budget), axis=-1, prepend=0)
