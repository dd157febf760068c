"""Action distributions, written once for NumPy, JAX and the ONNX tracer (`xp` is any of them).

An action here is raw: a Gaussian sample before any squashing, or the index of each chosen option.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

Array = Any  # a NumPy or a JAX array
DistParams = tuple[Array, Array]  # a network's outputs, and the log standard deviations

_FORBIDDEN = -1e9  # finite, so that a masked logit has a gradient of zero and not NaN


@dataclass(frozen=True)
class DiagGaussian:
    """Independent Gaussians. Their log standard deviations are weights like any other."""

    width: int

    @property
    def outputs(self) -> int:
        return self.width

    @property
    def log_stds(self) -> int:
        return self.width

    def noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        return rng.standard_normal((steps, self.width), dtype=np.float32)

    def sample(self, xp: Any, outputs: Array, log_std: Array, noise: Array, mask: Array) -> Array:
        return outputs if noise is None else outputs + xp.exp(log_std) * noise

    def log_prob(self, xp: Any, outputs: Array, log_std: Array, action: Array, mask: Array) -> Array:
        standard = (action - outputs) * xp.exp(-log_std)
        return xp.sum(-0.5 * standard**2 - log_std - 0.5 * math.log(2 * math.pi), axis=-1)

    def code(self, xp: Any, action: Array) -> Array:
        """An action as one bounded number for each output."""
        return xp.tanh(action)

    def entropy(self, xp: Any, outputs: Array, log_std: Array, mask: Array) -> Array:
        return xp.sum(log_std + 0.5 * math.log(2 * math.pi * math.e), axis=-1)

    def divergence(self, xp: Any, old: DistParams, new: DistParams, mask: Array) -> Array:
        """KL(old‖new)."""
        old_mean, old_log_std = old
        new_mean, new_log_std = new
        distance = (old_mean - new_mean) * xp.exp(-new_log_std)
        log_ratio = old_log_std - new_log_std
        return xp.sum((distance**2 + xp.expm1(2 * log_ratio)) / 2 - log_ratio, axis=-1)


@dataclass(frozen=True)
class Categorical:
    """Independent softmax choices, with `sizes[i]` options in the i-th."""

    sizes: tuple[int, ...]

    @property
    def width(self) -> int:
        return len(self.sizes)

    @property
    def outputs(self) -> int:
        return sum(self.sizes)

    @property
    def log_stds(self) -> int:
        return 0

    def noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Gumbel noise: the largest noisy logit is an exact softmax sample."""
        uniform = rng.random((steps, self.outputs), dtype=np.float32)
        return -np.log(-np.log(np.maximum(uniform, 1e-30)))

    def sample(self, xp: Any, outputs: Array, log_std: Array, noise: Array, mask: Array) -> Array:
        logits = outputs if noise is None else outputs + noise
        return xp.argmax(self._grouped(xp, logits, mask), axis=-1)

    def log_prob(self, xp: Any, outputs: Array, log_std: Array, action: Array, mask: Array) -> Array:
        chosen = action[..., None] == xp.arange(max(self.sizes))
        return xp.sum(xp.where(chosen, self._log_softmax(xp, outputs, mask), 0.0), axis=(-2, -1))

    def entropy(self, xp: Any, outputs: Array, log_std: Array, mask: Array) -> Array:
        log_probs = self._log_softmax(xp, outputs, mask)
        return -xp.sum(xp.exp(log_probs) * log_probs, axis=(-2, -1))

    def divergence(self, xp: Any, old: DistParams, new: DistParams, mask: Array) -> Array:
        before = self._log_softmax(xp, old[0], mask)
        after = self._log_softmax(xp, new[0], mask)
        return xp.sum(xp.exp(before) * (before - after), axis=(-2, -1))

    def code(self, xp: Any, action: Array) -> Array:
        """An action as a one for each chosen option, and a zero for the rest."""
        owners, options = self._options
        return xp.asarray(xp.equal(action[..., owners], options), np.float32)

    def probabilities(self, xp: Any, outputs: Array, mask: Array) -> Array:
        flat = xp.exp(self._log_softmax(xp, outputs, mask)).reshape(*outputs.shape[:-1], -1)
        if self._padding is None:
            return flat
        _, exists = self._padding
        return flat[..., np.flatnonzero(exists)]

    def _log_softmax(self, xp: Any, outputs: Array, mask: Array) -> Array:
        logits = self._grouped(xp, outputs, mask)
        logits = logits - logits.max(axis=-1, keepdims=True)
        return logits - xp.log(xp.sum(xp.exp(logits), axis=-1, keepdims=True))

    def _grouped(self, xp: Any, logits: Array, mask: Array) -> Array:
        """Logits as (..., choice, option), with short rows padded by forbidden options."""
        if mask is not None:
            logits = xp.where(mask, logits, _FORBIDDEN)
        if self._padding is None:
            return logits.reshape(*logits.shape[:-1], self.width, self.sizes[0])
        index, exists = self._padding
        return xp.where(exists, logits[..., index], _FORBIDDEN)

    @cached_property
    def _options(self) -> tuple[np.ndarray, np.ndarray]:
        """For each logit, which choice it belongs to, and which of that choice's options it is."""
        owners = np.repeat(np.arange(self.width), self.sizes)
        options = np.concatenate([np.arange(size) for size in self.sizes])
        return owners, options

    @cached_property
    def _padding(self) -> tuple[np.ndarray, np.ndarray] | None:
        """For choices of unequal sizes, as (choice, option): each logit's index, and whether it exists."""
        if len(set(self.sizes)) == 1:
            return None
        sizes = np.array(self.sizes)[:, None]
        option = np.arange(sizes.max())
        exists = option < sizes
        first_logits = np.cumsum(sizes, axis=0) - sizes
        return np.where(exists, first_logits + option, 0), exists


ActionDistribution = DiagGaussian | Categorical
