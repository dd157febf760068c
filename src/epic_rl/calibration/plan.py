"""Trying the simulator before a fit: does it start from a logged state, and how far can it predict?"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from epic_rl.calibration.replay import Player, Replay
from epic_rl.calibration.segments import Rails, Segment, Window, sound_rows, windows_of, within_budget
from epic_rl.calibration.unknowns import Number, Unknowns
from epic_rl.envs.effects import real_entries
from epic_rl.envs.factory import explained
from epic_rl.errors import InputError

_TRIED_STATES = 24
_TRIED_SEGMENTS = 6
_LONGEST_WINDOW = 100
_ROBOT_WINDOW = 4  # contacts make a robot chaotic
_NOISE_ROWS = 2000
_LEAST_AGREEMENT = 0.4  # between what a parameter changes under two seeds
_NUDGE = 1e-3  # of each observation's spread
_MOST_GROWTH = 10  # of a nudge, within a window
_START_REMEDY = (
    'In reset, take the state from options["observation"]. A Plant needs state_of, and so does a Robot '
    "with its own observe."
)


class Plan(NamedTuple):
    window_rows: int | None  # None where the simulator has hidden state, and so must run free
    is_state: np.ndarray  # for each entry of an observation, whether a reset takes it as a real number
    spread: np.ndarray  # of each entry, over all the logs
    is_disturbed: bool  # the simulator has random forces of its own
    rails: Rails  # of the simulator's own sensors


def spread_of(segments: Sequence[Segment]) -> np.ndarray:
    observations = sound_rows(segments)
    size = np.abs(observations).max(axis=0)
    return np.asarray(np.maximum(observations.std(axis=0), 1e-3 * np.where(size > 0, size, 1.0)))


def plan_for(
    replay: Replay, task: Mapping[str, Any], segments: Sequence[Segment], names: Sequence[str], is_robot: bool
) -> Plan:
    """`task` is the first guess, and `names` are those of the observation's entries."""
    spread = spread_of(segments)
    tried = [
        segments[index] for index in np.unique(np.linspace(0, len(segments) - 1, _TRIED_SEGMENTS).astype(int))
    ]
    with explained(f"The logs cannot be replayed with {dict(task)}"), replay.opened(task) as player:
        is_state = _entries_taken(player, segments, spread, names) & real_entries(replay.observation_space)
        probe = _Probe(player, spread, is_state)
        probe.require_start_matters(tried)
        rails = _simulated_rails(player, segments, spread, is_state)
        if is_robot:
            return Plan(_ROBOT_WINDOW, is_state, spread, is_disturbed=False, rails=rails)
        rows = None if probe.has_hidden_state(tried) else probe.stable_rows(tried)
        return Plan(rows, is_state, spread, probe.is_disturbed(tried), rails)


def noise_parameters(
    replay: Replay, unknowns: Unknowns, segments: Sequence[Segment], plan: Plan
) -> list[str]:
    """Those that only scale the simulator's own noise, which a fit would drive to zero."""
    tried = within_budget(segments, _NOISE_ROWS)
    windows = windows_of(tried, plan.window_rows, plan.rails)
    starts = np.array([tried[window.segment].observations[window.start] for window in windows])

    def predictions(changes: Mapping[str, float]) -> np.ndarray:
        tasks = [unknowns.guess | dict(changes)] * len(windows)
        runs = [replay.predictions(tasks, tried, windows, starts, seed) for seed in (0, len(windows))]
        return np.nan_to_num(np.array(runs) / plan.spread)

    def is_noise(number: Number) -> bool:
        one, other = predictions({number.name: number.value(number.guess + number.guess_std)}) - unchanged
        return bool(np.sum(one * other) < _LEAST_AGREEMENT * np.sum(one**2 + other**2) / 2)

    unchanged = predictions({})
    is_random = not np.array_equal(*unchanged)
    return [number.name for number in unknowns.numbers if is_random and is_noise(number)]


def _entries_taken(
    player: Player, segments: Sequence[Segment], spread: np.ndarray, names: Sequence[str]
) -> np.ndarray:
    logged = sound_rows(segments)
    given = logged[np.random.default_rng(0).integers(len(logged), size=_TRIED_STATES)]
    shown, with_other_seeds = (
        np.array([player.reset(state, seed * (1 + index)) for index, state in enumerate(given)]) / spread
        for seed in (0, 1)
    )
    given = given / spread
    varies = given.std(axis=0) > 0.1
    follows = np.mean((shown - given) ** 2, axis=0) < 0.25 * np.maximum(given.var(axis=0), 0.1)
    is_random = ~follows & (np.std(with_other_seeds - shown, axis=0) > 0.25)
    # With noise of its own, an entry follows the log only on average.
    slope = np.mean((with_other_seeds - with_other_seeds.mean(axis=0)) * (given - given.mean(axis=0)), axis=0)
    follows |= varies & (slope > 0.7 * given.var(axis=0))
    if not (follows & varies).any() and varies.any():
        raise InputError(
            f"The environment ignores the logged state, so no log can be replayed. {_START_REMEDY}"
        )
    is_random &= ~follows
    if is_random.any() and not player.is_noisy(segments[0])[is_random].all():
        ignored = ", ".join(repr(name) for name, flag in zip(names, is_random, strict=True) if flag)
        raise InputError(
            f"The environment ignores the logged {ignored}, and draws it at random. {_START_REMEDY}"
        )
    return np.asarray(follows)


def _simulated_rails(
    player: Player, segments: Sequence[Segment], spread: np.ndarray, is_state: np.ndarray
) -> Rails:
    """Where the simulator shows the same for a log's extreme as for a state beyond it."""
    logged = sound_rows(segments)
    rails = Rails(np.full(len(spread), -np.inf), np.full(len(spread), np.inf))
    for entry in np.flatnonzero(is_state):
        for rail, outwards in zip(rails, (-1, 1), strict=True):
            extreme = logged[np.argmax(outwards * logged[:, entry])]
            beyond = extreme + outwards * _NUDGE * spread * (np.arange(len(spread)) == entry)
            if (shown := player.reset(extreme, 0)[entry]) == player.reset(beyond, 0)[entry]:
                rail[entry] = shown
    return rails


class _Probe:
    """It compares the simulator with itself. All differences are in units of each entry's spread."""

    def __init__(self, player: Player, spread: np.ndarray, is_state: np.ndarray) -> None:
        self._player = player
        self._spread = spread
        self._is_state = is_state

    def _run(self, segment: Segment, start: np.ndarray, first: int = 0, seed: int = 0) -> np.ndarray:
        window = Window(0, first, min(len(segment), _LONGEST_WINDOW))
        rows = np.full((window.end - window.start, len(start)), np.nan)
        self._player.play(segment, window, start, seed, rows)
        return rows

    def _distance(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(np.nan_to_num((one - other) / self._spread, nan=1e6), axis=-1))

    def _nudged(self, segment: Segment, size: float) -> np.ndarray:
        """How far the run moves at each row. The nudge is towards the middle, which no bound stops."""
        start = segment.observations[0]
        inwards = np.where(start > np.nanmean(segment.observations, axis=0), -1.0, 1.0)
        amounts = size * np.random.default_rng(0).uniform(0.5, 1.5, len(start))
        nudged = start + amounts * inwards * self._spread * self._is_state
        return self._distance(self._run(segment, nudged), self._run(segment, start))

    def require_start_matters(self, segments: Sequence[Segment]) -> None:
        delay = self._player.observation_delay
        later = [self._nudged(segment, size=0.3)[1 + delay :] for segment in segments]
        if self._is_state.any() and any(map(len, later)) and not any(map(np.any, later)):
            raise InputError(
                "The environment shows the logged observation after a reset, but then ignores that state. "
                f"{_START_REMEDY}"
            )

    def has_hidden_state(self, segments: Sequence[Segment]) -> bool:
        """Whether a run that is begun again from its own observation goes another way."""
        changes = []
        noises = []
        for segment in segments:
            whole = self._run(segment, segment.observations[0])
            for row in {min(row, len(whole) - 2) for row in (2, 5, 12)}:
                again, with_other_seed = (self._run(segment, whole[row], row, seed)[:4] for seed in (1, 2))
                changes.append(self._distance(again, whole[row : row + 4]).max())
                noises.append(self._distance(again, with_other_seed).max())
        return bool(np.mean(changes) > 3 * np.mean(noises) + _NUDGE)

    def stable_rows(self, segments: Sequence[Segment]) -> int:
        def rows_in(segment: Segment) -> int:
            distances = self._nudged(segment, _NUDGE)
            has_grown = distances > _MOST_GROWTH * distances[0]
            return int(np.argmax(has_grown)) if has_grown.any() else _LONGEST_WINDOW

        return max(int(np.median(list(map(rows_in, segments)))), _ROBOT_WINDOW)

    def is_disturbed(self, segments: Sequence[Segment]) -> bool:
        """Whether two seeds differ in a way that lasts from step to step, as a sensor's noise does not."""
        runs = [
            [self._run(segment, segment.observations[0], seed=seed) for seed in (0, 1)]
            for segment in segments
        ]
        differences = np.nan_to_num(np.concatenate([(one - other) / self._spread for one, other in runs]))
        return bool(np.sum(differences[1:] * differences[:-1]) > 0.3 * np.sum(differences**2))
