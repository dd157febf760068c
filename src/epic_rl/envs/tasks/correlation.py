"""[family.correlation]: parameters that go together, each still with its own distribution.

It is a Gaussian copula. The matrix is the correlation of the parameters' normal scores.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from epic_rl.envs.tasks.distributions import Distribution
from epic_rl.errors import InputError, unknown
from epic_rl.schema import Real, Section, parse

_KEY = "family.correlation"
_ROUNDING = 1e-3  # how far below zero an eigenvalue may fall when the entries are typed


class _Written(Section):
    names: tuple[str, ...] = ()
    matrix: tuple[tuple[Real, ...], ...] = ()


@dataclass(frozen=True)
class Correlation:
    names: tuple[str, ...]
    root: np.ndarray  # times its own transpose, it is the matrix

    @classmethod
    def of(cls, written: Mapping[str, Any], distributions: Mapping[str, Distribution]) -> "Correlation":
        stated = parse(_Written, written, f"{_KEY}.")
        names = stated.names
        for name in names:
            if name not in distributions:
                raise InputError(f"{_KEY}.names: {unknown('parameter', name, distributions)}")
            if distributions[name].quantile is None:
                raise InputError(
                    f"{_KEY}.names has {name!r}, which is not uniform, log_uniform, normal or log_normal."
                )
        if len(set(names)) < max(len(names), 2):
            raise InputError(f"{_KEY}.names needs two or more parameters, each once.")
        if [len(row) for row in stated.matrix] != [len(names)] * len(names):
            raise InputError(f"{_KEY}.matrix needs a row and a column for each of the {len(names)} names.")
        return cls(names, _root_of(np.array(stated.matrix)))

    def draw(self, rng: np.random.Generator, distributions: Mapping[str, Distribution]) -> dict[str, Any]:
        from scipy.special import ndtr  # it would slow the start of every worker

        shares = ndtr(self.root @ rng.standard_normal(len(self.names)))
        quantiles = [distributions[name].quantile for name in self.names]
        drawn = zip(self.names, quantiles, shares.tolist(), strict=True)
        return {name: quantile(share) for name, quantile, share in drawn if quantile}

    @property
    def description(self) -> str:
        return f"with the stated correlations among {', '.join(self.names)}"


def _root_of(matrix: np.ndarray) -> np.ndarray:
    if not (np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1)):
        raise InputError(f"{_KEY}.matrix must be symmetric, with ones on its diagonal.")
    eigenvalues, axes = np.linalg.eigh(matrix)
    if eigenvalues.min() < -_ROUNDING:
        raise InputError(f"No parameters can have all the correlations of {_KEY}.matrix. Weaken some.")
    # The symmetric root is unique, so every machine draws the same tasks.
    root = (axes * np.sqrt(np.maximum(eigenvalues, 0))) @ axes.T
    return np.asarray(root / np.linalg.norm(root, axis=1, keepdims=True))
