"""Elastic weight consolidation: one policy, held near earlier solutions by their Fisher information."""

import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.methods.base import Setup, State, Tuned
from epic_rl.methods.baselines.natural_gradient import NaturalSettings
from epic_rl.methods.baselines.policy_search import PolicySearch, policy_search_method
from epic_rl.schema import NonNegative


class EwcSettings(NaturalSettings):
    penalty: NonNegative = 0.01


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
        self.state |= {"curvature": np.zeros((size, size)), "anchors": np.zeros(size)}

    def _pull(self) -> np.ndarray:
        state = self.state
        size = self._network.body.size
        slope = 2 * (state["curvature"] @ state["trained"][:size] - state["anchors"])
        pull = np.pad(self.settings.penalty * slope, (0, self._network.distribution.log_stds))
        return pull.astype(np.float32)

    def _close(self) -> State:
        solution, _, curvature = self._solution_and_model()
        return {
            "curvature": self.state["curvature"] + curvature,
            "anchors": self.state["anchors"] + curvature @ solution,
        }


_DEFAULTS: Tuned = {
    "cartpole": {"learner": {"step_size": 0.02, "penalty": 0.01}},
    "halfcheetah": {"train": {"draws": 4}, "learner": {"step_size": 0.5}},
    "hopper": {"train": {"draws": 30}, "learner": {"step_size": 0.1, "penalty": 1e-4}},
    "walker": {"train": {"draws": 20}, "learner": {"step_size": 0.1, "penalty": 1e-4}},
}
_PENALTIES = {"all": 1e-6, "hopper": 1e-7, "walker": 1e-7, "hopper-bodyparts": 1e-4, "walker-bodyparts": 1e-5}
_PAPER: Tuned = {place: {"learner": {"penalty": penalty}} for place, penalty in _PENALTIES.items()}
EWC = policy_search_method(Ewc, EwcSettings, _DEFAULTS, specialises=False, paper=_PAPER)
