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
_LEAST_STEP = 0.005
_MOST_STEP = 0.5
_LOG_RANGE = (math.log(0.05), math.log(300.0))  # above this, the cost critic's errors drown the reward
_SQUARE_RATE = 0.1
_FAILURE_COST = 10.0  # of a termination or a low return, where a usual costly step is 1
# How far a validation moves the log multiplier.
_STEP_AFTER_FAILURES = 0.4
_STEP_AFTER_NONE = -0.2
# The step is doubled while the multiplier is small and far too many episodes fail.
_MANY_TIMES_THE_AIM = 25
_LOG_SMALL_MULTIPLIER = math.log(5.0)
_LEAST_UNIT = 1e-30  # single precision cannot divide by much less

CARRIED_STATE = ("constraint_costs", "constraint_rewards", "log_multiplier")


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
        return {
            "constraint_costs": Moments.empty(1).to_array(),
            "constraint_rewards": Moments.empty(1).to_array(),
            "log_multiplier": np.array(0.0),
            "constraint_progress": np.array(0.0),
            "constraint_excess": np.array(0.0),  # its running mean square
        }

    def penalty(
        self, state: Mapping[str, np.ndarray], batch: Trajectory, progress: float, holds: bool
    ) -> CostPenalty:
        """If it `holds`, the batch's failures do not move the multiplier."""
        reported = np.where(batch.played, np.fmax(batch.costs, 0), 0)
        cost_moments = _including(state["constraint_costs"], reported[reported > 0])
        reward_moments = _including(state["constraint_rewards"], batch.rewards[batch.played])

        excess, variance = (0.0, 1.0) if holds else self._excess(failures_of(self.rule, batch))
        # As in RMSprop, so that failures which are rare and still too many move it as surely as common ones.
        mean_square = (1 - _SQUARE_RATE) * state["constraint_excess"] + _SQUARE_RATE * excess**2
        rate = np.clip(_NATS_IN_A_LIFE * (progress - state["constraint_progress"]), _LEAST_STEP, _MOST_STEP)
        step = min(rate * excess / math.sqrt(max(mean_square, variance)), _MOST_STEP)
        log_multiplier = float(np.clip(state["log_multiplier"] + step, *_LOG_RANGE))

        return CostPenalty(
            costs=self._step_costs(batch, reported / root_mean_square(cost_moments)),
            multiplier=math.exp(log_multiplier),
            reward_scale=root_mean_square(reward_moments),
            changes={
                "constraint_costs": cost_moments.to_array(),
                "constraint_rewards": reward_moments.to_array(),
                "log_multiplier": log_multiplier,
                "constraint_progress": progress,
                "constraint_excess": mean_square,
            },
        )

    def after_validation(
        self, state: Mapping[str, np.ndarray], failures: int, episodes: int
    ) -> dict[str, np.ndarray]:
        """The changes to the state, for a multiplier that answers to the controller without its noise."""
        log_multiplier = float(state["log_multiplier"])
        step = _STEP_AFTER_FAILURES if failures > self.aim * episodes else _STEP_AFTER_NONE
        if failures > _MANY_TIMES_THE_AIM * self.aim * episodes and log_multiplier < _LOG_SMALL_MULTIPLIER:
            step *= 2
        return {"log_multiplier": np.asarray(np.clip(log_multiplier + step, *_LOG_RANGE))}

    @staticmethod
    def with_empty_replay(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A cost critic that has few costs to learn from errs, and a large multiplier would follow it."""
        return {"log_multiplier": np.minimum(state["log_multiplier"], _LOG_SMALL_MULTIPLIER)}

    def _excess(self, failed: np.ndarray) -> tuple[float, float]:
        """Whether the block failed too often, less the chance of that at the aim; and its variance there.

        The failure rate itself would wind the multiplier up early in a life, when it is far above the aim.
        """
        allowed = math.floor(self.aim * len(failed))
        chance = float(bdtrc(allowed, len(failed), self.aim))
        return float(failed.sum() > allowed) - chance, chance * (1 - chance)

    def _step_costs(self, batch: Trajectory, reported: np.ndarray) -> np.ndarray:
        rule = self.rule
        lengths = batch.lengths[:, None]
        costs = np.zeros_like(reported)
        if rule.fail_cost_above is not None:
            costs += reported
        if rule.fail_on_termination:
            is_last_step = np.arange(costs.shape[1]) == lengths - 1
            costs += _FAILURE_COST * (batch.terminated[:, None] & is_last_step)
        # No one step is to blame for a low return or a lack of success, so all share the cost.
        by_outcome = FailureRule(fail_below=rule.fail_below, fail_unless_success=rule.fail_unless_success)
        failed = failures_of(by_outcome, batch)[:, None]
        costs += _FAILURE_COST * batch.played * failed / np.maximum(lengths, 1)
        return costs.astype(np.float32)


def _including(stored_moments: np.ndarray, values: np.ndarray) -> Moments:
    moments = Moments.from_array(stored_moments)
    return moments.including(values[:, None]) if len(values) else moments


def root_mean_square(moments: Moments, if_nothing: float = 1.0) -> float:
    size = math.sqrt(moments.mean[0] ** 2 + moments.variance[0])
    return size if size > _LEAST_UNIT else if_nothing
