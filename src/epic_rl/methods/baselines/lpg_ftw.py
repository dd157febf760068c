"""LPG-FTW: each task's weights are a shared dictionary times a code of its own."""

import numpy as np
from scipy.linalg import block_diag

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.methods.base import Setup, State, Tuned
from epic_rl.methods.baselines.natural_gradient import NaturalSettings
from epic_rl.methods.baselines.policy_search import PolicySearch, policy_search_method
from epic_rl.methods.baselines.sequential import Count, KeepingSettings
from epic_rl.schema import NonNegative, Positive


class LpgFtwSettings(NaturalSettings, KeepingSettings):
    columns: Count = 5
    sparsity: NonNegative = 1e-5
    ridge: Positive = 1e-5


def absorbed(
    dictionary: np.ndarray, code: np.ndarray, residual: np.ndarray, column: int
) -> tuple[np.ndarray, np.ndarray]:
    """The dictionary and code that give the same weights, with the residual as a new column."""
    length = np.linalg.norm(residual) + 1e-12
    usual = np.linalg.norm(dictionary[:, :column], axis=0).mean() if column else length
    dictionary = dictionary.copy()
    dictionary[:, column] = residual * usual / length
    code = code.copy()
    code[column] = length / usual
    return dictionary, code


def task_terms(code: np.ndarray, solution: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> State:
    """What one task adds to the linear system that `best_dictionary` solves."""
    return {
        "quadratic": 2 * np.kron(np.outer(code, code), curvature),
        "linear": np.kron(code, 2 * curvature @ solution - gradient),
    }


def best_dictionary(totals: State, tasks: int, ridge: float, columns: int) -> np.ndarray:
    """It maximises the mean of the tasks' quadratic models, less ridge/2 times its squared norm."""
    matrix = totals["quadratic"] / tasks - ridge * np.eye(len(totals["linear"]))
    return np.linalg.solve(matrix, totals["linear"] / tasks).reshape(columns, -1).T


class LpgFtw(PolicySearch):
    """It trains [code, residual, log σ]. Columns that have not grown yet are zero."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        rows = self._network.body.size
        columns = setup.settings.columns
        if rows * columns > limits.MATRIX_SIDE:
            fitting = limits.MATRIX_SIDE // rows
            remedy = f"Set learner.columns to {fitting}, or make" if fitting else "Make"
            raise InputError(
                f"lpg-ftw's matrix needs {rows:,} weights × {columns} columns = {rows * columns:,} rows; "
                f"{limits.MATRIX_SIDE:,} fit the limit. {remedy} policy.hidden or policy.observed smaller."
            )
        self._rows = rows
        self._columns = columns
        self._keep_for_each_task(columns + self._network.distribution.log_stds)
        self.state |= {
            "trained": np.pad(self.state["trained"], (columns, 0)),
            "dictionary": np.zeros((rows, columns)),
            "code_total": np.zeros(columns),
            "quadratic": np.zeros((rows * columns, rows * columns)),
            "linear": np.zeros(rows * columns),
        }

    @property
    def _is_growing(self) -> bool:
        return int(self.state["tasks"]) < self._columns

    def _parts(self, trained: np.ndarray) -> list[np.ndarray]:
        return np.split(trained.astype(np.float64), [self._columns, self._columns + self._rows])

    def _basis(self) -> np.ndarray:
        residual = np.eye(self._rows) if self._is_growing else np.zeros((self._rows, self._rows))
        means = np.hstack([self.state["dictionary"], residual])
        return block_diag(means, np.eye(self._network.distribution.log_stds)).astype(np.float32)

    def _pull(self) -> np.ndarray:
        pull = super()._pull()
        code = slice(self._columns)
        pull[code] = -self.settings.sparsity * np.sign(self.state["trained"][code])
        return pull

    def _begin(self, rng: np.random.Generator) -> State:
        tasks = int(self.state["tasks"])
        mean_code = self.state["code_total"] / max(tasks, 1)
        residual_and_log_std = self._untrained(rng)
        if tasks:
            residual_and_log_std[: self._rows] = 0
        return {"trained": np.concatenate([mean_code, residual_and_log_std], dtype=np.float32)}

    def _close(self) -> State:
        solution, gradient, curvature = self._solution_and_model()
        state = self.state
        tasks = int(state["tasks"])
        dictionary = state["dictionary"]
        code, residual, log_std = self._parts(state["trained"])
        if self._is_growing:
            dictionary, code = absorbed(dictionary, code, residual, tasks)
        terms = task_terms(code, solution, gradient, curvature)
        totals = {name: state[name] + term for name, term in terms.items()}
        if tasks:
            dictionary = best_dictionary(totals, tasks + 1, self.settings.ridge, self._columns)
        closed = {
            "trained": np.concatenate([code, 0 * residual, log_std], dtype=np.float32),
            "dictionary": dictionary,
            "code_total": state["code_total"] + code,
        }
        return totals | closed | self._keeping(np.concatenate([code, log_std]))

    def _recalled(self, kept: np.ndarray) -> np.ndarray:
        code, log_std = np.split(kept, [self._columns])
        return np.concatenate([self.state["dictionary"] @ code, log_std], dtype=np.float32)


_DEFAULTS: Tuned = {
    "cartpole": {"train": {"draws": 6}, "learner": {"step_size": 0.03}},
    # With two episodes, a step of the code is mostly noise.
    "halfcheetah": {"train": {"draws": 5}, "learner": {"step_size": 0.5}},
    "hopper": {"train": {"draws": 30}, "policy": {"action_std": 1.0}, "learner": {"step_size": 0.2}},
    "walker": {"train": {"draws": 30}, "learner": {"step_size": 0.2}},
}
_PAPER: Tuned = {"walker-bodyparts": {"learner": {"columns": 10}}}
LPG_FTW = policy_search_method(LpgFtw, LpgFtwSettings, _DEFAULTS, specialises=True, paper=_PAPER)
