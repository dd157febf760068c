"""One statement on all the phases of a life, from a held-out certificate of each at an equal share of δ."""

from collections.abc import Mapping
from typing import Any

from epic_rl.certificates.kinds import KINDS
from epic_rl.certificates.wording import CAUTION, Certificate, at_least, at_most, confidence, withheld

_IN_PHASES = "The tasks come in phases, and no one mean speaks of them all. See the certificate of retention."

Results = Mapping[str, Mapping[str, Any]]  # by the phase's name


def joined(results: Results, delta: float) -> dict[str, Any]:
    """A requirement must hold on every phase."""
    first = next(iter(results.values()))
    certificates = {"heldout": withheld(_IN_PHASES), "retention": _on_every_phase(results, "heldout", delta)}
    if "failure" in first["certificates"]:
        certificates["failure"] = _on_every_phase(results, "failure", delta)

    def by_phase(key: str) -> list[str]:
        return [f"In the phase {name!r}: {text}" for name, result in results.items() for text in result[key]]

    whole = {
        "certificates": certificates,
        "passed": all(result["passed"] for result in results.values()),
        "unmet": by_phase("unmet"),
        "doubts": by_phase("doubts"),
        "assumed": {
            name: meaning for result in results.values() for name, meaning in result["assumed"].items()
        },
        "caution": CAUTION,
    }
    if "verdict" in first:
        whole["verdict"] = _worst([result["verdict"] for result in results.values()])
    return whole


def _worst(verdicts: list[str]) -> str:
    return next(each for each in ("fail", "undecided", "pass") if each in verdicts)


def _on_every_phase(results: Results, kind: str, delta: float) -> Certificate:
    """Its own bound is the worst phase's. `phases` has each one's certificate."""
    phases = {name: result["certificates"][kind] for name, result in results.items()}
    first = next(iter(phases.values()))
    side = KINDS[kind].side
    judged = {}
    if "verdict" in first:
        judged = {
            "required": first["required"],
            "verdict": _worst([each["verdict"] for each in phases.values()]),
        }
    for name, each in phases.items():
        if each[side] is None:
            return withheld(f"In the phase {name!r}: {each['reason']}", side) | {"phases": phases} | judged
    worst = min if side == "lower" else max
    figures = {key: worst(each[key] for each in phases.values()) for key in (side, "measured")}
    clipped = sum(each.get("clipped_below", 0) for each in phases.values())
    if side == "lower":
        bounds = ", ".join(f"{at_least(each[side])} in {name}" for name, each in phases.items())
        claim = f"the expected {'clipped ' * bool(clipped)}return on a new task is at least {bounds}"
    else:
        bounds = ", ".join(f"{at_most(each[side])} in {name}" for name, each in phases.items())
        claim = f"the chance that an episode on a new task fails is at most {bounds}"
    parts = " ".join(f"In {name}: {each['statement']}" for name, each in phases.items())
    statement = f"{confidence(delta)}, all of these hold together for this one policy: {claim}. {parts}"
    return (
        figures
        | {"delta": delta, "statement": statement, "clipped_below": clipped, "phases": phases}
        | judged
    )
