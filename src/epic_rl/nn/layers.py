"""Dense layers as parts of one flat weight vector. Each has a shape: its inputs and its outputs."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from epic_rl.nn.distributions import Array

Layers = list[tuple[Array, Array]]  # the matrix and the bias of each
Shapes = Sequence[tuple[int, int]]


def pieces(weights: Array, sizes: Sequence[int]) -> list[Array]:
    """Pieces of the last axis with these sizes, and then the rest.

    In JAX, the gradient of one split costs far less than that of many slices.
    """
    xp = weights.__array_namespace__()
    return list(xp.split(weights, list(accumulate(sizes)), axis=-1))


def layers_size(shapes: Shapes) -> int:
    return sum((rows + 1) * columns for rows, columns in shapes)


def initial_layers(shapes: Shapes, rng: np.random.Generator, output_gain: float) -> np.ndarray:
    parts = []
    for depth, (rows, columns) in enumerate(shapes, start=1):
        gain = output_gain if depth == len(shapes) else 1.0
        parts.append(rng.normal(0, gain / np.sqrt(rows), rows * columns))
        # Not zero: multiplicative noise could never explore a weight of zero.
        parts.append(rng.normal(0, 0.01 * gain, columns))
    return np.concatenate(parts).astype(np.float32)


def unpack_layers(shapes: Shapes, weights: Array) -> Layers:
    sizes = [size for rows, columns in shapes for size in (rows * columns, columns)]
    *parts, _ = pieces(weights, sizes)
    return [
        (matrix.reshape(*weights.shape[:-1], *shape), bias[..., None, :])
        for shape, matrix, bias in zip(shapes, parts[0::2], parts[1::2], strict=True)
    ]
