"""A bounded replay of whole episodes, in which the oldest steps make way for the newest."""

import math
import os
from typing import Any

import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.nn.distributions import Categorical
from epic_rl.policies.model import PolicyModel
from epic_rl.rollouts.trajectory import Trajectory

Rows = dict[str, np.ndarray]

_RISKY_SHARE = 0.1  # of a minibatch, which is drawn from the steps that led up to a cost
_RISKY_STEPS = 4  # how far back from a cost those reach
_RECENCY = 3  # the exponent of the power distribution by which recent costs are favoured


def require_memory_for(steps: int, bytes_per_step: int, setting: str) -> None:
    room = limits.REPLAY_BYTES
    if hasattr(os, "sysconf"):
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        room = min(room, installed // 2)
    if steps > room // bytes_per_step:
        raise InputError(
            f"A replay buffer of {steps:,} steps is too large: {room // bytes_per_step:,} fit the limit of "
            f"{room / 2**30:.3g} GiB. Lower {setting}."
        )


def episode_rows(
    batch: Trajectory, model: PolicyModel, codes: np.ndarray, costs: np.ndarray | None = None
) -> Rows:
    """A row for each observation, with the step that left it. `codes` is by episode, or by its steps too.

    The names of the columns are stored in a run's replay files.
    """
    lengths = batch.lengths[:, None]
    is_observed = (np.arange(batch.observations.shape[1]) <= lengths) & (lengths > 0)
    episode, step = np.nonzero(is_observed)
    # An episode's last observation has no step of its own, and repeats the one before.
    acted = (episode, np.minimum(step, batch.lengths[episode] - 1))
    steps_left = (batch.lengths[episode] - step).astype(np.int32)
    if batch.masks.size:
        masks = batch.masks[acted] | (steps_left == 0)[:, None]
    else:
        options = model.distribution.outputs if isinstance(model.distribution, Categorical) else 0
        masks = np.ones((len(step), options), bool)
    rows = {
        "observations": batch.observations[episode, step],
        "carries": batch.carries[episode, step],
        "actions": batch.actions[acted],
        "rewards": batch.rewards[acted].astype(np.float32),
        "masks": masks,
        "codes": (codes[episode, step] if codes.ndim == 3 else codes[episode]).astype(np.float32),
        "terminated": batch.terminated[episode],
        "step": step.astype(np.int32),
        "left": steps_left,
    }
    if costs is not None:
        rows["costs"] = costs[acted]
    return rows


def blank_rows(model: PolicyModel, code_size: int, has_costs: bool) -> Rows:
    """Columns of the right widths and types, with no rows."""
    costs = np.zeros((1, 1), np.float32) if has_costs else None
    return episode_rows(Trajectory.blank(1, 1, model), model, np.zeros((1, code_size)), costs)


def bytes_per_row(rows: Rows) -> int:
    return sum(column.itemsize * math.prod(column.shape[1:]) for column in rows.values())


class EpisodeReplay:
    """Rows are numbered from the start of the life, and row n lies at n modulo the capacity."""

    def __init__(self, capacity: int, like: Rows, setting: str) -> None:
        require_memory_for(capacity, bytes_per_row(like), setting)
        self._columns = {
            name: np.zeros((capacity, *column.shape[1:]), column.dtype) for name, column in like.items()
        }
        self.capacity = capacity
        self.end = 0
        self.first_drawn = 0  # earlier rows are held, but never drawn
        self._onsets: np.ndarray | None = None  # the rows at which a run of costs begins

    @property
    def start(self) -> int:
        return max(0, self.end - self.capacity)

    def add(self, rows: Rows) -> None:
        count = len(rows["left"])
        places = np.arange(self.end, self.end + count)[-self.capacity :] % self.capacity
        for name, column in self._columns.items():
            column[places] = rows[name][-self.capacity :]
        self.end += count
        self._onsets = None

    def since(self, first: int) -> Rows:
        """A copy of the rows that are still held, from that number on."""
        return self._at(np.arange(max(first, self.start), self.end), *self._columns)

    def restore(self, rows: Rows, end: int) -> None:
        self.end = end - len(rows["left"])
        self.add(rows)

    def transitions(
        self, rng: np.random.Generator, shape: tuple[int, ...], steps: int, discount: float
    ) -> Rows:
        """With the rewards and costs of up to `steps` steps, and the discount of the value after those."""
        numbers = self._draw_steps(rng, shape)
        if "costs" in self._columns:
            numbers = self._with_risky(numbers, rng)
        rows = self._at(numbers, "observations", "carries", "actions", "masks", "codes")

        steps_left = self._column_at(numbers, "left")
        taken = np.minimum(steps, steps_left)
        ahead = np.arange(steps)
        powers = discount ** np.arange(steps + 1)
        # Row n of this table weighs n steps. Looking it up is faster than masking each transition.
        weights = (np.tri(steps + 1, steps, k=-1) * powers[:-1]).take(taken, axis=0)
        for name in ("costs", "rewards"):
            if name in self._columns:
                terms = self._column_at(numbers[..., None] + ahead, name) * weights
                rows[name] = terms.astype(np.float32).sum(axis=-1)

        # A time limit ends the episode but not the task, so the value after it still counts.
        reaches_ending = self._column_at(numbers, "terminated") & (taken == steps_left)
        rows["discounts"] = np.where(reaches_ending, 0, powers[taken]).astype(np.float32)
        later = self._at(numbers + taken, "observations", "carries", "masks")
        return rows | {f"next_{name}": column for name, column in later.items()}

    def rows(self, rng: np.random.Generator, shape: tuple[int, ...], *names: str) -> Rows:
        return self._at(self._draw_steps(rng, shape), *names)

    def sequences(
        self,
        rng: np.random.Generator,
        shape: tuple[int, ...],
        length: int,
        openings: int = 0,
        others: bool = True,
    ) -> dict[str, Any]:
        """Consecutive steps along a new axis, and perhaps as many `others` from anywhere in their episodes.

        Along the last axis of `shape`, so many `openings` begin where their episodes do.
        """
        first = self._draw_steps(rng, shape)[..., None]
        if openings:
            starts = np.maximum(first - self._column_at(first, "step"), self.start)
            first[..., :openings, :] = starts[..., :openings, :]
        steps_left = self._column_at(first, "left")
        episode_end = first + steps_left
        ahead = np.arange(length)
        seen = np.minimum(first + ahead, episode_end - 1)
        codes = self._column_at(first, "codes")
        is_same_task = np.minimum.accumulate((self._column_at(seen, "codes") == codes).all(axis=-1), axis=-1)
        drawn = {"seen": self._steps_at(seen), "valid": (ahead < steps_left) & is_same_task, "codes": codes}
        if others:
            episode_start = np.maximum(first - self._column_at(first, "step"), self.start)
            drawn["others"] = self._steps_at(rng.integers(episode_start, episode_end, (*shape, length)))
        return drawn

    def _column_at(self, numbers: np.ndarray, name: str) -> np.ndarray:
        return self._at(numbers, name)[name]

    def _at(self, numbers: np.ndarray, *names: str) -> Rows:
        places = numbers - numbers // self.capacity * self.capacity  # NumPy's % is several times slower
        return {name: self._columns[name].take(places, axis=0) for name in names}

    def _steps_at(self, numbers: np.ndarray) -> Rows:
        rows = self._at(numbers, "observations", "actions", "rewards")
        if "outputs" in self._columns:  # what an earlier actor did, for a later one to imitate
            rows["next_outputs"] = self._column_at(numbers + 1, "outputs")
        return rows | {"next_observations": self._column_at(numbers + 1, "observations")}

    def _draw_steps(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Uniformly among the rows that are not an episode's last."""
        first = max(self.start, self.first_drawn)
        numbers = rng.integers(first, self.end, shape)
        while (is_last := self._column_at(numbers, "left") == 0).any():
            numbers[is_last] = rng.integers(first, self.end, is_last.sum())
        return numbers

    def _with_risky(self, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Some rows are swapped for those that led up to a cost, which a safe policy makes too rare."""
        if self._onsets is None:
            self._onsets = self._find_onsets()
        count = len(self._onsets)
        if not count:
            return numbers
        # Most are from early in the life and long since mended, so the latest are favoured.
        onsets = self._onsets[(count * rng.power(_RECENCY, numbers.shape)).astype(int) % count]
        steps_back = np.minimum(
            rng.integers(_RISKY_STEPS, size=numbers.shape), self._column_at(onsets, "step")
        )
        risky = np.maximum(onsets - steps_back, self.start)
        is_swapped = rng.random(numbers.shape) < _RISKY_SHARE
        return np.where(is_swapped, risky, numbers)

    def _find_onsets(self) -> np.ndarray:
        first = max(self.start, self.first_drawn)
        rows = self._at(np.arange(first, self.end), "costs", "step", "left")
        is_costly = (rows["costs"] > 0) & (rows["left"] > 0)
        follows_a_cost = np.roll(is_costly, 1) & (rows["step"] > 0)
        return first + np.flatnonzero(is_costly & ~follows_a_cost)
