"""What the policy-gradient methods share, and what learning a Gaussian over the weights adds to that."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from epic_rl.certificates.kl import gaussian_kl
from epic_rl.methods.base import Learner, Metrics, Setup, UpdateContext
from epic_rl.nn.normaliser import Moments, Normaliser
from epic_rl.policies.model import network_of
from epic_rl.policies.posterior import Gaussian, WeightPosterior
from epic_rl.rl.losses import rho_of, std_of
from epic_rl.rl.optimisers import Arrays, with_adam
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import Layer

PAPER_SETTINGS: Layer = {
    "train": {"tasks": 2000, "memory": 25, "draws": 10},
    "policy": {"normalise": False},
    "learner": {"learning_rate": 1e-4, "final_learning_share": 1.0},
    "certificate": {"snapshots": []},
}
PAPER_PRIOR: Layer = {"learner": {"prior_rate": 0.9, "prior_decay": 0.95}}


class GradientLearner(Learner):
    """One set of weights, "mean", and a normaliser that follows the observations."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = network_of(self.model)
        self.state = with_adam({"mean": setup.posterior.weights.mean})
        self.state |= {"moments": setup.posterior.moments.to_array(), "updates": np.array(0)}
        if setup.constraint:
            self.state |= setup.constraint.initial_state()
            self.metrics = (*self.metrics, "multiplier", "cost_loss")
        if setup.penalty:
            self.metrics = (*self.metrics, "penalty")

    @property
    def posterior(self) -> WeightPosterior:
        moments = Moments.from_array(self.state["moments"])
        return replace(self.setup.posterior.collapsed(self.state["mean"]), moments=moments)

    def update(self, batch: Trajectory, context: UpdateContext) -> Metrics:
        moments = self.posterior.moments
        if context.snapshot is None and self._normaliser_moves():
            moments = moments.including(self._normalised_rows(batch))
        cost_penalty = self._cost_penalty(batch, context)
        context = context._replace(cost_penalty=cost_penalty)
        changes, metrics = self._learn(batch, moments.normaliser(self.model.scaled), context)
        if cost_penalty:
            changes |= cost_penalty.changes
            metrics["multiplier"] = cost_penalty.multiplier
        changes |= {"moments": moments.to_array(), "updates": self.state["updates"] + 1}
        self.commit(changes, batch)
        return {name: float(value) for name, value in metrics.items()}

    def _normalised_rows(self, batch: Trajectory) -> np.ndarray:
        return batch.inputs[:, :-1][batch.played]

    def _normaliser_moves(self) -> bool:
        return bool(self.model.scaled.any())

    def _learn(
        self, batch: Trajectory, normaliser: Normaliser, context: UpdateContext
    ) -> tuple[Arrays, Arrays]:
        """The entries of the state that change, and the metrics. The result will act with `normaliser`."""
        raise NotImplementedError

    def _padded(self, batch: Trajectory) -> Arrays:
        """A block for JAX. A partial one is filled with empty episodes, so nothing recompiles."""
        names = ("observations", "carries", "actions", "masks", "lengths", "terminated")
        columns = {name: getattr(batch, name) for name in names}
        columns["rewards"] = batch.rewards.astype(np.float32)
        columns |= batch.extras
        missing = self.setup.memory * self.setup.draws - len(batch.lengths)
        if missing:
            columns = {name: _with_empty_rows(column, missing) for name, column in columns.items()}
        if not batch.masks.size:
            columns["masks"] = None
        return columns


def _with_empty_rows(column: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([column, np.zeros((count, *column.shape[1:]), column.dtype)])


class PosteriorLearner(GradientLearner):
    """It also learns each weight's σ, as "rho", and keeps the paper's evolving prior."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        weights = setup.posterior.weights
        self.state |= with_adam({"rho": rho_of(weights, self.model.settings.noise)})
        self.state |= {
            "std": weights.std,
            "prior_mean": weights.mean,
            "prior_std": weights.std,
            "prior_rate": np.array(self.settings.prior_rate),
        }

    @property
    def posterior(self) -> WeightPosterior:
        return replace(super().posterior, weights=Gaussian(self.state["mean"], self.state["std"]))

    @property
    def prior(self) -> Gaussian:
        return Gaussian(self.state["prior_mean"], self.state["prior_std"])

    def commit(self, changes: Mapping[str, Any], batch: Trajectory) -> None:
        mean = np.asarray(changes["mean"])
        rho = np.asarray(changes["rho"])
        with np.errstate(all="ignore"):  # the commit refuses what is not finite
            std = std_of(np, mean, rho, self.model.settings.noise)
        super().commit({**changes, "std": std}, batch)

    def end_block(self) -> Metrics:
        """Moves the prior. The KL is from before the move."""
        weights = self.posterior.weights
        prior = self.prior
        rate = float(self.state["prior_rate"])
        self.state = self.state | {
            "prior_mean": (1 - rate) * prior.mean + rate * weights.mean,
            "prior_std": (1 - rate) * prior.std + rate * weights.std,
            "prior_rate": np.array(rate * self.settings.prior_decay),
        }
        return {"prior_kl": gaussian_kl(*weights, *prior), "sigma": float(weights.std.mean())}
