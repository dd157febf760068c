"""A staged release: widen it, hold it or roll it back, from machines that got the new or the old controller.

Each arm is bounded apart, so the arms may have any sizes. A release is widened wrongly, and is rolled back
wrongly, each with a chance of at most δ over the whole life of the log.
"""

from typing import Any

import numpy as np

from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.doubts import review
from epic_rl.certificates.kinds import KINDS, Kind, measured_mean
from epic_rl.certificates.verdict import certify
from epic_rl.certificates.wording import Certificate, at_least, confidence, withheld

ACTIONS = {"pass": "widen", "undecided": "hold", "fail": "roll back"}
_SHARE_OF_THE_GAIN = 0.2  # of the δ for rolling back. The requirement has the rest


def release_verdict(new: Evidence, old: Evidence | None, claims: Claims) -> dict[str, Any]:
    """`old` is None while that arm has finished no episode.

    The new controller must meet the requirement. It must also be as good as the old one, less the margin,
    unless the old one misses the requirement: a safer controller may well return less.
    """
    own_claims = claims.model_copy(update={"compares": False, "margin": None})
    result = certify(new, own_claims, fail_share=1 - _SHARE_OF_THE_GAIN)
    own_verdict = result.get("verdict", "pass")
    reviewed = review(new.doubts, claims.assume)
    required = 0.0 - (claims.margin or 0)
    if old is None or reviewed.obstacle:
        gain = withheld(reviewed.obstacle or "The old controller has finished no episode yet.")
        comparison = "undecided"
    else:
        gain = _gain(new, old, claims)
        comparison = "undecided" if reviewed.doubts else _comparison(new, old, own_claims, gain, required)
    verdict = next(each for each in ("fail", "undecided", "pass") if each in (own_verdict, comparison))
    is_waived = comparison == "pass" and (gain["lower"] < required or gain["clipped_below"])
    unmet = list(dict.fromkeys([*result["unmet"], *reviewed.doubts]))
    if is_waived:
        gain["statement"] += " No gain is required, since the old controller misses the requirement."
    else:
        gain |= {"required": required, "verdict": comparison}
        unmet += _SHORTFALLS.get(comparison, ())
    return result | {
        "certificates": result["certificates"] | {"improvement": gain},
        "passed": verdict == "pass",
        "unmet": unmet,
        "verdict": verdict,
        "release": ACTIONS[verdict],
    }


_SHORTFALLS = {
    "fail": ["The new controller returns less than the old one."],
    "undecided": [
        "The new controller is not yet shown to be as good as the old one. --margin allows a loss."
    ],
}


def _comparison(new: Evidence, old: Evidence, claims: Claims, gain: Certificate, required: float) -> str:
    """Either way to pass has half of δ."""
    of_old = certify(old, claims, fail_share=0.5)
    if (gain["lower"] >= required and not gain["clipped_below"]) or of_old.get("verdict") == "fail":
        return "pass"
    if any(_seems_unmet(KINDS[name], each) for name, each in of_old["certificates"].items()):
        return "undecided"  # the old one seems to miss the requirement, so its return is no standard
    loss = _difference_lower(old, new, _SHARE_OF_THE_GAIN * claims.delta, broken_as_best=False)
    return "fail" if loss > -required and not _flattered(old, new) else "undecided"


def _seems_unmet(kind: Kind, certificate: Certificate) -> bool:
    if "required" not in certificate:
        return False
    measured, required = certificate.get("measured"), certificate["required"]
    return measured is None or bool(measured > required if kind.side == "upper" else measured < required)


def _difference_lower(one: Evidence, other: Evidence, delta: float, broken_as_best: bool) -> float:
    """Of the first's expected return minus the other's."""
    span = one.return_range
    assert span is not None
    other_scores = np.where(np.isnan(other.returns) & broken_as_best, 1.0, span.scores(other.returns))
    lower = one.anytime_mean_lower(span.scores(one.returns), delta / 2)
    upper = 1 - other.anytime_mean_lower(1 - other_scores, delta / 2)
    return span.width * (lower - upper)


def _flattered(one: Evidence, other: Evidence) -> int:
    """In how many episodes clipping favoured the first."""
    assert one.return_range is not None
    return one.return_range.clipped(one.returns)[0] + one.return_range.clipped(other.returns)[1]


def _gain(new: Evidence, old: Evidence, claims: Claims) -> Certificate:
    lower = _difference_lower(new, old, claims.delta / 2, broken_as_best=True)
    statement = (
        f"{confidence(claims.delta)}, on a new {new.unit} the new controller's expected return minus the old "
        f"one's is at least {at_least(lower)}, with returns clipped to {new.return_range}. {new.scope} It is "
        f"compared with {len(old.returns)} episodes of the old controller, provided that chance decided "
        "which controller each machine got."
    )
    return {
        "lower": lower,
        "delta": claims.delta,
        "statement": statement,
        "range": list(new.return_range or ()),
        "tasks": new.units + old.units,
        "measured": measured_mean(new, new.returns) - measured_mean(old, old.returns),
        "clipped_below": _flattered(new, old),
    }
