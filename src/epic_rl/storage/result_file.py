"""What a stored result and a study's record must hold, so that a damaged one is named before it is read."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, FiniteFloat, model_validator

from epic_rl.certificates.kinds import KINDS
from epic_rl.files.archive import FORMAT, damage_reported, require_known_format, write_atomically


class _Stored(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Certificate(_Stored):
    lower: FiniteFloat | None = None
    upper: FiniteFloat | None = None
    measured: FiniteFloat | None = None
    required: FiniteFloat | None = None
    delta: float | None = None
    statement: str = ""
    reason: str = ""

    @model_validator(mode="after")
    def _is_explained(self) -> Self:
        if self.lower is None and self.upper is None:
            assert self.reason, "it lacks the reason why it is withheld"
        else:
            assert self.statement, "it lacks its statement"
            assert self.delta, "it lacks its delta"
        return self


class _Certified(_Stored):
    certificates: dict[str, _Certificate]
    first_fault: str | None
    verdict: Literal["pass", "fail", "undecided"] | None = None
    caution: str

    @model_validator(mode="after")
    def _has_heldout(self) -> Self:
        assert "heldout" in self.certificates, "it lacks the held-out certificate"
        for name, certificate in self.certificates.items():
            assert name in KINDS, f"{name} is no kind of certificate"
            assert KINDS[name].side in certificate.model_fields_set, f"{name} has no bound"
        return self


class _Measures(_Stored):
    jump_start: FiniteFloat | None = None
    forward_transfer: FiniteFloat | None
    forgetting: FiniteFloat | None
    probe_tasks: list[int] = []
    matrix: list[list[float]] = []
    phases: list[str] = []
    returns: list[list[FiniteFloat]] = []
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


class ScoredResult(_Certified):
    mean_return: FiniteFloat | None


class RecordedResult(_Certified):
    """certificate.json. Its `claims` and `replay` are parsed where they are used."""

    format: int
    first_fault: str | None = None
    claims: dict[str, Any]
    return_range: list[FiniteFloat] | None
    unit: Literal["task", "machine"]
    episodes: int
    replay: dict[str, Any] | None


STUDY = "study.json"
# In a cell's run folder.
OUTPUT = "output.log"
FAILURE = "failure.txt"
ADAPTED = "adapted.json"
DETERMINISTIC = "deterministic.json"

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
