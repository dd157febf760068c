"""The folder of a live adaptation. Steps on a real machine cannot be had again, so no episode is lost."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from epic_rl.errors import InputError
from epic_rl.files.archive import encode, named_in_errors, write_atomically
from epic_rl.files.policy_file import POLICY, pack_posterior
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.storage.folder import RunFolder
from epic_rl.storage.logs import csv_bytes

EPISODES = "episodes.csv"
_UNFINISHED = ".unfinished-live-adaptation"  # it marks the files beside it as ours


@dataclass(frozen=True)
class LiveFolder:
    path: Path

    @contextmanager
    def created(self, columns: Sequence[str], start: WeightPosterior) -> Iterator[None]:
        """Holds the lock. A folder that cannot be written shows here, before the machine moves."""
        self._require_usable()
        self.path.mkdir(parents=True, exist_ok=True)
        with RunFolder(self.path).locked():
            self._require_usable()
            self._set_earlier_attempt_aside()
            (self.path / _UNFINISHED).touch()
            self.append_episode(columns)
            self.write_policy(start)
            yield
            (self.path / _UNFINISHED).unlink()

    def append_episode(self, row: Sequence[Any]) -> None:
        with named_in_errors(self.path / EPISODES), (self.path / EPISODES).open("ab") as file:
            file.write(csv_bytes([row]))
            file.flush()
            os.fsync(file.fileno())

    def write_policy(self, posterior: WeightPosterior) -> None:
        write_atomically(self.path / POLICY, encode(*pack_posterior(posterior)))

    def _require_usable(self) -> None:
        if (self.path / _UNFINISHED).exists():
            return
        if os.path.lexists(self.path / EPISODES):
            raise InputError(
                f"{self.path} already holds {EPISODES}, which must not be lost. Choose another out."
            )
        RunFolder(self.path).require_unused()

    def _set_earlier_attempt_aside(self) -> None:
        earlier = [name for name in (EPISODES, POLICY) if os.path.lexists(self.path / name)]
        if not earlier:
            return
        attempts = (self.path / f"attempt-{number}" for number in count(1))
        attempt = next(path for path in attempts if not os.path.lexists(path))
        attempt.mkdir()
        for name in earlier:
            (self.path / name).rename(attempt / name)
