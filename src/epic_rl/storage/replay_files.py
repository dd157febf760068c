"""A learner's replay on disk. A checkpoint adds one file of the new rows, and never rewrites the old."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epic_rl.errors import InputError
from epic_rl.files.archive import damage_reported, encode, read_archive, write_atomically
from epic_rl.rl.episode_replay import EpisodeReplay, Rows

REPLAY = "replay"


class Segment(NamedTuple):
    end: int
    rows: Rows


class ReplayFiles:
    """Each file is named by the numbers of its rows, as first-end."""

    def __init__(self, run: Path, replay: EpisodeReplay) -> None:
        self._folder = run / REPLAY
        self._replay = replay
        self._written = 0  # the rows that are on disk

    def unwritten(self, earlier: Sequence[Segment]) -> tuple[Segment, ...]:
        """At a block's end. They are copies, since the next block may overwrite the rows before a save."""
        replay = self._replay
        kept = tuple(each for each in earlier if each.end > max(self._written, replay.start))
        first = kept[-1].end if kept else self._written
        if replay.end <= first:
            return kept
        return (*kept, Segment(replay.end, replay.since(first)))

    def write(self, segments: Sequence[Segment]) -> None:
        """Before the checkpoint that counts on them. The one before that must still find its own."""
        segments = [each for each in segments if each.end > self._written]
        if not segments:
            return
        rows = {name: np.concatenate([each.rows[name] for each in segments]) for name in segments[0].rows}
        end = segments[-1].end
        first = end - len(rows["left"])
        self._folder.mkdir(exist_ok=True)
        write_atomically(self._folder / f"{first}-{end}.safetensors", encode(rows, {}))
        for _, last, path in self._files():
            if last <= self._written - self._replay.capacity:
                path.unlink()
        self._written = end

    def go_back_to(self, end: int) -> None:
        self._written = end
        self._replay.end = end

    def drop_later(self) -> None:
        """Those from after the checkpoint, whose blocks will be played again."""
        for _, end, path in self._files():
            if end > self._written:
                path.unlink()

    def load(self) -> None:
        reached = self._replay.start
        for first, end, path in self._files():
            if first <= reached < end <= self._written:
                with damage_reported(path):
                    rows, _ = read_archive(path)
                    self._replay.restore(rows, end)
                reached = end
        if reached < self._written:
            raise InputError(
                f"{self._folder} lacks row {reached:,} of the replay, so this run cannot go on. Restore that "
                f"folder from a copy, or start a new run with --init {self._folder.parent}."
            )

    def _files(self) -> list[tuple[int, int, Path]]:
        """The first row, the end and the path of each, in order."""
        files = []
        for path in self._folder.glob("*"):
            if match := re.fullmatch(r"(\d+)-(\d+)\.safetensors", path.name):
                files.append((int(match[1]), int(match[2]), path))
        return sorted(files)


def require_file_ending_at(run: Path, end: int) -> None:
    """It must be there, and be sound."""
    path = next((run / REPLAY).glob(f"*-{end}.safetensors"), None)
    if path is None:
        raise InputError(f"{run / REPLAY} lacks the file that ends at row {end:,}.")
    read_archive(path)
