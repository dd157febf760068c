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
        self._folder, self._replay, self._written = run / REPLAY, replay, 0

    def unwritten(self, earlier: Sequence[Segment]) -> tuple[Segment, ...]:
        """At a block's end. They are copies, since the next block may overwrite the rows before a save."""
        replay = self._replay
        kept = tuple(each for each in earlier if each.end > max(self._written, replay.start))
        first = kept[-1].end if kept else self._written
        return (*kept, Segment(replay.end, replay.since(first))) if replay.end > first else kept

    def write(self, segments: Sequence[Segment]) -> None:
        """Before the checkpoint that counts on them. The one before that must still find its own."""
        if not (segments := [each for each in segments if each.end > self._written]):
            return
        rows = {name: np.concatenate([each.rows[name] for each in segments]) for name in segments[0].rows}
        end = segments[-1].end
        self._folder.mkdir(exist_ok=True)
        write_atomically(self._folder / f"{end - len(rows['left'])}-{end}.safetensors", encode(rows, {}))
        for _, last, path in self._files():
            if last <= self._written - self._replay.capacity:
                path.unlink()
        self._written = end

    def go_back_to(self, end: int) -> None:
        self._written = self._replay.end = end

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
                    self._replay.restore(read_archive(path)[0], reached := end)
        if reached < self._written:
            raise InputError(
                f"{self._folder} lacks row {reached:,} of the replay, so this run cannot go on. Restore that "
                f"folder from a copy, or start a new run with --init {self._folder.parent}."
            )

    def _files(self) -> list[tuple[int, int, Path]]:
        named = ((re.fullmatch(r"(\d+)-(\d+)\.safetensors", p.name), p) for p in self._folder.glob("*"))
        return sorted((int(match[1]), int(match[2]), path) for match, path in named if match)
