"""EPIC, the paper's Algorithm 1: PPO on a Gaussian over the weights, with two penalties on its KL."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import jax.numpy as jnp

from epic_rl.certificates.kl import gaussian_kl
from epic_rl.methods.base import NO_SNAPSHOT, MethodSpec, Setup, UpdateContext
from epic_rl.methods.gradient_settings import PriorSettings
from epic_rl.methods.on_policy import PAPER_PRIOR, PAPER_SETTINGS, PosteriorLearner
from epic_rl.methods.ppo import PPO_DEFAULTS, Ppo, PpoSettings
from epic_rl.methods.ppo_update import PpoObjective
from epic_rl.nn.distributions import Array
from epic_rl.policies.posterior import Gaussian
from epic_rl.rl.losses import prior_penalty, std_of, weights_kl
from epic_rl.rl.optimisers import Arrays
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import NonNegative


class EpicSettings(PpoSettings, PriorSettings):
    bound_weight: Annotated[NonNegative, NO_SNAPSHOT] = 1.0


class _Priors(NamedTuple):
    evolving: Gaussian
    tasks: float
    snapshot: Gaussian
    kl_coef: float  # in units of return


@dataclass(frozen=True)
class EpicObjective(PpoObjective):
    noise: str
    actor_params = ("mean", "rho")

    def actor(self, params: Arrays, noise: Array, priors: _Priors, per_return: Array) -> tuple[Array, Array]:
        mean = params["mean"]
        std = std_of(jnp, mean, params["rho"], self.noise)
        weights = mean + std * noise
        evolving_loss = self.settings.prior_weight * prior_penalty(mean, std, priors.evolving, priors.tasks)
        snapshot_loss = priors.kl_coef * per_return * weights_kl(mean, std, priors.snapshot)
        return weights, evolving_loss + snapshot_loss


class Epic(PosteriorLearner, Ppo):
    redraws = "each episode"
    metrics = (*Ppo.metrics, "prior_kl", "sigma")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.objective = EpicObjective(**vars(self.objective), noise=self.model.settings.noise)

    def _priors(self, batch: Trajectory, context: UpdateContext) -> _Priors:
        tasks = len(batch.lengths) / self.setup.draws
        snapshot = context.snapshot
        if snapshot is None:
            return _Priors(self.prior, tasks, snapshot=self.prior, kl_coef=0.0)
        kl_coef = snapshot.kl_coef(gaussian_kl(*self.posterior.weights, *snapshot.prior), batch.returns)
        return _Priors(
            self.prior, tasks, snapshot=snapshot.prior, kl_coef=self.settings.bound_weight * kl_coef
        )


EPIC = MethodSpec(
    Epic,
    EpicSettings,
    defaults=[PPO_DEFAULTS],
    paper=[{"all": PAPER_SETTINGS}, {"all": PAPER_PRIOR}],
    has_posterior=True,
    constrains=True,
    allows_lag=True,
    extensible=True,
)
