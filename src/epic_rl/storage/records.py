"""A saved certificate: its result, its episodes, and all that playing one of them again needs."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.config.settings import Config
from epic_rl.envs.family import Family
from epic_rl.errors import InputError
from epic_rl.evaluation.held_out import EvalSet
from epic_rl.files.archive import FORMAT, damage_reported, require_known_format, write_atomically
from epic_rl.schema import Section, parse
from epic_rl.seeding import Purpose, Seeds
from epic_rl.storage.folder import VERSIONS, RunFolder, library_versions
from epic_rl.storage.logs import csv_bytes, parameter_columns
from epic_rl.storage.result_file import RecordedResult
from epic_rl.storage.returns_file import BROKEN

CERTIFICATE, EPISODES, FAMILY, ONNX = "certificate.json", "episodes.csv", "family.toml", "controller.onnx"


class Replay(Section):
    controller: str  # a file in the folder, or module:name
    folder: str | None = None  # where that module lies
    acting: dict[str, Any]  # for a world policy
    task: dict[str, Any]  # the parameters that were held fixed
    seed: int
    generation: int
    tasks: int
    lifespan: int
    machine_episodes: int

    def eval_set(self, family: Family) -> EvalSet:
        seeds = Seeds(self.seed, Purpose.CERTIFY, self.generation)
        return EvalSet(family, seeds, self.tasks, self.lifespan, self.machine_episodes)


class Episodes(NamedTuple):
    """By column. A broken episode's return is NaN."""

    figures: dict[str, Sequence[Any]]
    parameters: dict[str, Sequence[Any]]

    @classmethod
    def of(
        cls, evidence: Evidence, claims: Claims, further: Mapping[str, Any], parameters: Any = ()
    ) -> "Episodes":
        count = len(evidence.returns)
        costs = np.full(count, np.nan) if evidence.costs is None else evidence.costs
        figures: dict[str, Any] = {"episode": np.arange(count), "return": evidence.returns, "cost": costs}
        figures |= {
            "failed": evidence.failed(claims).astype(int),
            "old_return": evidence.old_returns,
            **further,
        }
        return cls(
            {name: np.asarray(each).tolist() for name, each in figures.items() if each is not None},
            dict(parameters),
        )

    def to_csv(self) -> bytes:
        def cells(name: str, values: Sequence[Any]) -> list[Any]:
            missing = BROKEN if name.endswith("return") else None
            return [missing if value != value else value for value in values]

        columns = [*(cells(*each) for each in self.figures.items()), *self.parameters.values()]
        names = [*self.figures, *parameter_columns(self.parameters, {*self.figures, BROKEN})]
        return csv_bytes([names]) + csv_bytes(zip(*columns, strict=True))


@dataclass(frozen=True)
class Record:
    path: Path

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path, FAMILY)

    def reserve(self) -> None:
        """Before any episode is played, so that none is played for nothing."""
        is_folder = self.path.is_dir()
        if self.path.exists() and not (is_folder and not any(self.path.iterdir())):
            problem = "is not empty, and a record is never overwritten" if is_folder else "is a file"
            raise InputError(f"{self.path} {problem}. Choose a new folder for --out.")
        self.path.mkdir(parents=True, exist_ok=True)

    def keep_inputs(self, config: Config, files: Mapping[str, bytes]) -> None:
        config = replace(config, train=config.train.model_copy(update={"init": None}))
        with self.folder.created(config, None):
            for name, content in files.items():
                write_atomically(self.path / name, content)

    def write(
        self,
        result: dict[str, Any],
        evidence: Evidence,
        claims: Claims,
        episodes: Episodes,
        replay: Replay | None,
    ) -> dict[str, Any]:
        stored = {"format": FORMAT, "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"} | result
        stored |= {
            "claims": claims.model_dump(),
            "return_range": evidence.return_range,
            "unit": evidence.unit,
        }
        stored["replay"] = replay and replay.model_dump(mode="json")
        write_atomically(self.path / EPISODES, episodes.to_csv())
        if not (self.path / VERSIONS).exists():
            self.folder.write_json(VERSIONS, library_versions())
        self.folder.write_json(CERTIFICATE, stored)
        return stored

    def read(self) -> dict[str, Any]:
        if (stored := self.folder.read_json(CERTIFICATE) if self.path.is_dir() else None) is None:
            raise InputError(
                f"{self.path} holds no {CERTIFICATE}. Give the folder that epic certify --out wrote."
            )
        require_known_format(stored.get("format"), self.path / CERTIFICATE)
        with damage_reported(self.path / CERTIFICATE):
            RecordedResult.model_validate(stored)
        return stored

    def replay(self, episode: int) -> Replay:
        stored = self.read()
        if stored["replay"] is None:
            raise InputError(
                f"The episodes of {self.path} cannot be played again: they came from a file, from a Python "
                "object, or from a policy that adapted first."
            )
        if episode >= stored["episodes"]:
            raise InputError(f"There is no episode {episode}: {self.path} has 0 to {stored['episodes'] - 1}.")
        return parse(Replay, stored["replay"], "replay.")

    def return_of(self, episode: int) -> float | None:
        with (
            damage_reported(self.path / EPISODES),
            (self.path / EPISODES).open(encoding="utf-8", newline="") as file,
        ):
            (row,) = islice(csv.DictReader(file), episode, episode + 1)
            return None if row["return"] == BROKEN else float(row["return"])
