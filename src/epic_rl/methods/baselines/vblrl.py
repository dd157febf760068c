"""VBLRL: a Bayesian model of the world, and one of each task that starts as its copy."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from epic_rl.compiling import compiled
from epic_rl.methods.base import Metrics, Setup, State, part_of, prefixed
from epic_rl.methods.baselines.bayesian import Planning, log_likelihoods, planning_method
from epic_rl.methods.baselines.model_based import UPDATES_PER_CALL, ReplaySettings, descend
from epic_rl.methods.baselines.planner import Dynamics, PlannerSettings
from epic_rl.methods.baselines.reservoir import sample_transitions
from epic_rl.methods.baselines.sequential import KeepingSettings
from epic_rl.methods.baselines.world_model import Units
from epic_rl.nn.network import MLP, joined
from epic_rl.policies.posterior import Gaussian
from epic_rl.rl.losses import std_of, weights_kl
from epic_rl.rl.optimisers import Arrays, in_calls, update_loop, with_adam
from epic_rl.schema import NonNegative, Whole

_PRIOR_STD = 0.5
_FIRST_STD = 0.05
_DAMPING = 0.1  # of the weights' noise, wherever they are used


class VblrlSettings(ReplaySettings, KeepingSettings):
    kl_weight: NonNegative = 1e-4
    world_visits: Annotated[Whole, Field(ge=0)] = 2


class Vblrl(Planning):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._keep_for_each_task(2 * self._world_model.body.size)
        model = self._first_model(_FIRST_STD)
        self.state |= prefixed("world", model) | prefixed("task", model)

    def _begin(self, rng: np.random.Generator) -> State:
        copied = {name: self.state[f"world/{name}"] for name in ("mean", "rho")}
        return super()._begin(rng) | prefixed("task", with_adam(copied))

    def _planner(self, mean: np.ndarray, rho: np.ndarray, consults: bool = False) -> np.ndarray:
        """A planner's weights. If it `consults`, it asks the world's model where this one is unsure."""
        state = self.state
        parts = {
            "embedding": [],
            "mean": mean,
            "std": _DAMPING * std_of(np, None, rho),
            "consults": consults,
            "second_mean": state["world/mean"],
            "second_std": _DAMPING * std_of(np, None, state["world/rho"]),
        }
        return joined({**state, **parts}, self._world_model.sizes)

    def _weights(self) -> np.ndarray:
        return self._planner(self.state["task/mean"], self.state["task/rho"])

    def _playing(self, visit: int) -> np.ndarray:
        level = "world" if visit < self.settings.world_visits else "task"
        return self._planner(self.state[f"{level}/mean"], self.state[f"{level}/rho"])

    def _recalled(self, kept: np.ndarray) -> np.ndarray:
        mean, rho = np.split(kept, 2)
        return self._planner(mean, rho, consults=True)

    def _train(self, replay: State, count: int, rng: np.random.Generator) -> tuple[State, Metrics]:
        task, metrics = self._fitted("task", self._task_rows, count, rng)
        world, _ = self._fitted("world", replay, count, rng)
        return task | world, metrics

    def _fitted(self, level: str, rows: State, count: int, rng: np.random.Generator) -> tuple[State, Metrics]:
        settings = self.settings
        units = Units.of(self.state)

        def call(model: State, count: int) -> Any:
            batches: dict[str, Any] = sample_transitions(rows, rng, UPDATES_PER_CALL, settings.minibatch)
            widths = self._world_model.body.widths[1:]
            batches["noise"] = [rng.standard_normal((UPDATES_PER_CALL, n), np.float32) for n in widths]
            return _fit(self._world_model, settings, units, model, batches, count)

        fitted, metrics = in_calls(call, part_of(level, self.state), count, UPDATES_PER_CALL)
        return prefixed(level, fitted), metrics

    def _close(self) -> State:
        return self._keeping(np.concatenate([self.state["task/mean"], self.state["task/rho"]]))


def noisy_outputs(body: MLP, weights: Gaussian, features: jax.Array, noise: list[Any]) -> jax.Array:
    """Local reparameterisation: the noise is drawn for each unit, and not for each weight."""
    layers = zip(body.unpack(weights.mean), body.unpack(weights.std**2), noise, strict=True)
    for (matrix, bias), (matrix_variance, bias_variance), unit_noise in layers:
        sums = features @ matrix + bias + unit_noise * jnp.sqrt(features**2 @ matrix_variance + bias_variance)
        features = jax.nn.relu(sums)
    return sums


@compiled("dynamics", "settings")
def _fit(
    dynamics: Dynamics, settings: VblrlSettings, units: Units, model: Any, batches: Any, count: Any
) -> Any:
    def update(model: dict[str, jax.Array], batch: Arrays) -> tuple[Arrays, Arrays]:
        features = dynamics.features(jnp, units, batch["inputs"], batch["actions"], jnp.empty(0))

        def loss(trained: dict[str, Any]) -> jax.Array:
            mean = trained["mean"]
            std = std_of(jnp, None, trained["rho"])
            outputs = noisy_outputs(dynamics.body, Gaussian(mean, _DAMPING * std), features, batch["noise"])
            kl = weights_kl(mean, std, Gaussian(np.zeros(()), np.array(_PRIOR_STD)))
            return settings.kl_weight * kl - log_likelihoods(dynamics, units, outputs, batch).mean()

        return descend(model, loss, settings.learning_rate, "mean", "rho")

    return update_loop(update, model, batches, count, Vblrl.metrics)


VBLRL = planning_method(Vblrl, VblrlSettings, PlannerSettings, learning_rate=6e-4, minibatch=256)
