"""T-HiP-MDP: one Bayesian model for all tasks, with a learned embedding of the task as an input."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.learners.baselines.bayesian import Planning, log_likelihoods, std_of
from epic_rl.learners.baselines.model_based import UPDATES_PER_CALL, descend, in_calls, through, trainable
from epic_rl.learners.baselines.reservoir import sample_transitions
from epic_rl.learners.baselines.settings import HipSettings
from epic_rl.learners.protocol import Setup, State, part_of, prefixed
from epic_rl.policies.dynamics import Dynamics
from epic_rl.policies.parts import Units, joined
from epic_rl.simulators.episodes import Episodes

_FIRST_STD = 0.003
_EMBEDDING_STD = 0.1
_EMBEDDING_SHARE = 0.25  # its updates, for each of the network's


class HipMdp(Planning):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._keep_for_each_task(self._dynamics.embedding)
        self._state |= prefixed("network", self._first_model(_FIRST_STD))
        self._state |= prefixed("task", trainable({"embedding": self._first_parts["embedding"]}))

    def _rows(self, episodes: Episodes) -> State:
        rows = super()._rows(episodes)
        count = len(rows["first"])
        embedding = self._state.get("task/embedding", np.asarray(self._first_parts["embedding"]))
        return rows | {
            "task": np.full(count, self._state["tasks"]),
            "embedding": np.tile(embedding, (count, 1)),
        }

    def _begin(self, rng: np.random.Generator) -> State:
        embedding = _EMBEDDING_STD * rng.standard_normal(self._dynamics.embedding, np.float32)
        return super()._begin(rng) | prefixed("task", trainable({"embedding": embedding}))

    def _recalled(self, kept: np.ndarray) -> np.ndarray:
        network = part_of("network", self._state)
        parts = {"embedding": kept, "mean": network["mean"], "std": std_of(np, network["rho"])}
        return joined(self._state | parts, self._dynamics.sizes)

    def _weights(self) -> np.ndarray:
        return self._recalled(self._state["task/embedding"])

    def _labelled(self, rows: State, embedding: np.ndarray) -> State:
        """With the current task's newest embedding."""
        current = rows["task"][:, None] == self._state["tasks"]
        return rows | {"embedding": np.where(current, embedding, rows["embedding"])}

    def _train(self, replay: State, count: int, rng: np.random.Generator) -> State:
        task = self.fit_embedding(self._own, int(np.ceil(_EMBEDDING_SHARE * count)), rng)
        # Half of a minibatch is the current task's, which the reservoir may hardly hold.
        pools = [self._labelled(rows, np.asarray(task["embedding"])) for rows in (self._own, replay)]
        network = self._fitted(part_of("network", self._state), {}, pools, count, rng)
        return prefixed("task", task) | prefixed("network", network)

    def fit_embedding(self, rows: State, count: int, rng: np.random.Generator) -> State:
        frozen = {name: self._state[f"network/{name}"] for name in ("mean", "rho")}
        return self._fitted(part_of("task", self._state), frozen, [rows], count, rng)

    def _fitted(
        self, trained: State, frozen: State, pools: list[State], count: int, rng: np.random.Generator
    ) -> State:
        settings, units, size = self._setup.settings, Units.of(self._state), self._dynamics.body.size
        known, each = sum(len(pool["first"]) for pool in pools), -(-settings.minibatch // len(pools))

        def call(trained: State, count: int) -> State:
            drawn = [sample_transitions(pool, rng, UPDATES_PER_CALL, each) for pool in pools]
            batches = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *drawn)
            batches["noise"] = rng.standard_normal((UPDATES_PER_CALL, settings.samples, size), np.float32)
            return dict(_fit(self._dynamics, settings, units, known, trained, frozen, batches, count))

        return dict(in_calls(trained, count, call))

    def _close(self) -> State:
        embedding = self._state["task/embedding"]
        replay = self._labelled(part_of("replay", self._state), embedding)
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

    def update(state: dict[str, jax.Array], batch: dict[str, Any]) -> dict[str, jax.Array]:
        def loss(trained: dict[str, Any]) -> jax.Array:
            now = batch | frozen | trained
            mean, std = now["mean"], std_of(jnp, now["rho"])
            features = dynamics.features(jnp, units, now["inputs"], now["actions"], now["embedding"])
            outputs = dynamics.body.apply(jnp, dynamics.body.unpack(mean + std * now["noise"]), features)
            fit = log_likelihoods(dynamics, units, outputs, batch)
            return energy(fit, mean, std, now["noise"], known, settings.alpha)

        if frozen:
            return descend(state, loss, settings.embedding_learning_rate, "embedding")
        return descend(state, loss, settings.learning_rate, "mean", "rho")

    return through(batches, count, state, update)
