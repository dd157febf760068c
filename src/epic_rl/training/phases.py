"""Where a life stands among its phases, and what was measured of each."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from epic_rl.certificates.scores import ReturnRange
from epic_rl.envs.tasks import PhasePlan, Visit
from epic_rl.methods.base import State
from epic_rl.training.trainer import BlockResult

_CURVE_POINTS = 20
FORMULAS = {
    "forgetting": "mean over phases of (return on the phase at its own end − the same at the life's end)",
    "forward_transfer": (
        "mean over phases of (A − B) ÷ (1 − B), where A is the mean return while learning the phase, "
        "as a share of its declared range, and B is the same for a fresh learner"
    ),
}


class Spent(NamedTuple):
    tasks: int
    steps: int

    def share_of(self, visit: Visit) -> float:
        return max(self.tasks / (visit.tasks or math.inf), self.steps / (visit.steps or math.inf))

    def tasks_left(self, visit: Visit, steps_a_task: int) -> int:
        """As many as surely fit, and at least one until the visit is over."""
        if visit.tasks:
            return visit.tasks - self.tasks
        return math.ceil(max((visit.steps or 0) - self.steps, 0) / steps_a_task)


def blank_curve() -> np.ndarray:
    """For each stretch of a visit: its tasks, the sum of their returns, and the sum of their successes."""
    return np.zeros((_CURVE_POINTS, 3))


def with_block(curve: np.ndarray, share_before: float, block: BlockResult) -> np.ndarray:
    curve = curve.copy()
    tasks = len(block.tasks)
    curve[min(int(share_before * _CURVE_POINTS), _CURVE_POINTS - 1)] += (
        tasks,
        block.during.sum(),
        tasks * block.success,
    )
    return curve


class PhaseLog:
    """Each array has a row for each visit. A row is NaN until that visit has ended."""

    def __init__(self, plan: PhasePlan) -> None:
        self.plan = plan
        visits, phases = len(plan.visits), len(plan.names)
        self._state: State = {
            "starts": np.zeros((1, 2), np.int64),  # the life's tasks and steps as each visit began
            "scores": np.full((visits, phases, 2), np.nan),  # the return and the success on each phase
            "curves": np.zeros((visits, *blank_curve().shape)),
            "references": np.full((visits, *blank_curve().shape), np.nan),  # the curves of fresh learners
        }

    @property
    def number(self) -> int:
        """Of the current visit."""
        return len(self._state["starts"]) - 1

    @property
    def is_over(self) -> bool:
        return self.number == len(self.plan.visits)

    @property
    def start(self) -> Spent:
        return Spent(*self._state["starts"][-1].tolist())

    def visit(self, life_tasks: int) -> Visit:
        """The current one. After the last switch, a stream goes on for as long as the life."""
        visit = self.plan.visits[self.number]
        if visit.steps or self.plan.is_stated:
            return visit
        return visit._replace(tasks=min(visit.tasks or life_tasks, life_tasks - self.start.tasks))

    def spent(self, tasks: int, steps: int) -> Spent:
        return Spent(tasks - self.start.tasks, steps - self.start.steps)

    def _set_row(self, name: str, row: np.ndarray) -> None:
        """In a copy, since a checkpoint may still hold the array."""
        self._state = self._state | {name: self._state[name].copy()}
        self._state[name][self.number] = row

    @property
    def curve(self) -> np.ndarray:
        return np.asarray(self._state["curves"][self.number])

    def record(self, share_before: float, block: BlockResult) -> None:
        self._set_row("curves", with_block(self.curve, share_before, block))

    def earlier_reference(self) -> np.ndarray | None:
        """That of an earlier visit of the same phase and length."""
        first = self.plan.visits.index(self.plan.visits[self.number])
        return np.asarray(self._state["references"][first]) if first < self.number else None

    def score(self, scores: np.ndarray, reference: np.ndarray | None) -> None:
        self._set_row("scores", scores)
        if reference is not None:
            self._set_row("references", reference)

    def advance(self, tasks: int, steps: int) -> None:
        self._state = self._state | {"starts": np.vstack([self._state["starts"], [tasks, steps]])}

    def checkpoint(self) -> State:
        return self._state

    def restore(self, stored: Mapping[str, np.ndarray]) -> None:
        self._state = {name: stored[name] for name in self._state}

    def measures(self, ranges: Sequence[ReturnRange | None]) -> dict[str, Any] | None:
        """As Continual World defines them, by return and by success. `ranges` has one for each phase."""
        ended = int(np.sum(~np.isnan(self._state["scores"][:, 0, 0])))
        if not ended:
            return None
        scores, curves, references = (
            self._state[name][:ended] for name in ("scores", "curves", "references")
        )
        phases = [visit.phase for visit in self.plan.visits[:ended]]
        forgotten = np.mean(scores[range(ended), phases] - scores[-1, phases], axis=0)
        transfers = np.mean(
            list(map(_transfers, curves, references, [ranges[phase] for phase in phases])), axis=0
        )
        return {
            "phases": list(self.plan.names),
            "visits": [self.plan.names[phase] for phase in phases],
            "returns": _listed(scores[..., 0]),
            "successes": _listed(scores[..., 1]),
            "forgetting": _listed(forgotten[0]),
            "forward_transfer": _listed(transfers[0]),
            "final_success": _listed(np.mean(scores[-1, phases, 1])),
            "success_forgetting": _listed(forgotten[1]),
            "success_forward_transfer": _listed(transfers[1]),
            "curves": _listed(_means(curves)[..., 0]),
            "reference_curves": _listed(_means(references)[..., 0]),
            "success_curves": _listed(_means(curves)[..., 1]),
            "formulas": FORMULAS,
        }


def _means(curves: np.ndarray) -> np.ndarray:
    """The mean return and success of each stretch, or NaN for one with no block."""
    return np.asarray(curves[..., 1:] / np.where(curves[..., :1] > 0, curves[..., :1], np.nan))


def _transfers(curve: np.ndarray, reference: np.ndarray, span: ReturnRange | None) -> np.ndarray:
    """By return and by success. Where a fresh learner is perfect from the start, there is nothing to gain."""

    def areas(sums: np.ndarray) -> np.ndarray:
        mean_return, success = _means(sums[~(sums[:, 0] == 0)]).mean(axis=0)
        return np.array([np.clip(span.to_score(mean_return), 0, 1) if span else np.nan, success])

    own, fresh = areas(curve), areas(reference)
    return np.asarray((own - fresh) / np.where(fresh == 1, 1, 1 - fresh))


def _listed(values: Any) -> Any:
    """JSON has no NaN."""
    return np.where(np.isnan(values), np.array(None), values).tolist()
