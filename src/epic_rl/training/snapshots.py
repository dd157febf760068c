"""The priors that are frozen during a life, for the PAC-Bayes certificate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from epic_rl.methods.base import State, part_of, prefixed
from epic_rl.policies.posterior import Gaussian, WeightPosterior


@dataclass(frozen=True)
class Snapshot:
    time: int  # how many tasks had been met
    prior: Gaussian
    moments: np.ndarray  # of the normaliser, to prove later that it has not moved

    @classmethod
    def of(cls, posterior: WeightPosterior, time: int) -> "Snapshot":
        return cls(time, posterior.weights, posterior.moments.to_array())

    def shares_normaliser(self, posterior: WeightPosterior) -> bool:
        return np.array_equal(self.moments, posterior.moments.to_array())


def pack_snapshots(snapshots: Sequence[Snapshot]) -> State:
    state = {"snapshot_times": np.array([snapshot.time for snapshot in snapshots], np.int64)}
    for snapshot in snapshots:
        state |= prefixed(
            f"snapshot{snapshot.time}", snapshot.prior._asdict() | {"moments": snapshot.moments}
        )
    return state


def unpack_snapshots(state: Mapping[str, np.ndarray]) -> list[Snapshot]:
    snapshots = []
    for time in state["snapshot_times"].tolist():
        stored = part_of(f"snapshot{time}", state)
        snapshots.append(Snapshot(time, Gaussian(stored["mean"], stored["std"]), stored["moments"]))
    return snapshots
