"""The words that all certificates share. A printed number is rounded to its safe side."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

from epic_rl.certificates.scores import ReturnRange

Certificate = dict[str, Any]

CAUTION = (
    "Each certificate holds at its own δ. Quoting several together, or choosing the best of "
    "several runs, seeds or draws, spends δ each time: divide δ by their number, or choose "
    "first and then certify once."
)
BATCHED = (
    "It is made of the training episodes, and family.vector or family.task played those in batches, "
    "whose independence cannot be checked. Use the held-out certificate."
)
NO_POSTERIOR = (
    "The PAC-Bayes certificate needs a Gaussian over the policy's weights, which {} does not learn. "
    "Use the held-out certificate."
)
NO_RANGE = "No return range was declared. Set family.return_range before looking at the returns."


def withheld(reason: str, side: str = "lower") -> Certificate:
    return {side: None, "reason": reason}


def at_least(value: float) -> str:
    return f"{Context(5, ROUND_FLOOR).create_decimal(repr(value)).normalize():f}"


def at_most(probability: float, rounding: str = ROUND_CEILING) -> str:
    return f"{(Context(3, rounding).create_decimal(repr(probability)) * 100).normalize():f}%"


def share_at_least(share: float) -> str:
    return at_most(share, ROUND_FLOOR)


def confidence(delta: float) -> str:
    level = Context(12, ROUND_FLOOR).subtract(Decimal(1), Decimal(repr(delta)))
    return f"With {(level * 100).normalize():f}% confidence"


def bound_on_returns(
    score: float, delta: float, return_range: ReturnRange, clipped: tuple[int, int], subject: str, scope: str
) -> Certificate:
    lower = return_range.to_return(score)
    below, above = clipped
    if below:
        clipping = f"after every loss below {return_range.low:.10g} is clipped to that value"
        subject = f"{clipping}, and only then, {subject}"
    statement = (
        f"{confidence(delta)}, {subject} is at least {at_least(lower)}. {scope} Returns are "
        f"undiscounted and clipped to {return_range}: "
        f"{below} were clipped at the bottom and {above} at the top."
    )
    if below:
        statement += " Losses below the range are not covered, so the unclipped mean may be lower."
    return {
        "lower": lower,
        "delta": delta,
        "range": list(return_range),
        "statement": statement,
        "clipped_below": below,
        "clipped_above": above,
    }


def short_of_requirement(result: dict[str, Any]) -> str:
    """For a run whose verdict is not a pass."""
    if result.get("doubts"):
        return f"No verdict can be given. {' '.join(result['doubts'])}"
    words = "Training ended without showing that the policy meets the requirement."
    if best := result.get("trade_off"):
        words += f" The policy that was kept had {_return_and_failures(best)}."
        if corner := best.get("corner"):
            words += f" It did worst where {' and '.join(corner['where'])}: {_return_and_failures(corner)}."
    return words


def _return_and_failures(figures: dict[str, Any]) -> str:
    mean = "no mean return" if figures["return"] is None else f"a return of {figures['return']:.5g}"
    return f"{mean}, with {figures['failure_rate']:.2%} of episodes failing"
