"""Networks as functions of one flat weight vector, for NumPy and JAX alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.nn.distributions import ActionDistribution, Array
from epic_rl.nn.gru import GRUCell

Layers = list[tuple[Array, Array]]


def require_weights_fit(size: int, setting: str) -> None:
    if size > limits.WEIGHTS:
        raise InputError(
            f"A network would have {size:,} weights; the limit is {limits.WEIGHTS:,}. "
            f"Make {setting} or the observation smaller."
        )


def split(weights: Array, sizes: Mapping[str, int]) -> dict[str, Array]:
    """The named parts of the last axis."""
    return dict(zip(sizes, _pieces(weights, list(sizes.values()), is_deep=False), strict=False))


def joined(parts: Mapping[str, Array], sizes: Mapping[str, int]) -> np.ndarray:
    return np.concatenate([np.ravel(parts[name]) for name in sizes], dtype=np.float32)


def _pieces(weights: Array, sizes: Sequence[int], is_deep: bool) -> list[Array]:
    """Pieces of these sizes, then the rest.

    In JAX, a split's gradient costs far less than that of many slices. One layer has few, and a split
    would change the rounding behind the natural-gradient baselines' published runs.
    """
    ends = list(accumulate(sizes))
    if is_deep:
        return list(weights.__array_namespace__().split(weights, ends, axis=-1))
    return [weights[..., start:end] for start, end in pairwise([0, *ends, None])]


@dataclass(frozen=True)
class MLP:
    """Layers of the given widths, from the input's to the output's, with tanh or ReLU between."""

    widths: tuple[int, ...]
    relu: bool = False
    rms_norm: bool = False  # before each activation, which keeps a critic's values bounded

    @property
    def size(self) -> int:
        return sum((rows + 1) * columns for rows, columns in pairwise(self.widths))

    def initial(self, rng: np.random.Generator, output_gain: float) -> np.ndarray:
        parts = []
        for depth, (rows, columns) in enumerate(pairwise(self.widths), start=2):
            gain = output_gain if depth == len(self.widths) else 1.0
            parts.append(rng.normal(0, gain / np.sqrt(rows), rows * columns))
            # Not zero: multiplicative noise could never explore a weight of zero.
            parts.append(rng.normal(0, 0.01 * gain, columns))
        return np.concatenate(parts).astype(np.float32)

    def unpack(self, weights: Array) -> Layers:
        shapes = list(pairwise(self.widths))
        sizes = [size for rows, columns in shapes for size in (rows * columns, columns)]
        pieces = _pieces(weights, sizes, is_deep=len(shapes) > 1)
        return [
            (matrix.reshape(*weights.shape[:-1], *shape), bias[..., None, :])
            for shape, matrix, bias in zip(shapes, pieces[:-1:2], pieces[1::2], strict=True)
        ]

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
        return xp.sum(features * layers[0][0], axis=-1)


def apply_to_rows(
    xp: Any, body: MLP | FeatureScores, layers: Layers, inputs: Array, is_shared: bool
) -> Array:
    """With one set of weights for all the rows, or else one for each."""
    return body.apply(xp, layers, inputs) if is_shared else body.apply(xp, layers, inputs[:, None])[:, 0]


@dataclass(frozen=True)
class Network:
    """Weights of shape (..., size) act on inputs of shape (..., steps, inputs)."""

    body: MLP | FeatureScores
    distribution: ActionDistribution
    gru: GRUCell | None = None

    @property
    def size(self) -> int:
        return self._gru_part.stop + self.distribution.log_stds

    @property
    def _gru_part(self) -> slice:
        return slice(self.body.size, self.body.size + (self.gru.size if self.gru else 0))

    def initial(self, rng: np.random.Generator, action_std: float) -> np.ndarray:
        log_std = np.full(self.distribution.log_stds, np.log(action_std), np.float32)
        body = self.body.initial(rng, output_gain=0.01)
        return np.concatenate([body, self.gru.initial(rng), log_std] if self.gru else [body, log_std])

    def unpack(self, weights: Array) -> tuple[Layers, Array]:
        is_deep = isinstance(self.body, MLP) and len(self.body.widths) > 2
        body, log_std = _pieces(weights, [self._gru_part.stop], is_deep)
        return self.body.unpack(body if is_deep else weights), log_std[..., None, :]

    def gru_weights(self, weights: Array) -> Array:
        return weights[..., self._gru_part]

    def unroll(self, xp: Any, weights: Array, observations: Array, hidden: Array, steps: Array) -> Array:
        """The inputs along sequences, with the GRU's states as each row's own weights would make them."""
        if not self.gru:
            return observations
        states = self.gru.unroll(self.gru_weights(weights), observations, hidden, steps)
        return xp.concatenate([observations, states], axis=-1)

    def dist_params(self, xp: Any, weights: Array, inputs: Array) -> tuple[Array, Array]:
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
