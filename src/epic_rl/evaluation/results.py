"""What is kept of the episodes that score a controller."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any

import numpy as np

from epic_rl.controllers.protocol import CLIPPED, UNREPEATABLE, Controller
from epic_rl.envs.audit import Recording
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.rollouts.trajectory import Trajectory

_RECORDINGS = 4


@dataclass(frozen=True)
class EvalResults:
    """Each array has an entry for each episode."""

    returns: np.ndarray  # NaN for a broken episode
    seen_returns: np.ndarray  # as far as the episode went, broken or not
    lengths: np.ndarray  # with any steps of adaptation or of warm episodes
    terminated: np.ndarray
    costs: np.ndarray
    successes: np.ndarray
    cut_at: np.ndarray  # the length, if the environment truncated it before the horizon; otherwise 0
    faults: np.ndarray  # for a broken episode, a sentence that names its task; otherwise ""
    masked: np.ndarray  # whether the controller was given a mask
    clipped: np.ndarray  # whether a foreign controller's action was clipped to the space
    unrepeatable: np.ndarray  # whether that controller had just failed to repeat itself
    recordings: Iterable[Recording] = ()  # of unbroken episodes, made only as they are read

    @classmethod
    def of(cls, played: Trajectory, specs: Sequence[EpisodeSpec], controller: Controller) -> "EvalResults":
        def recording(row: int) -> Recording:
            actions = [controller.played_action(each) for each in played.actions[row, : played.lengths[row]]]
            return Recording(specs[row].task.parameters, specs[row].randomness()[0], actions)

        messages = [fault and spec.blame(fault) for spec, fault in zip(specs, played.faults, strict=True)]
        is_whole = played.faults == ""
        is_told_masks = controller.model is None and "mask" in controller.inputs
        never = np.zeros(len(specs), bool)
        return cls(
            returns=np.where(is_whole, played.returns, np.nan),
            seen_returns=played.returns,
            lengths=played.lengths,
            terminated=played.terminated & is_whole,
            costs=np.where(is_whole, played.total_costs, np.nan),
            successes=np.where(is_whole, played.successes, np.nan),
            cut_at=np.where(is_whole, played.cut_at, 0),
            faults=np.array(messages, object),
            masked=np.full(len(specs), bool(played.masks.size) or is_told_masks),
            clipped=played.extras.get(CLIPPED, never),
            unrepeatable=played.extras.get(UNREPEATABLE, never),
            recordings=map(recording, np.flatnonzero(is_whole).tolist()),
        )

    @classmethod
    def broken(cls, message: str) -> "EvalResults":
        """One episode that never began."""
        unknown = dict.fromkeys(("returns", "seen_returns", "costs", "successes"), np.full(1, np.nan))
        counts = dict.fromkeys(("lengths", "cut_at"), np.zeros(1, np.int32))
        flags = dict.fromkeys(("terminated", "masked", "clipped", "unrepeatable"), np.zeros(1, bool))
        columns: dict[str, Any] = {**unknown, **counts, **flags}
        return cls(**columns, faults=np.array([message], object))

    @classmethod
    def join(cls, parts: Iterable["EvalResults"]) -> "EvalResults":
        columns: dict[str, list[np.ndarray]] = {name: [] for name in _COLUMNS}
        recordings: list[Recording] = []
        for part in parts:
            for name, column in columns.items():
                column.append(getattr(part, name))
            recordings += islice(part.recordings, _RECORDINGS - len(recordings))
        return cls(
            **{name: np.concatenate(column) for name, column in columns.items()}, recordings=recordings
        )

    def leading(self, episodes: int) -> "EvalResults":
        return replace(self, **{name: getattr(self, name)[:episodes] for name in _COLUMNS})

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @property
    def success_rate(self) -> float | None:
        """None if the environment never says. An episode that broke, or did not say, is no success."""
        return None if np.isnan(self.successes).all() else float((self.successes == 1).mean())

    @property
    def first_fault(self) -> str | None:
        return next(filter(None, self.faults), None)


_COLUMNS = [field.name for field in fields(EvalResults) if field.name != "recordings"]
