"""A saved certificate: its result, its episodes, and all that playing one of them again needs."""

import csv
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.config.settings import Config
from epic_rl.csv_reader import key_of
from epic_rl.envs.family import Family
from epic_rl.envs.tasks.table import STORED_TABLE, Table
from epic_rl.errors import InputError
from epic_rl.evaluation.held_out import EvalSet
from epic_rl.files.archive import FORMAT, damage_reported, require_known_format
from epic_rl.files.drafts import DRAFT, discard_draft, half_written, write_together
from epic_rl.schema import Section, parse
from epic_rl.seeding import Purpose, Seeds
from epic_rl.storage.folder import LOCK, VERSIONS, RunFolder, json_bytes, library_versions
from epic_rl.storage.logs import csv_bytes, parameter_columns
from epic_rl.storage.result_file import RecordedResult
from epic_rl.storage.returns_file import BROKEN

CERTIFICATE = "certificate.json"
EPISODES = "episodes.csv"
FAMILY = "family.toml"
EXPORT = "controller"  # the stem of a record's copy of an ONNX or C file


class Replay(Section):
    controller: str  # a file in the folder, or module:name
    folder: str | None = None  # where that module lies
    acting: dict[str, Any]  # for a world policy
    task: dict[str, Any]  # the parameters that were held fixed
    phase: str | None = None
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
        figures = {
            "episode": np.arange(count),
            "return": evidence.returns,
            "cost": costs,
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
            return [missing if isinstance(value, float) and math.isnan(value) else value for value in values]

        columns: list[Sequence[Any]] = [cells(name, values) for name, values in self.figures.items()]
        columns += self.parameters.values()
        names = [*self.figures, *parameter_columns(self.parameters, {*self.figures, BROKEN})]
        return csv_bytes([names]) + csv_bytes(zip(*columns, strict=True))


@dataclass(frozen=True)
class Record:
    path: Path

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path, FAMILY)

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Hold this from before the first episode until after `write`, so that none is played for nothing."""
        self._require_empty()
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        with self.folder.locked():
            try:
                discard_draft(self.path)
                self._require_empty()
                yield
            finally:
                with suppress(OSError):  # Windows cannot remove a file that is open
                    (self.path / LOCK).unlink()
                    if is_new:
                        self.path.rmdir()  # only if no record was written

    def _require_empty(self) -> None:
        """What a killed attempt left behind does not count."""
        remedy = "Choose a new folder for --out."
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise InputError(f"{self.path} is a file. {remedy}")
        if {path.name for path in self.path.iterdir()} - {LOCK, DRAFT, *half_written(self.path)}:
            raise InputError(f"{self.path} is not empty, and what is in it is never overwritten. {remedy}")

    def family_files(self, config: Config, table: Table | None) -> dict[str, bytes]:
        """What playing an episode again needs of the family, by name."""
        config = replace(config, train=config.train.model_copy(update={"init": None}))
        files = self.folder.input_files(config, inherited=None)
        if table:
            files[STORED_TABLE] = _used_columns(table)
        return files

    def write(self, certificate: dict[str, Any], episodes: Episodes, files: Mapping[str, bytes]) -> None:
        """The whole record, or nothing. `files` are its page and its inputs."""
        contents = {VERSIONS: json_bytes(library_versions()), **files}
        contents[EPISODES] = episodes.to_csv()
        contents[CERTIFICATE] = json_bytes(certificate)
        write_together(self.path, contents)

    def read(self) -> dict[str, Any]:
        stored = self.folder.read_json(CERTIFICATE) if self.path.is_dir() else None
        if stored is None:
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


def stored_certificate(
    result: dict[str, Any], evidence: Evidence, claims: Claims, replay: Replay | None
) -> dict[str, Any]:
    """What certificate.json holds."""
    return {
        "format": FORMAT,
        "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        **result,
        "claims": claims.model_dump(),
        "return_range": evidence.return_range,
        "unit": evidence.unit,
        "replay": replay.model_dump(mode="json") if replay else None,
    }


def _used_columns(table: Table) -> bytes:
    """A record is passed around, and a table's other columns may name customers."""
    columns: dict[str, Sequence[Any]] = dict(table.columns)
    if table.group and key_of(table.group.name) not in map(key_of, columns):
        columns[table.group.name] = table.group.cells
    # Each row keeps its number, by which episodes.csv names a machine.
    rows = dict(zip(table.rows, zip(*columns.values(), strict=True), strict=True))
    rows[table.rows[0] - 1] = tuple(columns)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(rows.get(number, ()) for number in range(1, table.rows[-1] + 1))
    return text.getvalue().encode()
