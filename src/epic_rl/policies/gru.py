"""A learned history: a gated recurrent unit whose state joins the network's inputs.

The state is recorded with the other inputs, so a learner that works on single steps needs no
change, and leaves these weights as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from epic_rl.policies.heads import Array
from epic_rl.policies.normaliser import Normaliser

# From what is sensed at a step, and the state before it, to the state after it.
Recall = Callable[[Array, Array], Array]

_FIRST_KEEP_BIAS = 2.0  # begin by keeping the state for many steps


@dataclass(frozen=True)
class Gru:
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

    def _unpack(self, weights: Array) -> tuple[Array, Array, Array]:
        matrix = weights.reshape(*weights.shape[:-1], -1, 3 * self.units)
        return matrix[..., : self.inputs, :], matrix[..., self.inputs : -1, :], matrix[..., -1, :]

    def _advance(self, xp: Any, drive: Array, of_state: Array, state: Array) -> Array:
        units, echo = self.units, _times(state, of_state)
        gates = xp.tanh((drive[..., : 2 * units] + echo[..., : 2 * units]) * 0.5) * 0.5 + 0.5
        candidate = xp.tanh(drive[..., 2 * units :] + gates[..., units:] * echo[..., 2 * units :])
        return candidate + gates[..., :units] * (state - candidate)

    def recall(self, xp: Any, weights: Array, normaliser: Normaliser) -> Recall:
        """For one set of weights, or one for each row."""
        of_inputs, of_state, bias = self._unpack(weights)
        scaling = Normaliser(*(part[: self.inputs] for part in normaliser))
        return lambda sensed, state: self._advance(
            xp, _times(scaling.apply(xp, sensed), of_inputs) + bias, of_state, state
        )

    def replayed(self, weights: Array, inputs: Array, before: Array, steps: Array) -> Array:
        """Runs of normalised inputs, each with its states as its own row of weights would have made them.

        `before` are the inputs just ahead of each run. The state is cleared where `steps` is zero.
        """
        import jax  # acting needs no JAX, which is slow to import
        import jax.numpy as jnp

        of_inputs, of_state, bias = self._unpack(weights)
        sensed = inputs[..., : self.inputs]

        def step(state: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            drive, index = now
            state = self._advance(jnp, drive, of_state, jnp.where(index[:, None] > 0, state, 0.0))
            return state, state

        drives = (sensed @ of_inputs + bias[:, None]).swapaxes(0, 1)
        states = jax.lax.scan(step, before[:, self.inputs :], (drives, steps.T))[1]
        return jnp.concatenate([sensed, states.swapaxes(0, 1)], axis=-1)


def _times(rows: Array, matrix: Array) -> Array:
    return rows @ matrix if matrix.ndim == 2 else (rows[:, None] @ matrix)[:, 0]
