"""What a controller must achieve, and what counts as a failure."""

from typing import Self

import numpy as np
from pydantic import model_validator

from epic_rl.certificates.scores import ReturnRange
from epic_rl.errors import InputError
from epic_rl.schema import OpenShare, Real, Section


class FailureRule(Section):
    fail_below: Real | None = None
    fail_on_termination: bool = False
    fail_cost_above: Real | None = None
    fail_unless_success: bool = False

    @property
    def failures(self) -> list[str]:
        """The events that count as a failure, in words."""
        events = [] if self.fail_below is None else [f"returns less than {self.fail_below:.10g}"]
        if self.fail_on_termination:
            events.append("is terminated by the environment")
        if self.fail_cost_above is not None:
            events.append(f"has a total cost above {self.fail_cost_above:.10g}")
        return events + ["ends without success"] * self.fail_unless_success

    def failed(
        self,
        returns: np.ndarray,
        terminated: np.ndarray | None,
        costs: np.ndarray | None,
        successes: np.ndarray | None,
    ) -> np.ndarray:
        """A broken episode fails, and so does one that should have reported a cost and did not."""
        failed: np.ndarray = np.isnan(returns)
        if self.fail_below is not None:
            failed |= returns < self.fail_below
        if self.fail_on_termination:
            failed |= np.asarray(terminated)
        if self.fail_cost_above is not None:
            failed |= ~(np.asarray(costs) <= self.fail_cost_above)
        if self.fail_unless_success:
            failed |= np.asarray(successes) != 1
        return failed


class Requirement(FailureRule):
    """The [requirement] section."""

    return_at_least: Real | None = None
    failure_at_most: OpenShare | None = None

    @model_validator(mode="after")
    def _defines_its_failures(self) -> Self:
        if self.failure_at_most is not None and not self.failures:
            raise ValueError(
                "requirement.failure_at_most needs to know what a failure is. "
                "Add fail_cost_above, fail_below, fail_on_termination or fail_unless_success."
            )
        return self

    @property
    def is_stated(self) -> bool:
        return self.return_at_least is not None or bool(self.failures)

    @property
    def has_target(self) -> bool:
        return self.return_at_least is not None or self.failure_at_most is not None

    def require_decidable(self, return_range: ReturnRange | None) -> None:
        if self.return_at_least is None:
            return
        if return_range is None:
            raise InputError("requirement.return_at_least needs a family.return_range. Declare one.")
        if self.return_at_least >= return_range.high:
            raise InputError(
                f"requirement.return_at_least is {self.return_at_least:.10g}, which no number of episodes "
                f"can certify within the range {return_range}. Lower it, or widen family.return_range."
            )
