"""What a monitor watches: each statement of a record, as claims about mean scores."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.monitor import FALSE_POOR, MeanClaim, first_alarm, first_fleet_alarm
from epic_rl.certificates.wording import Certificate

_CVAR_STEPS = 20

Source = Literal["certificate", "requirement"]


class Watch(NamedTuple):
    """A statement that holds only if one of its alternatives does."""

    kind: str
    source: Source
    alternatives: list[MeanClaim]
    # Watches of one quantity share their δ, since an alarm at one level implies an alarm at any higher one.
    quantity: str

    def alarm(self, machines: np.ndarray | None, period: int, delta: float) -> int | None:
        """How many rows it took to refute them all."""
        rows = 0
        for claim in self.alternatives:
            if machines is None:
                alarm = first_alarm(claim.scores, claim.mean, period, delta)
            else:
                alarm = first_fleet_alarm(claim, machines, period, delta)
            if alarm is None:
                return None
            rows = max(rows, alarm)
        return rows

    def is_missed_by_every(self, machines: np.ndarray, period: int, delta: float) -> bool:
        """Whether each machine's own episodes refute it."""
        return all(
            claim.good_score is None
            and first_alarm(claim.scores[machines == machine], claim.mean, period, delta) is not None
            for claim in self.alternatives
            for machine in range(machines.max() + 1)
        )


def watches_of(
    certificates: Mapping[str, Certificate], claims: Claims, evidence: Evidence, failed: np.ndarray | None
) -> list[Watch]:
    """Without those that no scores could refute. `failed` is None if failures cannot be seen."""
    watches = [*_on_returns(certificates, claims, evidence)]
    if failed is not None:
        rates: dict[Source, float | None] = {
            "certificate": certificates.get("failure", {}).get("upper"),
            "requirement": claims.require_failure,
        }
        watches += [
            Watch("failure", source, [MeanClaim(1.0 - failed, 1 - rate)], quantity="failure")
            for source, rate in rates.items()
            if rate is not None
        ]
    return [watch for watch in watches if all(0 < claim.mean < 1 for claim in watch.alternatives)]


def _on_returns(
    certificates: Mapping[str, Certificate], claims: Claims, evidence: Evidence
) -> Iterator[Watch]:
    lower = {kind: each["lower"] for kind, each in certificates.items() if each.get("lower") is not None}

    def certified(kind: str, *alternatives: MeanClaim) -> Watch:
        return Watch(kind, "certificate", list(alternatives), quantity=kind)

    if "quantile" in lower:
        reached = 1.0 * (evidence.returns >= lower["quantile"])
        yield certified("quantile", MeanClaim(reached, 1 - certificates["quantile"]["share"]))
    if (span := evidence.return_range) is None:
        return
    scores = span.scores(evidence.returns)
    if "heldout" in lower:
        yield certified("heldout", MeanClaim(scores, span.to_score(lower["heldout"])))
    if claims.require is not None:
        # A requirement is on the true mean, so a loss below the range counts in full.
        losses = np.minimum(np.nan_to_num(evidence.returns - span.low) / span.width, 0)
        claim = MeanClaim(scores + losses, span.to_score(claims.require))
        quantity = "heldout" if trusts_range(certificates) else "unclipped"
        yield Watch("heldout", "requirement", [claim], quantity)
    if "cvar" in lower and (least := span.to_score(lower["cvar"])) > 0:
        yield certified("cvar", *_cvar_alternatives(scores, certificates["cvar"]["share"], least))
    if "good_share" in lower and evidence.machines is not None:
        good_score = span.to_score(certificates["good_share"]["good_return"])
        if 0 < good_score < 1:
            yield certified(
                "good_share", MeanClaim(scores, (1 - FALSE_POOR) * lower["good_share"], good_score)
            )


def _cvar_alternatives(scores: np.ndarray, share: float, least: float) -> Iterator[MeanClaim]:
    """The CVaR is at least `least` only if E(τ − X)₊ ≤ share · (τ − least) for some τ from there to 1."""
    for low, high in pairwise(np.linspace(least, 1, _CVAR_STEPS + 1)):
        yield MeanClaim(np.minimum(scores / low, 1), 1 - share * (high - least) / low)


def trusts_range(certificates: Mapping[str, Certificate]) -> bool:
    """Whether the certified mean rests on no return's lying below the range."""
    mean = certificates["heldout"]
    return mean["lower"] is not None and not mean.get("clipped_below")
