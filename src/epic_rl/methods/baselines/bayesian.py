"""What the two Bayesian models of a step share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from epic_rl.methods.base import MethodSpec, State, Tuned
from epic_rl.methods.baselines.model_based import ModelBased, model_based_defaults
from epic_rl.methods.baselines.planner import Dynamics, PlannerSettings
from epic_rl.methods.baselines.sequential import FEW_HELDOUT_TASKS
from epic_rl.methods.baselines.world_model import Units
from epic_rl.rl.optimisers import with_adam
from epic_rl.schema import Layer, Section

_REWARD_WEIGHT = 5.0

_CARTPOLE: Layer = {
    "policy": {"hidden": [32, 32], "lookahead": 30, "candidates": 32, "elites": 4, "rounds": 1},
    "learner": {"updates_per_step": 0.5},
}
_VBLRL_PAPER: Layer = {
    "train": {"tasks": 20, "draws": 1, "task_steps": 48_000},
    "policy": {
        "hidden": [128, 128],
        "action_std": 1e-6,
        "lookahead": 30,
        "particles": 20,
        "candidates": 500,
        "elites": 50,
        "rounds": 5,
    },
    "learner": {"updates_per_step": 5, "random_steps": 400, "replay_steps": 1_000_000},
}
_VBLRL_ROBOTS: Tuned = {
    "hopper": {"family": {"horizon": 400}},
    "walker": {"family": {"horizon": 400}, "train": {"task_steps": 40_000}},
}


def planning_method(
    learner: type[ModelBased], settings: type[Section], policy: type[PlannerSettings], **paper: float
) -> MethodSpec:
    """`paper` is the [learner] section of its source."""
    tuned: Tuned = {"cartpole": _CARTPOLE, "halfcheetah": {"policy": {"lookahead": 6}}}
    defaults = [*model_based_defaults(policy), FEW_HELDOUT_TASKS, tuned]
    printed: list[Tuned] = [{"all": _VBLRL_PAPER}, _VBLRL_ROBOTS, {"all": {"learner": paper}}]
    return MethodSpec(
        learner, settings, policy=policy, defaults=defaults, paper=printed, sequential=True, specialises=True
    )


class Planning(ModelBased):
    _world_model: Dynamics

    def _first_model(self, std: float) -> State:
        mean = self._first_parts["mean"]
        rho = np.full_like(mean, np.log(np.expm1(std)))
        return with_adam({"mean": mean, "rho": rho})


def log_likelihoods(dynamics: Dynamics, units: Units, outputs: jax.Array, batch: dict[str, Any]) -> jax.Array:
    """Of each step, up to a constant. The reward counts for more than any one input."""
    prediction = dynamics.read(jnp, outputs)
    errors = (batch["outcomes"] - units.outcome_shift) / units.outcome_std - prediction.mean
    by_outcome = -(errors**2 * jnp.exp(-prediction.log_variance) + prediction.log_variance) / 2
    ending_loss = optax.sigmoid_binary_cross_entropy(prediction.ending, batch["ended"])
    return by_outcome[..., :-1].sum(axis=-1) + _REWARD_WEIGHT * by_outcome[..., -1] - ending_loss
