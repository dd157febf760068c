"""Carrying networks over to a family whose tasks have another code.

A code is a task's parameters, standardised by its own family. So on other ranges the same number means
another machine. The change is affine, and the layers that read and write the code can take it up.
"""

import zlib
from typing import NamedTuple

import numpy as np

from epic_rl.envs.tasks.features import TaskFeatures
from epic_rl.methods.sac.critics import Critic
from epic_rl.nn.network import MLP, split
from epic_rl.policies.belief import BeliefPolicy


def meaning_of(features: TaskFeatures) -> np.ndarray:
    """A row for each entry of the code: its name's hash, its shift and its scale."""
    hashes = [zlib.crc32(name.encode()) for name in features.names]
    return np.column_stack([hashes, features.shift, features.scale])


class Recoding(NamedTuple):
    """The old code is `new @ matrix + offset`. An entry that only one of them has maps to nothing."""

    matrix: np.ndarray
    offset: np.ndarray

    @classmethod
    def between(cls, old: np.ndarray, new: np.ndarray, size: int) -> "Recoding":
        matrix = np.zeros((size, size), np.float32)
        offset = np.zeros(size, np.float32)
        for new_entry, old_entry in np.argwhere(new[:, None, 0] == old[None, :, 0]):
            (_, old_shift, old_scale), (_, new_shift, new_scale) = old[old_entry], new[new_entry]
            matrix[new_entry, old_entry] = new_scale / old_scale
            offset[old_entry] = (new_shift - old_shift) / old_scale
        return cls(matrix, offset)

    def _read_anew(self, rows: np.ndarray, bias: np.ndarray) -> None:
        bias += self.offset @ rows
        rows[:] = self.matrix @ rows

    def critic(self, critic: Critic, weights: np.ndarray, observed: int) -> np.ndarray:
        weights = weights.copy()
        matrix, bias = critic.network.unpack(weights)[0]
        self._read_anew(matrix[observed : observed + len(self.offset)], bias)
        return weights

    def policy(self, model: BeliefPolicy, weights: np.ndarray) -> np.ndarray:
        """For an actor that is an MLP."""
        assert isinstance(model.network.body, MLP)
        weights = weights.copy()
        parts = split(weights, model.sizes)
        matrix, bias = model.network.unpack(parts["actor"])[0][0]
        of_means, of_stds = np.split(matrix[model.encoder.size :], 2)
        self._read_anew(of_means, bias)
        # An entry that is not inferred has the prior's standard deviation, and no belief is wider than that.
        bias += ~self.matrix.any(axis=0) @ of_stds
        of_stds[:] = np.minimum(self.matrix, 1) @ of_stds
        self._write_anew(*model.factors.unpack(parts["encoder"])[-1])
        return weights

    def _write_anew(self, matrix: np.ndarray, bias: np.ndarray) -> None:
        """The encoder's last layer gives means, and then nearly the logarithms of precisions."""
        inverse = np.linalg.pinv(self.matrix)
        is_same = (self.matrix != 0).T
        scales = self.matrix.sum(axis=1)
        of_means, of_precisions = np.split(matrix, 2, axis=1)
        mean_bias, precision_bias = np.split(bias, 2, axis=1)
        of_means[:] = of_means @ inverse
        mean_bias[:] = (mean_bias - self.offset) @ inverse
        of_precisions[:] = of_precisions @ is_same
        precision_bias[:] = precision_bias @ is_same + 2 * np.log(np.where(scales > 0, scales, 1))
