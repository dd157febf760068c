"""What a stored result must hold, so that a damaged one is named before anything reads it."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, FiniteFloat, model_validator


class _Stored(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Certificate(_Stored):
    lower: FiniteFloat | None
    delta: float | None = None
    statement: str = ""
    reason: str = ""

    @model_validator(mode="after")
    def _is_explained(self) -> Self:
        assert self.reason if self.lower is None else self.statement and self.delta, "it lacks its words"
        return self


class _Certified(_Stored):
    certificates: dict[Literal["heldout", "lifetime", "pac_bayes"], _Certificate]
    first_fault: str | None
    caution: str

    @model_validator(mode="after")
    def _has_heldout(self) -> Self:
        assert "heldout" in self.certificates, "it lacks the held-out certificate"
        return self


class _Measures(_Stored):
    jump_start: FiniteFloat
    forward_transfer: FiniteFloat | None
    forgetting: FiniteFloat | None
    probe_tasks: list[int]
    matrix: list[list[float]]
    formulas: dict[Literal["jump_start", "forward_transfer", "forgetting"], str]


class RunResult(_Certified):
    family: str
    method: str
    seed: int
    tasks: int
    env_steps: int
    evaluation_steps: int
    heldout_return: FiniteFloat
    measures: _Measures | None
    iid: bool


class AdaptedResult(_Certified):
    mean_return: FiniteFloat | None
