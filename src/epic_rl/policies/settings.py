"""The [policy] section. Each kind of controller has its own settings."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from epic_rl.schema import Positive, Section, Whole, parse

Widths = Annotated[tuple[Annotated[Whole, Field(ge=1, le=8192)], ...], Field(max_length=16)]
_Spread = Annotated[Positive, Field(ge=1e-6, le=1e6)]
_MOST_IMAGINED_STEPS = 10_000_000  # in one step of planning


def _in_any_case(value: Any) -> Any:
    return {"true": True, "false": False, "gru": "gru"}.get(str(value).lower(), value)


class PolicySettings(Section):
    kind: Literal["mlp", "linear", "features"] = "mlp"
    hidden: Widths = (64, 64)
    bounds: Literal["tanh", "clip"] = "tanh"
    centre_actions: bool = False
    normalise: bool = True
    history: Annotated[Literal[False, True, "gru"], BeforeValidator(_in_any_case)] = False
    gru_units: Annotated[Whole, Field(ge=1, le=1024)] = 32
    task_inputs: tuple[str, ...] = ()
    observed: Annotated[Whole, Field(ge=1)] | None = None
    noise: Literal["additive", "multiplicative"] = "additive"
    sigma: Annotated[Positive, Field(ge=1e-6, le=100)] = 0.01
    action_std: _Spread = 0.6


class ModelSettings(PolicySettings):
    """A model scales its own inputs, and learns from actions as the environment got them."""

    bounds: Literal["clip"] = "clip"
    normalise: Literal[False] = False
    history: Literal[False] = False


class PlannerSettings(ModelSettings):
    kind: Literal["planner"] = "planner"  # type: ignore[assignment]
    action_std: _Spread = 0.1
    lookahead: Annotated[Whole, Field(ge=1, le=1000)] = 12
    candidates: Annotated[Whole, Field(ge=2, le=10_000)] = 64
    elites: Annotated[Whole, Field(ge=1)] = 6
    rounds: Annotated[Whole, Field(ge=1, le=100)] = 3
    particles: Annotated[Whole, Field(ge=2, le=100)] = 2

    @model_validator(mode="after")
    def _search_is_possible(self) -> "PlannerSettings":
        if self.elites > self.candidates:
            raise ValueError(f"policy.elites cannot be more than policy.candidates ({self.candidates}).")
        most = _MOST_IMAGINED_STEPS // (self.lookahead * self.rounds * self.particles)
        if self.candidates > most:
            raise ValueError(
                f"The plan's search is too large: with this lookahead, rounds and particles, "
                f"{most:,} candidates fit the limit of {_MOST_IMAGINED_STEPS:,} imagined steps."
            )
        return self


class EmbeddingPlannerSettings(PlannerSettings):
    kind: Literal["embedding-planner"] = "embedding-planner"  # type: ignore[assignment]
    embedding: Annotated[Whole, Field(ge=1, le=1000)] = 5


class LatentSettings(ModelSettings):
    kind: Literal["latent"] = "latent"  # type: ignore[assignment]
    hidden: Widths = (64,)
    recurrent: Annotated[Whole, Field(ge=1, le=4096)] = 48
    latents: Annotated[Whole, Field(ge=1, le=64)] = 16
    classes: Annotated[Whole, Field(ge=2, le=64)] = 8


def stored_settings(values: Mapping[str, Any]) -> PolicySettings:
    models = (PlannerSettings, EmbeddingPlannerSettings, LatentSettings)
    by_kind: dict[Any, type[PolicySettings]] = {each.model_fields["kind"].default: each for each in models}
    return parse(by_kind.get(values["kind"], PolicySettings), values, "policy.")
