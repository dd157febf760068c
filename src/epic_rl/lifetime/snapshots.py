"""Snapshot priors: when they are taken, and what training pays for leaving one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epic_rl.guarantees import pac_bayes
from epic_rl.guarantees.scores import ReturnRange
from epic_rl.learners.protocol import BoundTarget
from epic_rl.policies.world import Gaussian


@dataclass(frozen=True)
class Snapshot:
    time: int  # how many tasks had been met
    prior: Gaussian
    moments: np.ndarray  # of the normaliser, to prove later that it has not moved


def snapshot_times(shares: Sequence[float], tasks: int, memory: int) -> list[int]:
    """Each share of the life, moved back to the end of a block, if that leaves a window.

    A snapshot that lands before the first update would only stop the agent from learning,
    so it is taken only when the share is exactly zero.
    """
    times = {(int(round(share * tasks, 6)) // memory * memory, share == 0) for share in shares}
    return sorted(
        {time for time, meant in times if (time or meant) and tasks - time >= pac_bayes.LEAST_WINDOW}
    )


def bound_target(
    snapshot: Snapshot, window: int, weight: float, delta: float, span: ReturnRange
) -> BoundTarget:
    def price(kl: float, returns: np.ndarray) -> float:
        budget = pac_bayes.complexity(kl, window, weight, delta)
        return span.width / (
            window * pac_bayes.inverse_temperature(float(span.scores(returns).mean()), budget)
        )

    return BoundTarget(snapshot.prior, price)
