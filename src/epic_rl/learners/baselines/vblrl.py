"""VBLRL: a Bayesian model of the world, and one of each task that starts as its copy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.learners import posterior
from epic_rl.learners.baselines.bayesian import Planning, log_likelihoods, std_of
from epic_rl.learners.baselines.model_based import UPDATES_PER_CALL, descend, in_calls, through, trainable
from epic_rl.learners.baselines.reservoir import sample_transitions
from epic_rl.learners.baselines.settings import VblrlSettings
from epic_rl.learners.protocol import Setup, State, part_of, prefixed
from epic_rl.policies.dynamics import Dynamics
from epic_rl.policies.network import Perceptron
from epic_rl.policies.parts import Units, joined
from epic_rl.policies.world import Gaussian

_PRIOR_STD = 0.5
_FIRST_STD = 0.05
_DAMPING = 0.1  # of the weights' noise, wherever they are used


class Vblrl(Planning):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._keep_for_each_task(2 * self._dynamics.body.size)
        model = self._first_model(_FIRST_STD)
        self._state |= prefixed("world", model) | prefixed("task", model)

    def _begin(self, rng: np.random.Generator) -> State:
        copied = {name: self._state[f"world/{name}"] for name in ("mean", "rho")}
        return super()._begin(rng) | prefixed("task", trainable(copied))

    def _planner(self, mean: np.ndarray, rho: np.ndarray, consults: bool = False) -> np.ndarray:
        state = self._state
        parts = {"embedding": [], "mean": mean, "std": _DAMPING * std_of(np, rho), "consults": consults}
        world = {"second_mean": state["world/mean"], "second_std": _DAMPING * std_of(np, state["world/rho"])}
        return joined({**state, **parts, **world}, self._dynamics.sizes)

    def _weights(self) -> np.ndarray:
        return self._planner(self._state["task/mean"], self._state["task/rho"])

    def _playing(self) -> np.ndarray:
        level = "world" if self._visit < self._setup.settings.world_visits else "task"
        return self._planner(self._state[f"{level}/mean"], self._state[f"{level}/rho"])

    def _recalled(self, kept: np.ndarray) -> np.ndarray:
        mean, rho = np.split(kept, 2)
        return self._planner(mean, rho, consults=True)

    def _train(self, replay: State, count: int, rng: np.random.Generator) -> State:
        return self._fitted("task", self._own, count, rng) | self._fitted("world", replay, count, rng)

    def _fitted(self, level: str, rows: State, count: int, rng: np.random.Generator) -> State:
        settings, units = self._setup.settings, Units.of(self._state)

        def call(model: State, count: int) -> State:
            batches: dict[str, Any] = sample_transitions(rows, rng, UPDATES_PER_CALL, settings.minibatch)
            widths = self._dynamics.body.widths[1:]
            batches["noise"] = [rng.standard_normal((UPDATES_PER_CALL, n), np.float32) for n in widths]
            return dict(_fit(self._dynamics, settings, units, model, batches, count))

        return prefixed(level, in_calls(part_of(level, self._state), count, call))

    def _close(self) -> State:
        return self._keeping(np.concatenate([self._state["task/mean"], self._state["task/rho"]]))


def noisy_outputs(body: Perceptron, weights: Gaussian, features: jax.Array, noise: list[Any]) -> jax.Array:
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
    def update(model: dict[str, jax.Array], batch: dict[str, Any]) -> dict[str, jax.Array]:
        features = dynamics.features(jnp, units, batch["inputs"], batch["actions"], jnp.empty(0))

        def loss(trained: dict[str, Any]) -> jax.Array:
            mean, std = trained["mean"], std_of(jnp, trained["rho"])
            outputs = noisy_outputs(dynamics.body, Gaussian(mean, _DAMPING * std), features, batch["noise"])
            kl = posterior.kl(mean, std, Gaussian(np.zeros(()), np.array(_PRIOR_STD)))
            return settings.kl_weight * kl - log_likelihoods(dynamics, units, outputs, batch).mean()

        return descend(model, loss, settings.learning_rate, "mean", "rho")

    return through(batches, count, model, update)
