"""Pass, fail or undecided: at the end of a sample, or as soon as the episodes allow."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.doubts import review
from epic_rl.certificates.growing_log import USUAL_BETS, bets_on_failures
from epic_rl.certificates.kinds import KINDS, Kind, MeanTest, certificates_of
from epic_rl.certificates.lifetime import BETS, LOG_WEIGHTS
from epic_rl.certificates.wording import CAUTION, Certificate

_EDGE = 1e-12  # a threshold at an end of the range would divide by zero
_NO_RETRY = (
    "These episodes have spent δ. Any further attempt on this controller, with more tasks, another seed or "
    "another kind of test, adds its own δ to the chance of a false pass. Divide --delta among them all."
)
_GO_ON = "The test may go on: run it again with the same seed and a larger --tasks."
_LET_GROW = "The test may go on: run it again when the log has grown."
_WIDEN = "so the bound is on the clipped mean only. Declare a range that holds every possible return."


def _required(claims: Claims) -> dict[str, float]:
    return {name: value for name, kind in KINDS.items() if (value := kind.required(claims)) is not None}


def _sides(test: MeanTest, evidence: Evidence) -> list[tuple[np.ndarray, float, np.ndarray]]:
    """For passing and for failing: the scores, the mean to refute, and the units that bar it."""
    scores = evidence.by_unit(test.scores)
    mean = min(max(test.threshold, _EDGE), 1 - _EDGE)
    bars = [evidence.by_unit(hidden) > 0 for hidden in (test.hides_loss, test.hides_gain)]
    return [(scores, mean, bars[0]), (1 - scores, 1 - mean, bars[1] | (test.threshold <= 0))]


def certify(evidence: Evidence, claims: Claims, fail_share: float = 1.0) -> dict[str, Any]:
    """A false pass needs a false part to pass, so each passes at the full δ. Failing splits its share."""
    reviewed = review(evidence.doubts, claims.assume)
    evidence = replace(evidence, scope=evidence.scope + reviewed.notes)
    certificates = certificates_of(evidence, claims, reviewed.obstacle)
    required = _required(claims)
    unmet = []
    for name, value in required.items():
        kind = KINDS[name]
        certificate = certificates[name]
        verdict = "undecided"
        if not reviewed.doubts:
            fail_delta = fail_share * claims.delta / len(required)
            verdict = _verdict(kind, certificate, value, evidence, claims, fail_delta)
        certificates[name] = certificate | {"required": value, "verdict": verdict}
        if verdict != "pass":
            unmet.append(_shortfall(kind, certificates[name], evidence))
    result = {"certificates": certificates, "passed": not unmet, "unmet": unmet, "caution": CAUTION}
    result |= {"doubts": reviewed.doubts, "assumed": reviewed.assumed}
    if not required:
        return result
    unmet += reviewed.doubts
    verdicts = {certificates[name]["verdict"] for name in required}
    verdict = next(each for each in ("fail", "undecided", "pass") if each in verdicts)
    short = [certificates[name] for name in required if certificates[name]["verdict"] != "pass"]
    has_cause = reviewed.doubts or any("reason" in each or each.get("clipped_below") for each in short)
    if verdict == "undecided" and not has_cause:
        unmet.append(_LET_GROW if evidence.growing else _GO_ON if claims.until_decided else _NO_RETRY)
    return result | {"verdict": verdict}


def _verdict(
    kind: Kind, certificate: Certificate, required: float, evidence: Evidence, claims: Claims, delta: float
) -> str:
    if (bound := certificate[kind.side]) is None or kind.test is None:
        return "undecided"
    test = kind.test(evidence, claims)
    (_, _, bars_pass), (_, most, bars_fail) = _sides(test, evidence)
    if (bound >= required if kind.side == "lower" else bound <= required) and not bars_pass.any():
        return "pass"
    bets = bets_on_failures(most) if kind is KINDS["failure"] else USUAL_BETS
    is_refuted = evidence.refutes(1 - test.scores, delta, bets)(most)
    return "fail" if is_refuted and not bars_fail.any() else "undecided"


def _shortfall(kind: Kind, certificate: Certificate, evidence: Evidence) -> str:
    required = f"The required {kind.subject} of {kind.wanted(certificate['required']).split()[-1]}"
    if certificate["verdict"] == "fail":
        return f"{required} is not met: {kind.figure(certificate['measured'])} was measured."
    if hidden := certificate.get("clipped_below"):
        if kind is not KINDS["heldout"]:
            return f"{required} is not certified. Clipping flattered {hidden} pairs, {_WIDEN}"
        return (
            f"{required} is not certified. {hidden} returns lie below the range {evidence.return_range}, "
            f"down to {np.nanmin(evidence.known_returns):.10g}, {_WIDEN}"
        )
    return f"{required} is not certified."


class SequentialTest:
    """Reads batches of whole units in the order that they were started."""

    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._tests = [KINDS[name].test for name in _required(claims)]
        self._wealth = np.tile(LOG_WEIGHTS, (len(self._tests), 2, 1))

    def decided_after(self, batch: Evidence) -> int | None:
        """How many of this batch's units it took to decide, if they did."""
        paths = np.empty((len(self._tests), 2, batch.units))
        for part, test in enumerate(filter(None, self._tests)):
            for side, (scores, mean, bars) in enumerate(_sides(test(batch, self._claims), batch)):
                gains = np.where(bars[:, None], -np.inf, np.log1p(BETS * (scores[:, None] / mean - 1)))
                wealth = self._wealth[part, side] + np.cumsum(gains, axis=0)
                self._wealth[part, side] = wealth[-1]
                paths[part, side] = np.logaddexp.reduce(wealth, axis=1)
        level = -math.log(self._claims.delta)
        passes = (paths[:, 0] >= level).all(axis=0)
        fails = (paths[:, 1] >= level + math.log(len(self._tests))).any(axis=0)
        decided = np.flatnonzero(passes | fails)
        return int(decided[0]) + 1 if len(decided) else None
