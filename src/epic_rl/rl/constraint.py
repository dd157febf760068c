"""Training to a limit on failures: a cost for each step, and a Lagrange multiplier that tunes itself."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtrc

from epic_rl.certificates.requirement import FailureRule
from epic_rl.nn.normaliser import Moments
from epic_rl.rollouts.trajectory import Trajectory

_NATS_IN_A_LIFE = 20.0  # how far the log multiplier would climb if every block failed too often
_STEP_RANGE = (0.005, 0.5)
_LOG_RANGE = (math.log(0.05), math.log(300.0))  # above this, the cost critic's errors drown the reward
_SQUARE_RATE = 0.1
_FAILURE_COST = 10.0  # of a termination or a low return, where a usual costly step is 1


class CostPenalty(NamedTuple):
    costs: np.ndarray  # for each episode and step
    multiplier: float  # in typical rewards for each unit of those costs
    reward_scale: float  # the size of a typical reward
    changes: dict[str, Any]  # to the learner's state


def failures_of(rule: FailureRule, batch: Trajectory) -> np.ndarray:
    return rule.failed(batch.returns, batch.terminated, batch.total_costs, batch.successes)


@dataclass(frozen=True)
class Constraint:
    """The costs say where failures come from. How often episodes fail says what those costs should weigh."""

    rule: FailureRule
    aim: float  # the failure rate to train to

    @staticmethod
    def initial_state() -> dict[str, np.ndarray]:
        moments = dict.fromkeys(("constraint_costs", "constraint_rewards"), Moments.empty(1).to_array())
        return moments | dict.fromkeys(
            ("log_multiplier", "constraint_progress", "constraint_excess"), np.array(0.0)
        )

    def penalty(
        self, state: Mapping[str, np.ndarray], batch: Trajectory, progress: float, cut: bool
    ) -> CostPenalty:
        reported = np.where(batch.played, np.fmax(batch.costs, 0), 0)
        costs, rewards = (
            Moments.from_array(state[name]).including(values[:, None])
            if len(values)
            else Moments.from_array(state[name])
            for name, values in (
                ("constraint_costs", reported[reported > 0]),
                ("constraint_rewards", batch.rewards[batch.played]),
            )
        )
        excess, usual = (0.0, 1.0) if cut else self._excess(failures_of(self.rule, batch))
        # As in RMSprop, so that failures which are rare and still too many move it as surely as common ones.
        square = (1 - _SQUARE_RATE) * state["constraint_excess"] + _SQUARE_RATE * excess**2
        step = np.clip(_NATS_IN_A_LIFE * (progress - state["constraint_progress"]), *_STEP_RANGE)
        moved = state["log_multiplier"] + min(step * excess / math.sqrt(max(square, usual)), _STEP_RANGE[1])
        log_multiplier = float(np.clip(moved, *_LOG_RANGE))
        changes = {"constraint_costs": costs.to_array(), "constraint_rewards": rewards.to_array()}
        return CostPenalty(
            self._step_costs(batch, reported / root_mean_square(costs)),
            math.exp(log_multiplier),
            root_mean_square(rewards),
            changes
            | {
                "log_multiplier": log_multiplier,
                "constraint_progress": progress,
                "constraint_excess": square,
            },
        )

    def _excess(self, failed: np.ndarray) -> tuple[float, float]:
        """Whether the block failed too often, less the chance of that at the aim; and its variance there.

        The failure rate itself would wind the multiplier up early in a life, when it is far above the aim.
        """
        allowed = math.floor(self.aim * len(failed))
        chance = float(bdtrc(allowed, len(failed), self.aim))
        return float(failed.sum() > allowed) - chance, chance * (1 - chance)

    def _step_costs(self, batch: Trajectory, reported: np.ndarray) -> np.ndarray:
        rule, lengths = self.rule, batch.lengths[:, None]
        costs = reported * (rule.fail_cost_above is not None)
        if rule.fail_on_termination:
            costs += _FAILURE_COST * (batch.terminated[:, None] & (np.arange(costs.shape[1]) == lengths - 1))
        at_the_end = FailureRule(fail_below=rule.fail_below, fail_unless_success=rule.fail_unless_success)
        # No one step is to blame for those, so all share the cost.
        costs += (
            _FAILURE_COST * batch.played * failures_of(at_the_end, batch)[:, None] / np.maximum(lengths, 1)
        )
        return costs.astype(np.float32)


def root_mean_square(moments: Moments) -> float:
    return math.sqrt(moments.mean[0] ** 2 + moments.variance[0]) or 1.0
