"""A step log as a return for each episode, with the episodes that have not finished."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from epic_rl.config.settings import LogSettings
from epic_rl.csv_reader import Column, key_of
from epic_rl.errors import InputError
from epic_rl.label_columns import require_no_skipped_episode, shared_labels
from epic_rl.labels import label_key
from epic_rl.step_logs.episodes import LoggedEpisode, StepLog
from epic_rl.step_logs.tables import is_parquet
from epic_rl.storage.returns_file import BROKEN, COST, FAILED, SUCCESS, TERMINATED, Returns, file_hash

_REWARD = "reward"
_TRUNCATED = "truncated"


def step_log_at(path: Path, settings: LogSettings) -> StepLog | None:
    """None for a file of returns. A step log has a column of actions or of observations."""
    signs = [*(settings.actions or ["action_0"]), *(settings.observations or ["observation_0"])]
    log = StepLog(path, settings, [*signs, _REWARD, "return"])
    return log if is_parquet(path) or any(map(log.has, signs)) else None


def returns_of(log: StepLog, horizon: int, cost_key: str, arm: str | None, is_growing: bool) -> Returns:
    """An episode with a gap is broken, and so is one that stopped short before its machine's next."""
    if not log.has(_REWARD):
        raise InputError(
            f"{log.path} is a step log with no column {_REWARD!r}, so it gives no return. Add one."
        )
    outcome_columns = {COST: cost_key, TERMINATED: TERMINATED, SUCCESS: SUCCESS, FAILED: FAILED}
    outcome_columns = {name: column for name, column in outcome_columns.items() if log.has(column)}
    columns = [_REWARD, *outcome_columns.values(), *filter(log.has, [_TRUNCATED])]
    episodes = log.episodes(columns, labels=[arm] if arm else [], finds_labels=True)
    numbers = _numbers(episodes)
    if numbers is not None:
        episodes = [episodes[index] for index in np.argsort(numbers, kind="stable")]
        numbers = np.sort(numbers)
    for episode in episodes:
        _require_one_episode(episode, horizon)
    rows = [int(episode.rows[0]) for episode in episodes]
    machines = [episode.machine for episode in episodes] if log.names_machines else None
    fleet = Column("machine", rows, machines) if machines else None
    if numbers is not None and not (is_growing and len(set(numbers)) == len(numbers)):
        require_no_skipped_episode(log.path, [Column("episode", rows, list(map(str, numbers)))], fleet)
    labels = [
        Column(name, rows, [each.labels[name] for each in episodes])
        for name in episodes[0].labels
        if name != arm
    ]
    # In a finished log, machines that are all alike, or all different, group nothing.
    if fleet and not (is_growing or 1 < len(set(map(label_key, fleet.cells))) < len(rows)):
        labels.append(fleet)
        fleet = None

    returns = np.array([np.nan if episode.gaps else _rewards(episode).sum() for episode in episodes])
    is_open = np.array([not _has_ended(episode, horizon) for episode in episodes])
    is_latest = np.ones(len(episodes), bool)
    if machines:
        is_latest[:] = False
        is_latest[list({label_key(name): index for index, name in enumerate(machines)}.values())] = True
    outcomes = {
        name: np.array([_outcome(name, each.columns[column]) for each in episodes])
        for name, column in outcome_columns.items()
    }
    return Returns(
        values=np.where(is_open, np.nan, returns),
        groups=fleet.cells if fleet else None,
        shared_labels=shared_labels(labels, fleet),
        outcomes=outcomes | {BROKEN: np.isnan(returns) | is_open},
        read={
            "header": log.names[list(map(key_of, log.names)).index(_REWARD)],
            "steps": sum(len(episode.rows) for episode in episodes),
            "empty_rows": 0,
            "sha256": file_hash(log.path),
        },
        arms=[episode.labels[arm] for episode in episodes] if arm else None,
        is_running=is_open & is_latest & ~np.isnan(returns),
        numbers=numbers,
        cut_short=sum(_is_cut_short(episode, horizon) for episode in episodes),
    )


def _numbers(episodes: Sequence[LoggedEpisode]) -> np.ndarray | None:
    names = [label_key(episode.name or "") for episode in episodes]
    return np.array(names, np.int64) if all(name.isdecimal() and len(name) < 19 for name in names) else None


def _rewards(episode: LoggedEpisode) -> np.ndarray:
    """A last row with no reward holds only the final observation."""
    rewards = episode.columns[_REWARD]
    return rewards[:-1] if np.isnan(rewards[-1]) else rewards


def _flags(episode: LoggedEpisode, name: str) -> np.ndarray:
    return np.asarray(episode.columns.get(name, np.zeros(len(episode.rows))) > 0)


def _has_ended(episode: LoggedEpisode, horizon: int) -> bool:
    is_flagged = any(_flags(episode, name).any() for name in (TERMINATED, _TRUNCATED))
    return is_flagged or len(_rewards(episode)) == horizon


def _is_cut_short(episode: LoggedEpisode, horizon: int) -> bool:
    is_cut = _flags(episode, _TRUNCATED).any() and not _flags(episode, TERMINATED).any()
    return bool(is_cut and not episode.gaps and len(_rewards(episode)) < horizon)


def _require_one_episode(episode: LoggedEpisode, horizon: int) -> None:
    steps = len(_rewards(episode))
    remedy = "If another episode or machine begins there, name its column as logs.episode or logs.machine."
    if steps > horizon:
        raise InputError(
            f"{episode.place(horizon)}: the episode runs past family.horizon ({horizon}). {remedy}"
        )
    if (endings := np.flatnonzero(_flags(episode, TERMINATED)[: max(steps - 1, 0)])).size:
        raise InputError(
            f"{episode.place(endings[0] + 1)}: the episode goes on after it was terminated. {remedy}"
        )


def _outcome(name: str, steps: np.ndarray) -> float | bool:
    known = steps[~np.isnan(steps)]
    if name == COST:
        return float(known.sum()) if len(known) else np.nan
    return bool((known[-1:] if name == SUCCESS else known).any())
