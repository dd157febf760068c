"""The paper's own formulas, for comparison. None of them is a guarantee."""

import math
from collections.abc import Callable
from inspect import signature
from typing import Annotated, Any

from pydantic import Field

from epic_rl.errors import InputError
from epic_rl.schema import NonNegative, OpenShare, Positive, Section, Share, Whole

_Count = Annotated[Whole, Field(ge=1)]

LABEL = "These are the paper's formulas, not guarantees. For a guarantee, use epic certify."


class Inputs(Section):
    tasks: _Count | None = None
    memory: _Count | None = None
    horizon: _Count | None = None
    samples: _Count | None = None
    kl: NonNegative | None = None
    radius: NonNegative | None = None
    s_min: Annotated[Positive, Field(le=1)] | None = None
    kappa: OpenShare | None = None
    epsilon: Positive | None = None
    prior_rate: Share = 0.9
    prior_decay: Annotated[NonNegative, Field(lt=1)] = 0.95
    delta: OpenShare = 0.05


def _eq2(kl: float, samples: int, delta: float) -> dict[str, float]:
    return {"gap": math.sqrt((kl + math.log(2 * math.sqrt(samples) / delta)) / (2 * samples))}


def _eq5(
    tasks: int,
    memory: int,
    horizon: int,
    radius: float,
    s_min: float,
    kappa: float,
    prior_rate: float,
    prior_decay: float,
) -> dict[str, float]:
    blocks = tasks / memory
    scale = 2 * horizon / math.sqrt(blocks)
    series = (1 - prior_decay ** (2 * blocks - 2)) / (s_min * (1 - prior_decay**2))
    drift = scale * prior_rate * radius / (1 - prior_decay) * math.sqrt(series)
    confidence = scale * tasks ** (kappa / 2)
    return {
        "gap": drift + confidence,
        "drift_term": drift,
        "confidence_term": confidence,
        "delta": 2 * math.exp(-(tasks**kappa)),
    }


def _martingale_gap(grid_cost: Callable[[float], float]) -> Callable[..., dict[str, float | None]]:
    """Eq. 25 and both forms of Eq. 40 differ only in what they pay for their grid of rates."""

    def formula(tasks: int, memory: int, horizon: int, kl: float, delta: float) -> dict[str, float | None]:
        confidence = math.log(2 / delta)
        total = kl + confidence + grid_cost(kl / confidence)
        return {"gap": horizon * math.sqrt(2 * total * memory / tasks) if total >= 0 else None}

    return formula


def _theorem_3_4(
    memory: int,
    horizon: int,
    radius: float,
    s_min: float,
    kappa: float,
    epsilon: float,
    prior_rate: float,
    prior_decay: float,
) -> dict[str, float]:
    base = 16 * memory * (horizon / epsilon) ** 2
    drift = base * (prior_rate * radius) ** 2 / (s_min * (1 - prior_decay) ** 3 * (1 + prior_decay))
    confidence = base ** (1 / (1 - kappa))
    return {"tasks": max(drift, confidence), "drift_term": drift, "confidence_term": confidence}


_FORMULAS: dict[str, Callable[..., Any]] = {
    "eq2": _eq2,
    "eq5": _eq5,
    "eq25": _martingale_gap(lambda ratio: ratio + 1),
    "eq40_printed": _martingale_gap(lambda ratio: math.log(ratio) + 1 if ratio else -math.inf),
    "eq40_repaired": _martingale_gap(math.log1p),
    "theorem_3_4": _theorem_3_4,
}


def formulas(inputs: Inputs) -> dict[str, Any]:
    """Each formula whose inputs were all given, and what the others still need."""
    given = inputs.model_dump()
    given["samples"] = inputs.samples or inputs.tasks
    if inputs.tasks and inputs.memory and inputs.memory > inputs.tasks:
        raise InputError(f"memory ({inputs.memory}) cannot be more than tasks ({inputs.tasks}).")
    if inputs.kappa is None and (inputs.tasks or 0) > 1:
        # The exponent at which Eq. 5 has the confidence 1 − δ.
        kappa = math.log(math.log(2 / inputs.delta)) / math.log(given["tasks"])
        given["kappa"] = kappa if 0 < kappa < 1 else None
    values, missing = {}, {}
    for name, formula in _FORMULAS.items():
        arguments = {key: given[key] for key in signature(formula).parameters}
        if absent := [key for key, value in arguments.items() if value is None]:
            missing[name] = absent
            continue
        try:
            values[name] = formula(**arguments)
            if not all(math.isfinite(value or 0) for value in values[name].values()):
                raise OverflowError
        except (OverflowError, ZeroDivisionError):
            raise InputError(f"{name} is too large to compute from {arguments}.") from None
    if not values:
        raise InputError("No formula has all its inputs. Give at least kl and tasks, for Eq. 2.")
    return {"label": LABEL, "inputs": given, "formulas": values, "missing": missing}
