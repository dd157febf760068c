"""Networks as functions of one flat weight vector, for NumPy and JAX alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from epic_rl.policies.gru import Gru, Recall
from epic_rl.policies.heads import Array, Head
from epic_rl.policies.normaliser import Normaliser

Layers = list[tuple[Array, Array]]
# One episode of one set of weights: from a row of inputs, action noise and a mask to a choice.
Actor = Callable[[Array, Array, Array], np.ndarray]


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
class Perceptron:
    """Layers of the given widths, from the input's to the output's, with tanh or ReLU between."""

    widths: tuple[int, ...]
    relu: bool = False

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


@dataclass(frozen=True)
class Network:
    """Weights of shape (..., size) act on inputs of shape (..., steps, inputs)."""

    body: Perceptron | FeatureScores
    head: Head
    gru: Gru | None = None

    @property
    def size(self) -> int:
        return self._gru_part.stop + self.head.spreads

    @property
    def _gru_part(self) -> slice:
        return slice(self.body.size, self.body.size + (self.gru.size if self.gru else 0))

    def initial(self, rng: np.random.Generator, action_std: float) -> np.ndarray:
        log_std = np.full(self.head.spreads, np.log(action_std), np.float32)
        body = self.body.initial(rng, output_gain=0.01)
        return np.concatenate([body, self.gru.initial(rng), log_std] if self.gru else [body, log_std])

    def unpack(self, weights: Array) -> tuple[Layers, Array]:
        is_deep = isinstance(self.body, Perceptron) and len(self.body.widths) > 2
        body, log_std = _pieces(weights, [self._gru_part.stop], is_deep)
        return self.body.unpack(body if is_deep else weights), log_std[..., None, :]

    def recall(self, xp: Any, weights: Array, normaliser: Normaliser) -> Recall | None:
        return self.gru.recall(xp, weights[..., self._gru_part], normaliser) if self.gru else None

    def replayed(self, weights: Array, inputs: Array, before: Array, steps: Array) -> Array:
        """As `Gru.replayed`. Other inputs do not depend on the weights."""
        return self.gru.replayed(weights[..., self._gru_part], inputs, before, steps) if self.gru else inputs

    def choose(
        self, xp: Any, unpacked: tuple[Layers, Array], inputs: Array, noise: Array, mask: Array
    ) -> Array:
        """Sampled choices; with zero noise, the likeliest."""
        layers, log_std = unpacked
        return self.head.choose(xp, self.body.apply(xp, layers, inputs), log_std, noise, mask)

    def actor(self, weights: np.ndarray) -> Actor:
        unpacked = self.unpack(weights)
        return lambda inputs, noise, mask: self.choose(np, unpacked, inputs, noise, mask)[0]

    def intent(self, xp: Any, weights: Array, inputs: Array) -> tuple[Array, Array]:
        """The outputs and log standard deviations that the head chooses from."""
        layers, log_std = self.unpack(weights)
        return self.body.apply(xp, layers, inputs), log_std

    def judge(
        self, xp: Any, weights: Array, inputs: Array, choices: Array, mask: Array
    ) -> tuple[Array, Array]:
        """The log-probability of each choice, and the entropy that it was chosen with."""
        outputs, log_std = self.intent(xp, weights, inputs)
        return (
            self.head.log_prob(xp, outputs, log_std, choices, mask),
            self.head.entropy(xp, outputs, log_std, mask),
        )
