"""The logs of a fleet, checked against a family's spaces and sorted by machine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from epic_rl.calibration.segments import Segment, segments_of
from epic_rl.config.settings import LogSettings
from epic_rl.envs.effects import is_real
from epic_rl.errors import InputError
from epic_rl.labels import label_key
from epic_rl.step_logs.episodes import LoggedEpisode, StepLog
from epic_rl.step_logs.writing import action_entries

_BEYOND_BOUNDS = 0.01  # of an action's range


@dataclass
class FleetLogs:
    observation_names: list[str]
    action_names: list[str]
    names: dict[str, str] = field(default_factory=dict)  # each machine's first spelling, by its key
    segments: dict[str, list[Segment]] = field(default_factory=dict)  # by that key
    rows: int = 0
    gaps: list[dict[str, Any]] = field(default_factory=list)
    clipped_rows: int = 0

    @classmethod
    def read(
        cls, paths: Sequence[Path], settings: LogSettings, observations: spaces.Space, actions: spaces.Space
    ) -> "FleetLogs":
        logs = cls(
            settings.observation_names(spaces.flatdim(observations)),
            settings.action_names(action_entries(actions)),
        )
        columns = [*logs.observation_names, *logs.action_names]
        for path in paths:
            episodes = StepLog(path, settings, columns).episodes(columns)
            logs.clipped_rows += sum(
                _bound_actions(episode, logs.action_names, actions) for episode in episodes
            )
            for episode in episodes:
                logs._add(episode)
        if 2 * logs.clipped_rows > logs.rows:
            raise InputError(
                f"Most of the logged actions lie outside {actions}. Check their units and columns."
            )
        for key, segments in logs.segments.items():
            if not segments:
                raise InputError(
                    f"The log of {logs.names[key]!r} has no two whole steps in a row. "
                    "Remove its rows, or check logs.episode and logs.time."
                )
        return logs

    def _add(self, episode: LoggedEpisode) -> None:
        key = label_key(episode.machine)
        segments, gaps = segments_of(episode, self.observation_names, self.action_names)
        self.names.setdefault(key, episode.machine)
        self.segments.setdefault(key, []).extend(segments)
        self.rows += len(episode.rows)
        self.gaps += [{"file": str(episode.path), "row": int(episode.rows[position])} for position in gaps]

    def drop_after_gaps(self) -> int:
        """For hidden state that nothing gives in mid-episode. Returns how many rows were dropped."""
        dropped = sum(len(each) for own in self.segments.values() for each in own if not each.begins_episode)
        for key, segments in self.segments.items():
            self.segments[key] = [segment for segment in segments if segment.begins_episode]
            if not self.segments[key]:
                raise InputError(
                    f"Every episode of {self.names[key]!r} has a gap at its start, and the hidden state is "
                    "unknown after a gap. Make that state a parameter, and list it in logs.per_episode."
                )
        return dropped


def _bound_actions(episode: LoggedEpisode, names: Sequence[str], space: Any) -> int:
    """Clips real actions in place, as an actuator would. Returns how many rows lay well outside."""
    actions = episode.table(names)
    if is_real(space):
        low, high = space.low.ravel(), space.high.ravel()
        bounded = np.clip(actions, low, high)
        for name, column in zip(names, bounded.T, strict=True):
            episode.columns[name][:] = column
        slack = _BEYOND_BOUNDS * np.nan_to_num(high.astype(float) - low, posinf=0.0)
        return int((np.abs(actions - bounded) > slack + 1e-6).any(axis=1).sum())
    distinct, first_rows = np.unique(actions[~np.isnan(actions).any(axis=1)], axis=0, return_index=True)
    for action, position in zip(distinct, first_rows, strict=True):
        if (action % 1).any() or not space.contains(action.astype(space.dtype).reshape(space.shape)):
            raise InputError(f"{episode.place(position)}: the action {action.tolist()} is not in {space}.")
    return 0
