"""A belief that follows its task: old evidence fades, and a change of task starts the belief again.

Beside the belief runs one candidate: the evidence since the likeliest step at which the task changed. Its
odds against the belief are a CUSUM of how well each predicted the encoder's factors. That is Bayesian online
change-point detection (Adams and MacKay, 2007), pruned to the two likeliest histories.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from epic_rl.nn.distributions import Array
from epic_rl.policies.encoder import Carry

_LOG_ODDS_TO_RESTART = 8.0
# An encoder errs alike on steps that are alike, and so small an error must not add up to a change.
_FACTOR_VARIANCE = 0.02


@dataclass(frozen=True)
class Follower:
    """Nothing fades in the first `window` steps on a task. After those, the belief weighs about so many."""

    code: int
    window: int

    @property
    def carry_sizes(self) -> dict[str, int]:
        return {"candidate": 2 * self.code, "log_odds": 1, "fades": 1}

    def step(self, xp: Any, carry: Carry, mean: Array, precision: Array) -> Carry:
        """The carry after a factor. Its "hidden" is the belief's two sums, and alone outlasts an episode."""
        has_stepped = xp.minimum(carry["steps"], 1)  # an episode's first observation follows no transition
        evidence = xp.concatenate([precision * mean, precision], axis=-1) * has_stepped
        sums = carry["hidden"]

        histories = [carry["candidate"], sums * 0.0, sums]
        if_earlier, changed_now, unchanged = self._log_likelihoods(xp, histories, mean, precision)
        changed_earlier = carry["log_odds"] + if_earlier
        log_odds = (xp.maximum(changed_earlier, changed_now) - unchanged) * has_stepped
        candidate = carry["candidate"] * _flag(xp, changed_earlier > changed_now) + evidence

        was_kept = _flag(xp, _total(xp, xp.abs(sums)) > 0)
        is_past_window = xp.maximum(carry["fades"], _flag(xp, carry["steps"] > self.window))
        fades = xp.where(has_stepped, is_past_window, was_kept)
        sums = sums - sums * (fades * has_stepped / self.window) + evidence

        restarts = log_odds > _LOG_ODDS_TO_RESTART
        goes_on = _flag(xp, log_odds > 0) - _flag(xp, restarts)
        return carry | {
            "hidden": xp.where(restarts, candidate, sums),
            "candidate": candidate * goes_on,
            "log_odds": log_odds * goes_on,
            "fades": fades,
        }

    def _log_likelihoods(self, xp: Any, beliefs: list[Array], mean: Array, precision: Array) -> list[Array]:
        """Of a factor under each belief, up to what is the same for them all.

        They are worked out together, since an operation on so few numbers costs only its call.
        """
        count = len(beliefs)
        sums = _in_rows(xp.concatenate(beliefs, axis=-1), count)
        mean = _in_rows(mean, 1)
        precision = _in_rows(precision, 1)
        belief_precision = sums[..., self.code :] + 1
        error = mean - sums[..., : self.code] / belief_precision
        spread = precision / belief_precision + precision * _FACTOR_VARIANCE + 1
        totals = xp.sum(precision * error * error / spread + xp.log(spread), axis=-1) * -0.5
        return [totals[..., index : index + 1] for index in range(count)]


def _in_rows(entries: Array, rows: int) -> Array:
    return entries.reshape(*entries.shape[:-1], rows, -1)


def _flag(xp: Any, condition: Array) -> Array:
    return xp.asarray(condition, np.float32)


def _total(xp: Any, entries: Array) -> Array:
    return xp.sum(entries, axis=-1)[..., None]
