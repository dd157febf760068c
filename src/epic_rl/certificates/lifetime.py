"""The lifetime certificate: a bound on the average expected score so far, valid at every moment."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from epic_rl.certificates.kl import largest_refuted
from epic_rl.certificates.scores import ReturnRange
from epic_rl.certificates.wording import NO_RANGE, Certificate, bound_on_returns, withheld

_RANKS = np.arange(12)
BETS = 0.95 * 0.5**_RANKS
LOG_WEIGHTS = np.log(13 / (12 * (_RANKS + 1) * (_RANKS + 2)))


class LifetimeBound(NamedTuple):
    units: int = 0
    forecast: float = 0.5
    sums: np.ndarray = np.zeros(len(BETS))

    def including(self, score: float) -> "LifetimeBound":
        units, surprise = self.units + 1, score - self.forecast
        sums = self.sums + BETS * self.forecast + np.log1p(BETS * surprise)
        return LifetimeBound(units, self.forecast + max(1 / units, 0.1) * surprise, sums)

    def lower(self, delta: float) -> float:
        """Never keep a running maximum of this: the average that it bounds can fall."""
        start, slopes = LOG_WEIGHTS + self.sums, BETS * self.units
        return largest_refuted(lambda m: np.logaddexp.reduce(start - slopes * m) >= -math.log(delta))


@dataclass(frozen=True)
class LifetimeCertificate:
    return_range: ReturnRange | None
    unit: str
    bound: LifetimeBound = LifetimeBound()  # noqa: RUF009 (immutable)
    clipped: tuple[int, int] = (0, 0)

    def including(self, returns: np.ndarray) -> "LifetimeCertificate":
        """A row for each task, played before anything learned from it. For block units, a whole block."""
        if self.return_range is None or not len(returns):
            return self
        scores, bound = self.return_range.scores(returns).mean(axis=1), self.bound
        for score in scores.tolist() if self.unit == "task" else [float(scores.mean())]:
            bound = bound.including(score)
        below, above = self.return_range.clipped(returns)
        return replace(self, bound=bound, clipped=(self.clipped[0] + below, self.clipped[1] + above))

    def lower(self, delta: float) -> float | None:
        return self.return_range.to_return(self.bound.lower(delta)) if self.return_range else None

    def certificate(self, delta: float, limit: str, draws: bool = True, notes: str = "") -> Certificate:
        if self.return_range is None:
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
            self.bound.lower(delta), delta, self.return_range, self.clipped, subject, scope
        )
        return certificate | {"unit": self.unit, "units": self.bound.units}

    def to_array(self) -> np.ndarray:
        return np.array([self.bound.units, self.bound.forecast, *self.clipped, *self.bound.sums])

    def restored(self, array: np.ndarray) -> "LifetimeCertificate":
        bound = LifetimeBound(int(array[0]), float(array[1]), array[4:])
        return replace(self, bound=bound, clipped=(int(array[2]), int(array[3])))
