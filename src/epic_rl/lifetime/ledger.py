"""Certificate A's bookkeeping: which episodes make a unit, and what may be claimed of them."""

from dataclasses import dataclass, replace

import numpy as np

from epic_rl.guarantees.lifetime import LifetimeBound
from epic_rl.guarantees.scores import ReturnRange
from epic_rl.guarantees.wording import NO_RANGE, Certificate, bound_on_returns, withheld


@dataclass(frozen=True)
class Ledger:
    span: ReturnRange | None
    unit: str
    bound: LifetimeBound = LifetimeBound()  # noqa: RUF009 (immutable)
    clipped: tuple[int, int] = (0, 0)

    def including(self, returns: np.ndarray) -> "Ledger":
        """A row for each task, played before anything learned from it. For block units, a whole block."""
        if self.span is None:
            return self
        scores, bound = self.span.scores(returns).mean(axis=1), self.bound
        for score in scores.tolist() if self.unit == "task" else [float(scores.mean())]:
            bound = bound.including(score)
        below, above = self.span.clipped(returns)
        return replace(self, bound=bound, clipped=(self.clipped[0] + below, self.clipped[1] + above))

    def lower(self, delta: float) -> float | None:
        return self.span.to_return(self.bound.lower(delta)) if self.span else None

    def certificate(self, delta: float, limit: str, draws: bool = True, notes: str = "") -> Certificate:
        if self.span is None:
            return withheld(NO_RANGE)
        if not self.bound.units:
            return withheld(f"No {self.unit} has been scored yet.")
        subject = f"the expected return, averaged over the {self.bound.units} {self.unit}s met so far,"
        policy = "fresh draws from the world policy of that moment" if draws else "the policy that began it"
        scope = (
            f"Each {self.unit} was scored before the agent learned from it: on {policy}, "
            f"with sampled actions, over episodes of {limit}.{notes} "
            "It holds at every moment and for any stream of tasks. "
            "It says nothing of the final policy or of a new task."
        )
        certificate = bound_on_returns(
            self.bound.lower(delta), delta, self.span, self.clipped, subject, scope
        )
        return certificate | {"unit": self.unit, "units": self.bound.units}

    def to_array(self) -> np.ndarray:
        return np.array([self.bound.units, self.bound.forecast, *self.clipped, *self.bound.sums])

    def restored(self, array: np.ndarray) -> "Ledger":
        bound = LifetimeBound(int(array[0]), float(array[1]), array[4:])
        return replace(self, bound=bound, clipped=(int(array[2]), int(array[3])))
