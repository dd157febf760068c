"""Networks as functions of one flat weight vector, for NumPy and JAX alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.nn.distributions import ActionDistribution, Array, DistParams
from epic_rl.nn.gru import GRUCell
from epic_rl.nn.layers import Layers, initial_layers, layers_size, pieces, unpack_layers
from epic_rl.nn.recorded import RecordedNetwork


def require_weights_fit(size: int, setting: str) -> None:
    if size > limits.WEIGHTS:
        raise InputError(
            f"A network would have {size:,} weights; the limit is {limits.WEIGHTS:,}. "
            f"Make {setting} or the observation smaller."
        )


def split(weights: Array, sizes: Mapping[str, int]) -> dict[str, Array]:
    """The named parts of the last axis. They are slices, which the ONNX tracer can record."""
    spans = pairwise([0, *accumulate(sizes.values())])
    return {name: weights[..., start:end] for name, (start, end) in zip(sizes, spans, strict=True)}


def joined(parts: Mapping[str, Array], sizes: Mapping[str, int]) -> np.ndarray:
    return np.concatenate([np.ravel(parts[name]) for name in sizes], dtype=np.float32)


@dataclass(frozen=True)
class MLP:
    """Layers of the given widths, from the input's to the output's, with tanh or ReLU between."""

    widths: tuple[int, ...]
    relu: bool = False
    rms_norm: bool = False  # before each activation, which keeps a critic's values bounded

    @property
    def size(self) -> int:
        return layers_size(self._shapes)

    @property
    def _shapes(self) -> list[tuple[int, int]]:
        return list(pairwise(self.widths))

    def initial(self, rng: np.random.Generator, output_gain: float) -> np.ndarray:
        return initial_layers(self._shapes, rng, output_gain)

    def unpack(self, weights: Array) -> Layers:
        return unpack_layers(self._shapes, weights)

    def apply(self, xp: Any, layers: Layers, inputs: Array) -> Array:
        for matrix, bias in layers[:-1]:
            sums = inputs @ matrix + bias
            if self.rms_norm:
                sums *= (xp.mean(sums**2, axis=-1, keepdims=True) + 1e-6) ** -0.5
            inputs = xp.where(sums > 0, sums, 0.0) if self.relu else xp.tanh(sums)
        matrix, bias = layers[-1]
        return inputs @ matrix + bias


@dataclass(frozen=True)
class FeatureScores:
    """The paper's Gibbs policy: each action's logit is θ·ψ(s, a), from a row of features."""

    actions: int
    size: int

    def initial(self, rng: np.random.Generator, output_gain: float) -> np.ndarray:
        return rng.normal(0, output_gain / np.sqrt(self.size), self.size).astype(np.float32)

    def unpack(self, weights: Array) -> Layers:
        return [(weights[..., None, None, : self.size], None)]

    def apply(self, xp: Any, layers: Layers, inputs: Array) -> Array:
        features = inputs.reshape(*inputs.shape[:-1], self.actions, self.size)
        theta, _ = layers[0]
        return xp.sum(features * theta, axis=-1)


Body = MLP | FeatureScores | RecordedNetwork


def apply_to_rows(xp: Any, body: Body, layers: Layers, inputs: Array, is_shared: bool) -> Array:
    """With one set of weights for all the rows, or else one for each."""
    if is_shared:
        return body.apply(xp, layers, inputs)
    return body.apply(xp, layers, inputs[:, None])[:, 0]


@dataclass(frozen=True)
class Network:
    """Weights of shape (..., size) act on inputs of shape (..., steps, inputs)."""

    body: Body
    distribution: ActionDistribution
    gru: GRUCell | None = None

    @property
    def size(self) -> int:
        return self._gru_part.stop + self.distribution.log_stds

    @property
    def _gru_part(self) -> slice:
        return slice(self.body.size, self.body.size + (self.gru.size if self.gru else 0))

    def initial(self, rng: np.random.Generator, action_std: float) -> np.ndarray:
        parts = [self.body.initial(rng, output_gain=0.01)]
        if self.gru:
            parts.append(self.gru.initial(rng))
        parts.append(np.full(self.distribution.log_stds, np.log(action_std), np.float32))
        return np.concatenate(parts)

    def unpack(self, weights: Array) -> tuple[Layers, Array]:
        """The body's layers, and the actions' log standard deviations."""
        body_and_gru, log_std = pieces(weights, [self._gru_part.stop])
        return self.body.unpack(body_and_gru), log_std[..., None, :]

    def gru_weights(self, weights: Array) -> Array:
        return weights[..., self._gru_part]

    def unroll(self, xp: Any, weights: Array, observations: Array, hidden: Array, steps: Array) -> Array:
        """The inputs along sequences, with the GRU's states as each row's own weights would make them."""
        if not self.gru:
            return observations
        states = self.gru.unroll(self.gru_weights(weights), observations, hidden, steps)
        return xp.concatenate([observations, states], axis=-1)

    def dist_params(self, xp: Any, weights: Array, inputs: Array) -> DistParams:
        """The outputs and log standard deviations that the action is drawn with."""
        layers, log_std = self.unpack(weights)
        return self.body.apply(xp, layers, inputs), log_std

    def evaluate_actions(
        self, xp: Any, weights: Array, inputs: Array, actions: Array, mask: Array
    ) -> tuple[Array, Array]:
        """The log-probability of each action, and the entropy that it was chosen with."""
        outputs, log_std = self.dist_params(xp, weights, inputs)
        return (
            self.distribution.log_prob(xp, outputs, log_std, actions, mask),
            self.distribution.entropy(xp, outputs, log_std, mask),
        )
