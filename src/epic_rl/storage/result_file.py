"""What a stored result and a study's record must hold, so that a damaged one is named before it is read."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, FiniteFloat, model_validator

from epic_rl.files.archive import FORMAT, damage_reported, require_known_format, write_atomically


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


class _Inferred(_Stored):
    true: list[FiniteFloat]
    inferred: list[FiniteFloat]


class _Inference(_Stored):
    tasks: int
    returns: list[FiniteFloat]
    parameters: dict[str, _Inferred]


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
    inference: _Inference | None = None


class AdaptedResult(_Certified):
    mean_return: FiniteFloat | None


STUDY = "study.json"
# In a cell's run folder.
FAILURE, ADAPTED = "failure.txt", "adapted.json"

Cells = dict[str, dict[str, Any]]


def write_cells(folder: Path, cells: Cells) -> None:
    write_atomically(folder / STUDY, json.dumps({"format": FORMAT, "cells": cells}, indent=1).encode())


def read_cells(folder: Path) -> Cells | None:
    """By the name of its run folder: each cell's family, method, seed, swept settings and fingerprint."""
    if not (folder / STUDY).is_file():
        return None
    with damage_reported(folder / STUDY):
        stored = json.loads((folder / STUDY).read_bytes())
        require_known_format(stored["format"], folder / STUDY)
        keys = ("family", "method", "seed", "swept", "fingerprint")
        return {name: {key: cell[key] for key in keys} for name, cell in dict(stored["cells"]).items()}
