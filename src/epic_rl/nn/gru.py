"""A gated recurrent unit, on a flat weight vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from epic_rl.nn.distributions import Array

GRUParams = tuple[Array, Array, Array]  # weight_ih, weight_hh and bias

_FIRST_KEEP_BIAS = 2.0  # begin by keeping the state for many steps


@dataclass(frozen=True)
class GRUCell:
    """One matrix. Its rows are for the inputs, the state and a bias, and its columns for three gates."""

    inputs: int
    units: int

    @property
    def size(self) -> int:
        return (self.inputs + self.units + 1) * 3 * self.units

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        rows = self.inputs + self.units
        matrix = rng.normal(0, 1 / np.sqrt(rows), (rows + 1, 3 * self.units))
        matrix[-1, : self.units] += _FIRST_KEEP_BIAS
        return matrix.ravel().astype(np.float32)

    def unpack(self, weights: Array) -> GRUParams:
        matrix = weights.reshape(*weights.shape[:-1], -1, 3 * self.units)
        weight_ih = matrix[..., : self.inputs, :]
        weight_hh = matrix[..., self.inputs : -1, :]
        return weight_ih, weight_hh, matrix[..., -1, :]

    def step(self, xp: Any, params: GRUParams, inputs: Array, hidden: Array) -> Array:
        """For one set of weights, or one for each row."""
        weight_ih, weight_hh, bias = params
        return self._gated(xp, _times(inputs, weight_ih) + bias, weight_hh, hidden)

    def unroll(self, weights: Array, inputs: Array, hidden: Array, steps: Array) -> Array:
        """The states along each row's sequence, from `hidden`. They are cleared where `steps` is zero."""
        import jax  # acting needs no JAX, which is slow to import
        import jax.numpy as jnp

        weight_ih, weight_hh, bias = self.unpack(weights)

        def step(hidden: Array, step_inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            from_inputs, index = step_inputs
            hidden = jnp.where(index[:, None] > 0, hidden, 0.0)
            hidden = self._gated(jnp, from_inputs, weight_hh, hidden)
            return hidden, hidden

        from_inputs = (inputs @ weight_ih + bias[:, None]).swapaxes(0, 1)
        _, states = jax.lax.scan(step, hidden, (from_inputs, steps.T))
        return states.swapaxes(0, 1)

    def _gated(self, xp: Any, from_inputs: Array, weight_hh: Array, hidden: Array) -> Array:
        units = self.units
        from_hidden = _times(hidden, weight_hh)
        # The keep gate, and then the reset gate. Their sigmoid is written as a tanh, which every `xp` has.
        gates = xp.tanh((from_inputs[..., : 2 * units] + from_hidden[..., : 2 * units]) * 0.5) * 0.5 + 0.5
        candidate_sums = from_inputs[..., 2 * units :] + gates[..., units:] * from_hidden[..., 2 * units :]
        candidate = xp.tanh(candidate_sums)
        return candidate + gates[..., :units] * (hidden - candidate)


def _times(rows: Array, matrix: Array) -> Array:
    return rows @ matrix if matrix.ndim == 2 else (rows[:, None] @ matrix)[:, 0]
