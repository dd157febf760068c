"""What the two Bayesian models of a step share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from epic_rl.learners import posterior
from epic_rl.learners.baselines.model_based import ModelBased, trainable
from epic_rl.learners.protocol import Setup, State
from epic_rl.policies.dynamics import Dynamics
from epic_rl.policies.heads import Array
from epic_rl.policies.parts import Units

_REWARD_WEIGHT = 5.0


class Planning(ModelBased):
    def __init__(self, setup: Setup) -> None:
        dynamics = setup.world.blueprint.controller
        assert isinstance(dynamics, Dynamics)
        self._dynamics = dynamics
        super().__init__(setup, dynamics.sizes)

    def _first_model(self, std: float) -> State:
        mean = self._first_parts["mean"]
        return trainable({"mean": mean, "rho": np.full_like(mean, np.log(np.expm1(std)))})


def std_of(xp: Any, rho: Array) -> Array:
    return posterior.std_of(xp, None, rho, "additive")


def log_likelihoods(dynamics: Dynamics, units: Units, outputs: jax.Array, batch: dict[str, Any]) -> jax.Array:
    """Of each step, up to a constant. The reward counts for more than any one input."""
    guess = dynamics.read(jnp, outputs)
    errors = (batch["outcomes"] - units.outcome_shift) / units.outcome_spread - guess.mean
    each = -(errors**2 * jnp.exp(-guess.log_variance) + guess.log_variance) / 2
    ending = optax.sigmoid_binary_cross_entropy(guess.ending, batch["ended"])
    return each[..., :-1].sum(axis=-1) + _REWARD_WEIGHT * each[..., -1] - ending
