"""Keeping a life on disk as it goes, so that it resumes to the same bits after any stop."""

import hashlib
import json
import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from epic_rl.errors import InputError
from epic_rl.learners.protocol import State
from epic_rl.lifetime.life import BlockRecord, Life
from epic_rl.policies.world import World
from epic_rl.runs import logs
from epic_rl.runs.archive import damage_reported, encode, read_archive, write_atomically
from epic_rl.runs.folder import CHECKPOINT, CONFIG, PREVIOUS_CHECKPOINT, RunFolder
from epic_rl.runs.policy_file import POLICY, pack_world

_log = logging.getLogger("epic_rl")

_LOGS = (logs.TASKS, logs.BLOCKS, logs.VISITS)
# Changing any other setting in mid-life could void a certificate.
FREE_SETTINGS = {
    "train.tasks",
    "train.workers",
    "train.checkpoint_seconds",
    "train.tensorboard",
    "train.init",
    "family.search_path",
    "family.step_timeout",
}


class _Moment(NamedTuple):
    """The end of a block. It is replaced in one assignment, so Ctrl-C never finds half of one."""

    state: State
    world: World
    log_sizes: dict[str, int]


class Journal:
    def __init__(self, folder: RunFolder, life: Life) -> None:
        self._path, self._life = folder.path, life
        self._settings = _binding_settings(life)
        self._headers = {name: logs.header(name, life.family.stream.names) for name in _LOGS}
        self._moment = self._now(dict.fromkeys(_LOGS, 0))
        self._saved: _Moment | None = None
        self._saved_at = 0.0
        self._newest_is_damaged = False

    def restore(self) -> None:
        """Bring the life to its last good checkpoint. No file changes."""
        paths = [path for name in (CHECKPOINT, PREVIOUS_CHECKPOINT) if (path := self._path / name).exists()]
        if not paths:
            if (self._path / logs.TASKS).exists():
                raise InputError(f"{self._path} is damaged: {CHECKPOINT} is missing. Restore it from a copy.")
            return
        try:
            arrays, description = read_archive(paths[0])
        except InputError as damage:
            if len(paths) == 1:
                raise
            arrays, description = read_archive(paths[1])
            _log.warning(
                "%s Going on from the checkpoint before it; the work since then is done again.", damage
            )
            self._newest_is_damaged = True
        with damage_reported(paths[0]):
            self._require_same_settings(description["settings"])
            self._life.restore(arrays)
            self._moment = self._now({name: description["log_sizes"][name] for name in _LOGS})
        for name, size in self._moment.log_sizes.items():
            if size and not _ends_a_row(self._path / name, size):
                raise InputError(
                    f"{self._path / name} is missing, cut short or edited. Restore it from a copy."
                )

    def _require_same_settings(self, stored: dict[str, Any]) -> None:
        for key, value in stored.items():
            if self._settings.get(key) != value:
                was = "The table's content has changed" if key == "family.table" else f"It was {value!r}"
                raise InputError(
                    f"{key} in {self._path / CONFIG} is not what the run began with. {was}. "
                    "Put it back, or start a new run with --init."
                )

    def begin(self) -> None:
        """Drop rows that were written after the checkpoint; they will be written again."""
        self.save()
        for name, size in self._moment.log_sizes.items():
            with (self._path / name).open("ab") as file:
                file.truncate(size)
                file.write(b"" if size else self._headers[name])

    def record(self, record: BlockRecord) -> None:
        sizes = {}
        for name, rows in logs.block_rows(record).items():
            with (self._path / name).open("ab") as file:
                file.write(rows)
                sizes[name] = file.tell()
        self._moment = self._now(sizes)
        if time.monotonic() - self._saved_at >= self._life.config.train.checkpoint_seconds:
            self.save()

    def save(self) -> None:
        moment = self._moment
        if moment is self._saved:
            return
        for name in (name for name, size in moment.log_sizes.items() if size):
            with (self._path / name).open("ab") as file:
                os.fsync(file.fileno())
        content = encode(moment.state, {"settings": self._settings, "log_sizes": moment.log_sizes})
        previous = None if self._newest_is_damaged else self._path / PREVIOUS_CHECKPOINT
        write_atomically(self._path / CHECKPOINT, content, keep_old_as=previous)
        self.write_policy()
        self._saved, self._saved_at, self._newest_is_damaged = moment, time.monotonic(), False

    def write_policy(self) -> None:
        write_atomically(self._path / POLICY, encode(*pack_world(self._moment.world)))

    def save_if_possible(self) -> None:
        """For when another error is already on its way to the user."""
        with suppress(OSError):
            self.save()

    def _now(self, log_sizes: dict[str, int]) -> _Moment:
        return _Moment(self._life.state(), self._life.learner.world, log_sizes)


def _ends_a_row(path: Path, size: int) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(size - 1)
        return file.read(1) == b"\n"


def _binding_settings(life: Life) -> dict[str, Any]:
    sections = life.config.sections.items()
    settings = {f"{name}.{key}": value for name, section in sections for key, value in section}
    if table := life.family.stream.table:
        settings["family.table"] = hashlib.sha256(repr(table.columns).encode()).hexdigest()
    binding = {key: value for key, value in settings.items() if key not in FREE_SETTINGS}
    return dict(json.loads(json.dumps(binding, default=str, sort_keys=True)))
