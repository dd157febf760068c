"""A bounded replay of whole episodes, in which the oldest steps make way for the newest."""

import math
import os
from typing import Any

import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.rollouts.trajectory import Trajectory

Rows = dict[str, np.ndarray]

_RISKY_SHARE, _RISKY_STEPS, _RECENCY = 0.1, 4, 3


def require_memory_for(steps: int, bytes_per_step: int, setting: str) -> None:
    installed = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    )
    room = int(min(limits.REPLAY_BYTES, installed / 2))
    if steps > room // bytes_per_step:
        raise InputError(
            f"A replay buffer of {steps:,} steps is too large: {room // bytes_per_step:,} fit the limit of "
            f"{room / 2**30:.3g} GiB. Lower {setting}."
        )


def episode_rows(batch: Trajectory, options: int, codes: np.ndarray, costs: np.ndarray | None = None) -> Rows:
    """A row for each observation, with the step that left it. `codes` has a row for each episode."""
    steps, lengths = np.arange(batch.observations.shape[1], dtype=np.int32), batch.lengths[:, None]
    episode, step = np.nonzero((steps <= lengths) & (lengths > 0))
    acted = episode, np.minimum(step, batch.lengths[episode] - 1)
    left = (batch.lengths[episode] - step).astype(np.int32)
    masks = (
        batch.masks[acted] | (left == 0)[:, None] if batch.masks.size else np.ones((len(left), options), bool)
    )
    return {
        "observations": batch.observations[episode, step],
        "carries": batch.carries[episode, step],
        "actions": batch.actions[acted],
        "rewards": batch.rewards[acted].astype(np.float32),
        "masks": masks,
        "codes": codes[episode].astype(np.float32),
        "terminated": batch.terminated[episode],
        "step": step.astype(np.int32),
        "left": left,  # steps to the episode's end
    } | ({} if costs is None else {"costs": costs[acted]})


class EpisodeReplay:
    """Rows are numbered from the start of the life, and row n lies at n modulo the capacity."""

    def __init__(self, capacity: int, like: Rows, setting: str) -> None:
        require_memory_for(capacity, sum(c.itemsize * math.prod(c.shape[1:]) for c in like.values()), setting)
        self._columns = {name: np.zeros((capacity, *c.shape[1:]), c.dtype) for name, c in like.items()}
        self.capacity, self.end = capacity, 0
        self._onsets: np.ndarray | None = None  # the rows at which a run of costs begins

    @property
    def start(self) -> int:
        return max(0, self.end - self.capacity)

    def add(self, rows: Rows) -> None:
        count = len(rows["left"])
        places = np.arange(self.end, self.end + count)[-self.capacity :] % self.capacity
        for name, column in self._columns.items():
            column[places] = rows[name][-self.capacity :]
        self.end, self._onsets = self.end + count, None

    def since(self, first: int) -> Rows:
        """A copy of the rows that are still held, from that number on."""
        return self._at(np.arange(max(first, self.start), self.end), *self._columns)

    def restore(self, rows: Rows, end: int) -> None:
        self.end = end - len(rows["left"])
        self.add(rows)

    def _at(self, numbers: np.ndarray, *names: str) -> Rows:
        places = numbers % self.capacity
        return {name: self._columns[name].take(places, axis=0) for name in names}

    def _steps(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Uniformly among the rows that are not an episode's last."""
        numbers = rng.integers(self.start, self.end, shape)
        while (last := self._at(numbers, "left")["left"] == 0).any():
            numbers[last] = rng.integers(self.start, self.end, last.sum())
        return numbers

    def _with_risky(self, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Some rows are swapped for those that led up to a cost, which a safe policy makes too rare."""
        if self._onsets is None:
            rows = self._at(np.arange(self.start, self.end), "costs", "step", "left")
            costly = (rows["costs"] > 0) & (rows["left"] > 0)
            self._onsets = self.start + np.flatnonzero(costly & (~np.roll(costly, 1) | (rows["step"] == 0)))
        if not len(self._onsets):
            return numbers
        # Most are from early in the life and long since mended, so the latest are favoured.
        picks = self._onsets[
            (len(self._onsets) * rng.power(_RECENCY, numbers.shape)).astype(int) % len(self._onsets)
        ]
        earlier = np.minimum(rng.integers(_RISKY_STEPS, size=numbers.shape), self._at(picks, "step")["step"])
        return np.where(
            rng.random(numbers.shape) < _RISKY_SHARE, np.maximum(picks - earlier, self.start), numbers
        )

    def transitions(
        self, rng: np.random.Generator, shape: tuple[int, ...], steps: int, discount: float
    ) -> Rows:
        """With the rewards and costs of up to `steps` steps, and the discount of the value after those."""
        now = self._steps(rng, shape)
        now = self._with_risky(now, rng) if "costs" in self._columns else now
        rows = self._at(now, "observations", "carries", "actions", "masks", "codes", "terminated", "left")
        left, terminated, ahead = rows.pop("left"), rows.pop("terminated"), np.arange(steps)
        taken = np.minimum(steps, left)
        for name in sorted({"rewards", "costs"} & self._columns.keys()):
            terms = self._at(now[..., None] + ahead, name)[name] * (ahead < taken[..., None])
            rows[name] = (terms * discount**ahead).sum(axis=-1, dtype=np.float32)
        later = self._at(now + taken, "observations", "carries", "masks")
        # A time limit ends the episode but not the task, so the value after it still counts.
        rows["discounts"] = np.where(terminated & (taken == left), 0, discount**taken).astype(np.float32)
        return rows | {f"next_{name}": column for name, column in later.items()}

    def sequences(self, rng: np.random.Generator, shape: tuple[int, ...], length: int) -> dict[str, Any]:
        """Consecutive steps along a new axis, and as many others from anywhere in the same episodes."""
        first = self._steps(rng, shape)[..., None]
        episode, ahead = self._at(first, "step", "left", "codes"), np.arange(length)
        earliest, end = np.maximum(first - episode["step"], self.start), first + episode["left"]

        def steps(numbers: np.ndarray) -> Rows:
            after = self._at(numbers + 1, "observations")["observations"]
            return self._at(numbers, "observations", "actions", "rewards") | {"next_observations": after}

        return {
            "seen": steps(np.minimum(first + ahead, end - 1)),
            "valid": ahead < episode["left"],
            "others": steps(rng.integers(earliest, end, (*shape, length))),
            "codes": episode["codes"],
        }
