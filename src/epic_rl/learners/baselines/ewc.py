"""Elastic weight consolidation: one policy, held near earlier solutions by their Fisher information."""

import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.learners.baselines.policy_search import PolicySearch
from epic_rl.learners.protocol import Setup, State


class Ewc(PolicySearch):
    """The penalty is λ·Σ(θ − α)ᵀH(θ − α) over earlier tasks, whose gradient needs only ΣH and ΣHα."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        size = self._network.body.size
        if size > limits.MATRIX_SIDE:
            raise InputError(
                f"ewc's Fisher matrix would have {size:,} rows, one for each weight; {limits.MATRIX_SIDE:,} "
                "fit the limit. Make policy.hidden or policy.observed smaller."
            )
        self._state |= {"curvature": np.zeros((size, size)), "anchors": np.zeros(size)}

    def _pull(self) -> np.ndarray:
        state, size = self._state, self._network.body.size
        slope = 2 * (state["curvature"] @ state["trained"][:size] - state["anchors"])
        return np.pad(self._setup.settings.penalty * slope, (0, self._network.head.spreads)).astype(
            np.float32
        )

    def _close(self) -> State:
        solution, _, curvature = self._settle()
        return {
            "curvature": self._state["curvature"] + curvature,
            "anchors": self._state["anchors"] + curvature @ solution,
        }
