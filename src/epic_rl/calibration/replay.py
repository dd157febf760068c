"""Playing a log's actions in the user's simulator."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from epic_rl.calibration.segments import Segment, Window
from epic_rl.calibration.unknowns import is_random_force
from epic_rl.controllers.protocol import Heartbeat, no_heartbeat
from epic_rl.envs.effects import Effects, by_entry
from epic_rl.envs.factory import EnvFactory
from epic_rl.envs.mujoco_warnings import Listener
from epic_rl.envs.spaces import flattened

_SEEDS = 32


@dataclass(frozen=True)
class Replay:
    """Effects are applied here and not by their wrapper, since a window may start in mid-episode."""

    env_factory: EnvFactory
    observation_space: spaces.Space
    action_space: Any
    heartbeat: Heartbeat = no_heartbeat

    def predictions(
        self,
        tasks: Sequence[Mapping[str, Any]],
        segments: Sequence[Segment],
        windows: Sequence[Window],
        starts: np.ndarray,
        seed: int = 0,
    ) -> np.ndarray:
        """A row for each row of each window, with NaN from where the simulation broke.

        Each window has a task and a first observation. A trial's values may be impossible, so nothing raises.
        """
        ends = np.cumsum([window.end - window.start for window in windows])
        predicted = np.full((ends[-1], starts.shape[1]), np.nan)
        rows_of = np.split(predicted, ends[:-1])
        for task, indices in groupby(range(len(windows)), key=tasks.__getitem__):
            with _tolerant(), self.opened(task) as player:
                for index in indices:
                    window = windows[index]
                    with _tolerant():
                        player.play(
                            segments[window.segment], window, starts[index], seed + index, rows_of[index]
                        )
        return predicted

    @contextmanager
    def opened(self, task: Mapping[str, Any]) -> Iterator["Player"]:
        calm = {name: value for name, value in task.items() if not is_random_force(name)}
        effects = self.env_factory.sections(calm)["effects"]
        effects.pop("observation_noise", None)
        self.heartbeat(building=True)
        bare = {name: value for name, value in calm.items() if not name.startswith("effects.")}
        with closing(replace(self.env_factory, changes=None).build(bare)) as env:
            yield Player(self, env, Effects(effects, self.observation_space, self.action_space))


@contextmanager
def _tolerant() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), Listener():
        try:
            yield
        except Exception:
            return


class Player:
    """One task's environment."""

    def __init__(self, replay: Replay, env: gymnasium.Env, effects: Effects) -> None:
        self._replay = replay
        self._env = env
        self._effects = effects
        self._space = replay.observation_space
        self._offset = by_entry("observation_offset", effects.settings.observation_offset, self._space)
        self._segment: Segment | None = None
        self._applied: list[Any] = []

    def reset(self, start: np.ndarray, seed: int) -> np.ndarray:
        self._replay.heartbeat()
        options = {"observation": spaces.unflatten(self._space, start - self._offset)}
        return flattened(self._space, self._env.reset(seed=seed, options=options)[0]) + self._offset

    def is_noisy(self, segment: Segment) -> np.ndarray:
        """For each entry, whether the seed moves it anew at each step, and not once for the episode."""
        action = self._applied_in(segment)[0]
        runs = []
        for seed in range(_SEEDS):
            first = self.reset(segment.observations[0], seed)
            runs.append([first, flattened(self._space, self._env.step(deepcopy(action))[0])])
        first, second = np.swapaxes(runs, 0, 1)
        return np.asarray((second - first).var(axis=0) > first.var(axis=0))

    @property
    def observation_delay(self) -> int:
        return self._effects.settings.observation_delay

    def play(self, segment: Segment, window: Window, start: np.ndarray, seed: int, rows: np.ndarray) -> None:
        """Fills in `rows`. The log says when an episode ended, so the simulator's ending is passed over."""
        applied = self._applied_in(segment)
        # A late sensor shows what the actions of that many steps ago have done.
        delay = self.observation_delay
        rows[:] = self.reset(start, seed)
        steps = range(max(window.start - delay, 0), window.end - 1 - delay)
        stepped = rows[len(rows) - len(steps) :]
        stepped[:] = np.nan
        for row, step in enumerate(steps):
            action = applied[step]
            observation = self._env.step(action.copy() if isinstance(action, np.ndarray) else action)[0]
            stepped[row] = flattened(self._space, observation)
            self._replay.heartbeat()
        stepped += self._offset

    def _applied_in(self, segment: Segment) -> list[Any]:
        if segment is not self._segment:
            sent = _as_actions(segment.actions[:-1], self._replay.action_space)
            self._effects.reset_actions(None if segment.begins_episode else sent[0])
            has_effect = self._effects.settings.action_delay or self._effects.settings.action_lag
            self._applied = list(map(self._effects.action, sent)) if has_effect else sent
            self._segment = segment
        return self._applied


def _as_actions(rows: np.ndarray, space: Any) -> list[Any]:
    if isinstance(space, spaces.Discrete):
        return list(map(int, rows[:, 0]))
    return list(rows.astype(space.dtype).reshape(len(rows), *space.shape))
