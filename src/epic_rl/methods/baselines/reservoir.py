"""Whole episodes as rows, and a reservoir of them in which each is as likely to stay as any other."""

from collections.abc import Mapping

import numpy as np

from epic_rl.methods.base import State
from epic_rl.methods.baselines.world_model import action_code
from epic_rl.nn.distributions import ActionDistribution
from epic_rl.rollouts.trajectory import Trajectory


def rows_of(episodes: Trajectory, distribution: ActionDistribution) -> State:
    """A row for each observation, with the action and the reward that led to it."""
    steps = np.arange(episodes.observations.shape[1])
    lengths = episodes.lengths[:, None]
    columns = {
        "inputs": episodes.observations,
        "actions": np.pad(action_code(np, distribution, episodes.actions), ((0, 0), (1, 0), (0, 0))),
        "rewards": np.pad(episodes.rewards, ((0, 0), (1, 0))),
        "ended": episodes.terminated[:, None] & (steps == lengths),
        "first": (steps == 0) & (lengths > 0),
    }
    is_observed = (steps <= lengths) & (lengths > 0)
    return {name: column[is_observed].astype(np.float32) for name, column in columns.items()}


def appended(rows: Mapping[str, np.ndarray], more: Mapping[str, np.ndarray]) -> State:
    return {name: np.concatenate([rows[name], more[name]]) for name in rows}


def latest_episodes(rows: State, capacity: int) -> State:
    """The fewest whole episodes that hold the last `capacity` rows."""
    surplus = len(rows["first"]) - capacity
    if surplus <= 0:
        return rows
    start = np.flatnonzero(rows["first"][: surplus + 1])[-1]
    return {name: column[start:] for name, column in rows.items()}


def admitted(
    reservoir: State, bar: float, rows: State, capacity: int, rng: np.random.Generator
) -> tuple[State, float]:
    """The new reservoir, and the lowest ticket that it has ever turned away.

    Each episode draws a ticket, and the lowest tickets that fit are kept. That is reservoir
    sampling for episodes of any length. The newest are no likelier to stay than the oldest.
    """
    episode = np.cumsum(rows["first"], dtype=int) - 1
    merged = appended(reservoir, rows | {"tickets": rng.random(episode[-1] + 1)[episode]})
    tickets = merged["tickets"]
    if len(tickets) > capacity:
        bar = min(bar, float(np.partition(tickets, capacity)[capacity]))
    if bar < 1:
        merged = {name: column[tickets < bar] for name, column in merged.items()}
    return merged, bar


def transitions(rows: Mapping[str, np.ndarray], arrivals: np.ndarray) -> State:
    """The steps that arrived at the given rows, none of which may be an episode's first."""
    picked = {name: rows[name][arrivals] for name in ("actions", "ended", "embedding") if name in rows}
    inputs = rows["inputs"][arrivals - 1]
    changes = rows["inputs"][arrivals] - inputs
    outcomes = np.concatenate([changes, rows["rewards"][arrivals, None]], axis=-1)
    return picked | {"inputs": inputs, "outcomes": outcomes}


def sample_transitions(rows: Mapping[str, np.ndarray], rng: np.random.Generator, *shape: int) -> State:
    return transitions(rows, rng.choice(np.flatnonzero(rows["first"] == 0), shape))


def sample_sequences(rows: Mapping[str, np.ndarray], rng: np.random.Generator, *shape: int) -> State:
    """Consecutive rows along the last axis. They may run into another episode, which "first" marks."""
    places = rng.integers(len(rows["first"]), size=(*shape[:-1], 1)) + np.arange(shape[-1])
    return {name: column.take(places, axis=0, mode="wrap") for name, column in rows.items()}
