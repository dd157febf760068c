"""Keeping a life on disk as it goes, so that it resumes to the same bits after any stop."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from epic_rl.certificates.doubts import Doubt
from epic_rl.config.settings import Config
from epic_rl.envs.family import Family
from epic_rl.errors import InputError
from epic_rl.evaluation.history import NO_CHECKPOINT, changed_code, unfinished_run
from epic_rl.files.archive import (
    Archive,
    damage_reported,
    encode,
    named_in_errors,
    read_archive,
    write_atomically,
)
from epic_rl.files.migrations.checkpoints import fingerprint_of, upgrade_checkpoint, wrote_unhashed_policy
from epic_rl.files.policy_file import POLICY, pack_posterior, read_posterior, weights_hash
from epic_rl.methods.base import State
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rl.episode_replay import EpisodeReplay
from epic_rl.storage import logs
from epic_rl.storage.folder import CHECKPOINT, CONFIG, PREVIOUS_CHECKPOINT, RESULT, RunFolder
from epic_rl.storage.replay_files import ReplayFiles, Segment, require_file_ending_at
from epic_rl.training.trainer import BlockResult, Totals
from epic_rl.user_code.hashes import hash_of

_log = logging.getLogger("epic_rl")

# Changing any other setting in mid-life could void a certificate.
FREE_SETTINGS = {
    "train.tasks",
    "train.patience",
    "train.workers",
    "train.checkpoint_seconds",
    "train.tensorboard",
    "train.init",
    "train.method_path",
    "family.search_path",
    "family.step_timeout",
    "certificate.assume",
}


class _Checkpoint(NamedTuple):
    """The end of a block. It is replaced in one assignment, so Ctrl-C never finds half of one."""

    state: State
    posterior: WeightPosterior
    log_sizes: dict[str, int]
    unwritten: tuple[Segment, ...]  # of the replay


class Checkpointer:
    """`read` what the folder holds, `start_from` the life's state, and then `record` each block."""

    _latest: _Checkpoint

    def __init__(
        self,
        folder: RunFolder,
        config: Config,
        family: Family,
        metric_names: Sequence[str],
        replay: EpisodeReplay | None,
    ) -> None:
        self._path = folder.path
        self._family = family
        self._settings = _binding_settings(config, family)
        self._interval = config.train.checkpoint_seconds
        self._metric_names = metric_names
        self._replay = ReplayFiles(folder.path, replay) if replay else None
        self._first_log_sizes = dict.fromkeys(logs.TRAINING_LOGS, 0)
        self._saved: _Checkpoint | None = None
        self._saved_at = 0.0
        self._newest_is_damaged = False

    def read(self) -> State | None:
        """The life's state at its last good checkpoint, if it has one. No file changes."""
        paths = [path for name in (CHECKPOINT, PREVIOUS_CHECKPOINT) if (path := self._path / name).exists()]
        if not paths:
            if (self._path / logs.TASKS).exists():
                raise InputError(f"{self._path} is damaged: {CHECKPOINT} is missing. Restore it from a copy.")
            return None
        try:
            arrays, description = read_checkpoint(paths[0])
            if self._replay and len(paths) > 1:
                _require_newest_rows(self._path, arrays)
        except InputError as damage:
            if len(paths) == 1:
                raise
            arrays, description = read_checkpoint(paths[1])
            _log.warning(
                "%s Going on from the checkpoint before it; the work since then is done again.", damage
            )
            self._newest_is_damaged = True
        with damage_reported(paths[0]):
            _require_same_settings(self._path, description["settings"], self._settings)
            trained_on = fingerprint_of(description, self._family)
            self._family.files.include(trained_on)
            if self._family.files.differs_from(trained_on):
                tasks = arrays["counts"][0]
                _log.warning("The environment's code has changed since task %d.", tasks)
                arrays = arrays | {"code_changed_at": tasks}
            if self._replay:
                self._replay.go_back_to(int(arrays["replay_end"]))
            self._first_log_sizes = {name: description["log_sizes"][name] for name in logs.TRAINING_LOGS}
        for name, size in self._first_log_sizes.items():
            if size and not _ends_a_row(self._path / name, size):
                raise InputError(
                    f"{self._path / name} is missing, cut short or edited. Restore it from a copy."
                )
        return arrays

    def start_from(self, state: State, posterior: WeightPosterior) -> None:
        self._latest = self._checkpoint_of(state, posterior, self._first_log_sizes, unwritten=())

    def restore_replay(self) -> None:
        """Only a run with more to learn needs it."""
        if self._replay:
            self._replay.load()

    def begin(self) -> None:
        """Drop rows that were written after the checkpoint; they will be written again."""
        self.save()
        if self._replay:
            self._replay.drop_later()
        for name, size in self._latest.log_sizes.items():
            with (self._path / name).open("ab") as file:
                file.truncate(size)
                if not size:
                    file.write(logs.header(name, self._family.stream.names, self._metric_names))

    def record(self, block: BlockResult, totals: Totals, state: State, posterior: WeightPosterior) -> None:
        sizes = {}
        for name, rows in logs.block_rows(
            block, totals, self._family.stream.names, self._metric_names
        ).items():
            with named_in_errors(self._path / name), (self._path / name).open("ab") as file:
                file.write(rows)
                sizes[name] = file.tell()
        self._latest = self._checkpoint_of(state, posterior, sizes, self._latest.unwritten)
        if time.monotonic() - self._saved_at >= self._interval:
            self.save()

    def save(self) -> None:
        latest = self._latest
        if latest is self._saved:
            return
        for name in (name for name, size in latest.log_sizes.items() if size):
            with (self._path / name).open("ab") as file:
                os.fsync(file.fileno())
        if self._replay:
            self._replay.write(latest.unwritten)
        files = self._family.files.fingerprint()
        identity = {
            "code": files.hash,
            "files": {"declared": files.declared, "opened": files.opened},
            "weights": weights_hash(latest.posterior),
        }
        content = encode(latest.state, {"settings": self._settings, "log_sizes": latest.log_sizes} | identity)
        previous = None if self._newest_is_damaged else self._path / PREVIOUS_CHECKPOINT
        write_atomically(self._path / CHECKPOINT, content, keep_old_as=previous)
        self.write_policy()
        self._saved = latest
        self._saved_at = time.monotonic()
        self._newest_is_damaged = False

    def write_policy(self) -> None:
        """A file that a resumed run finds with the right weights keeps its bytes."""
        if self._saved is None:
            with suppress(InputError):
                if weights_hash(read_posterior(self._path)) == weights_hash(self._latest.posterior):
                    return
        write_atomically(self._path / POLICY, encode(*pack_posterior(self._latest.posterior)))

    def save_if_possible(self) -> None:
        """For when another error is already on its way to the user."""
        with suppress(OSError):
            self.save()

    def _checkpoint_of(
        self,
        state: State,
        posterior: WeightPosterior,
        log_sizes: dict[str, int],
        unwritten: tuple[Segment, ...],
    ) -> _Checkpoint:
        unwritten = self._replay.unwritten(unwritten) if self._replay else ()
        return _Checkpoint(state, posterior, log_sizes, unwritten)


def read_checkpoint(path: Path) -> Archive:
    with damage_reported(path):
        return upgrade_checkpoint(*read_archive(path))


def _require_newest_rows(run: Path, newest: State) -> None:
    """The rows that only the newest checkpoint counts on. A finished run needs no replay."""
    if (run / RESULT).exists():
        return
    try:
        previous, _ = read_checkpoint(run / PREVIOUS_CHECKPOINT)
    except InputError:
        return  # there is nothing to fall back on
    if newest["replay_end"] > previous["replay_end"]:
        require_file_ending_at(run, int(newest["replay_end"]))


def _ends_a_row(path: Path, size: int) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(size - 1)
        return file.read(1) == b"\n"


def _require_same_settings(run: Path, stored: dict[str, Any], now: dict[str, Any]) -> None:
    for key, value in stored.items():
        if now.get(key) != value:
            was = (
                f"The {key.removeprefix('family.')}'s content has changed"
                if key in ("family.table", "family.model") and value
                else f"It was {value!r}"
            )
            raise InputError(
                f"{key} in {run / CONFIG} is not what the run began with. {was}. Put it back, "
                "and certify other tasks with --family, or start a new run with --init."
            )


def training_doubts(run: Path, config: Config, family: Family, is_own_family: bool) -> list[Doubt]:
    """A folder that is not as training left it is refused."""
    checkpoints = []
    for name in (CHECKPOINT, PREVIOUS_CHECKPOINT):
        with suppress(InputError):
            checkpoints.append(read_checkpoint(run / name))
    if not checkpoints:
        return [NO_CHECKPOINT]
    # A kill may fall between the newest checkpoint and its policy.
    own = next((each for each in checkpoints if _wrote_policy(run, *each)), None)
    if own is None:
        raise InputError(
            f"{run / POLICY} is not the policy that this run trained. `epic resume` writes that one again. "
            "To certify this file as it is, give its own path with --family."
        )
    with damage_reported(run / CHECKPOINT):
        arrays, description = own
        stored = {
            k: v
            for k, v in description["settings"].items()
            if is_own_family or not k.startswith(("family.", "requirement."))
        }
        _require_same_settings(run, stored, _binding_settings(config, family))
        doubts = []
        trained_on = fingerprint_of(description, family)
        if family.files.differs_from(trained_on):
            doubts.append(
                changed_code(f"That is not the code that it was trained on, which was {trained_on.hash}.")
            )
        if (tasks := arrays["counts"][0]) < config.train.tasks and not (run / RESULT).exists():
            doubts.append(unfinished_run(tasks, config.train.tasks))
        return doubts


def _wrote_policy(run: Path, arrays: State, description: dict[str, Any]) -> bool:
    posterior = read_posterior(run)
    if description["weights"] is None:
        return wrote_unhashed_policy(arrays, description, posterior)
    return bool(description["weights"] == weights_hash(posterior))


def _binding_settings(config: Config, family: Family) -> dict[str, Any]:
    sections = config.sections.items()
    settings = {f"{name}.{key}": value for name, section in sections for key, value in section}
    if family.phases:  # their paths may move with the run, like the family's own
        settings["family.phases"] = [
            {key: value for key, value in phase.items() if key != "search_path"}
            for phase in config.family.phases
        ]
        settings |= {f"family.{key}": None for key in ("table", "model")}
    if table := family.table:
        settings["family.table"] = hashlib.sha256(repr(table.columns).encode()).hexdigest()
    if family.model_files:
        settings["family.model"] = hash_of(family.model_files)
    binding = {key: value for key, value in settings.items() if key not in FREE_SETTINGS}
    return dict(json.loads(json.dumps(binding, default=str, sort_keys=True)))
