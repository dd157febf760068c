"""T-HiP-MDP: one Bayesian model for all tasks, with a learned embedding of the task as an input."""

import math
from typing import Annotated, Any, Literal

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
from epic_rl.nn.network import joined
from epic_rl.rl.losses import std_of
from epic_rl.rl.optimisers import Arrays, in_calls, update_loop, with_adam
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import OpenShare, Positive, Whole

_FIRST_STD = 0.003
_EMBEDDING_STD = 0.1
_EMBEDDING_SHARE = 0.25  # its updates, for each of the network's


class EmbeddingPlannerSettings(PlannerSettings):
    kind: Literal["embedding-planner"] = "embedding-planner"  # type: ignore[assignment]
    embedding: Annotated[Whole, Field(ge=1, le=1000)] = 5


class HipSettings(ReplaySettings, KeepingSettings):
    alpha: OpenShare = 0.5
    samples: Annotated[Whole, Field(ge=1, le=100)] = 2
    embedding_learning_rate: Positive = 0.01


class HipMdp(Planning):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._keep_for_each_task(self._world_model.embedding)
        self.state |= prefixed("network", self._first_model(_FIRST_STD))
        self.state |= prefixed("task", with_adam({"embedding": self._first_parts["embedding"]}))

    def _rows(self, episodes: Trajectory) -> State:
        rows = super()._rows(episodes)
        count = len(rows["first"])
        embedding = self.state.get("task/embedding", np.asarray(self._first_parts["embedding"]))
        return rows | {
            "task": np.full(count, self.state["tasks"]),
            "embedding": np.tile(embedding, (count, 1)),
        }

    def _begin(self, rng: np.random.Generator) -> State:
        embedding = _EMBEDDING_STD * rng.standard_normal(self._world_model.embedding, np.float32)
        return super()._begin(rng) | prefixed("task", with_adam({"embedding": embedding}))

    def _recalled(self, kept: np.ndarray) -> np.ndarray:
        network = part_of("network", self.state)
        parts = {"embedding": kept, "mean": network["mean"], "std": std_of(np, None, network["rho"])}
        return joined(self.state | parts, self._world_model.sizes)

    def _weights(self) -> np.ndarray:
        return self._recalled(self.state["task/embedding"])

    def _labelled(self, rows: State, embedding: np.ndarray) -> State:
        """With the current task's newest embedding."""
        current = rows["task"][:, None] == self.state["tasks"]
        return rows | {"embedding": np.where(current, embedding, rows["embedding"])}

    def _train(self, replay: State, count: int, rng: np.random.Generator) -> tuple[State, Metrics]:
        task = self.fit_embedding(self._task_rows, math.ceil(_EMBEDDING_SHARE * count), rng)
        # Half of a minibatch is the current task's, which the reservoir may hardly hold.
        pools = [self._labelled(rows, np.asarray(task["embedding"])) for rows in (self._task_rows, replay)]
        network, metrics = self._fitted(
            part_of("network", self.state), frozen={}, pools=pools, count=count, rng=rng
        )
        return prefixed("task", task) | prefixed("network", network), metrics

    def fit_embedding(self, rows: State, count: int, rng: np.random.Generator) -> State:
        frozen = {name: self.state[f"network/{name}"] for name in ("mean", "rho")}
        task, _ = self._fitted(part_of("task", self.state), frozen, pools=[rows], count=count, rng=rng)
        return task

    def _fitted(
        self, trained: State, frozen: State, pools: list[State], count: int, rng: np.random.Generator
    ) -> tuple[State, Metrics]:
        settings = self.settings
        units = Units.of(self.state)
        size = self._world_model.body.size
        known = sum(len(pool["first"]) for pool in pools)
        per_pool = math.ceil(settings.minibatch / len(pools))

        def call(trained: State, count: int) -> Any:
            drawn = [sample_transitions(pool, rng, UPDATES_PER_CALL, per_pool) for pool in pools]
            batches = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *drawn)
            batches["noise"] = rng.standard_normal((UPDATES_PER_CALL, settings.samples, size), np.float32)
            return _fit(self._world_model, settings, units, known, trained, frozen, batches, count)

        return in_calls(call, trained, count, UPDATES_PER_CALL)

    def _close(self) -> State:
        embedding = self.state["task/embedding"]
        replay = self._labelled(part_of("replay", self.state), embedding)
        return self._keeping(embedding) | {"replay/embedding": replay["embedding"]}


def energy(
    log_likelihood: jax.Array, mean: jax.Array, std: jax.Array, noise: jax.Array, known: Any, alpha: float
) -> jax.Array:
    """The black-box α energy over `known`, the number of steps, for draws `mean + std * noise` (axis 0).

    The log-normalisers of the usual form cancel against those in f(W), and would swamp float32.
    """
    log_ratio = jnp.sum(((mean + std * noise) ** 2 - noise**2) / 2 - jnp.log(std), axis=-1)  # q over N(0, 1)
    tilted = alpha * (log_likelihood - log_ratio[:, None] / known)
    return -jnp.mean(jax.nn.logsumexp(tilted, axis=0) - jnp.log(len(noise))) / alpha


@compiled("dynamics", "settings")
def _fit(
    dynamics: Dynamics,
    settings: HipSettings,
    units: Units,
    known: jax.Array,
    state: Any,
    frozen: Any,
    batches: Any,
    count: Any,
) -> Any:
    """With a frozen network it fits the embedding, and otherwise the network."""

    def update(state: dict[str, jax.Array], batch: Arrays) -> tuple[Arrays, Arrays]:
        def loss(trained: dict[str, Any]) -> jax.Array:
            arrays = batch | frozen | trained
            mean = arrays["mean"]
            std = std_of(jnp, None, arrays["rho"])
            noise = batch["noise"]
            features = dynamics.features(jnp, units, batch["inputs"], batch["actions"], arrays["embedding"])
            outputs = dynamics.body.apply(jnp, dynamics.body.unpack(mean + std * noise), features)
            log_likelihood = log_likelihoods(dynamics, units, outputs, batch)
            return energy(log_likelihood, mean, std, noise, known, settings.alpha)

        if frozen:
            return descend(state, loss, settings.embedding_learning_rate, "embedding")
        return descend(state, loss, settings.learning_rate, "mean", "rho")

    return update_loop(update, state, batches, count, HipMdp.metrics)


T_HIP_MDP = planning_method(
    HipMdp,
    HipSettings,
    EmbeddingPlannerSettings,
    learning_rate=2.5e-4,
    embedding_learning_rate=5e-4,
    minibatch=32,
    samples=50,
)
