"""A policy reads float32, in training and once exported. That erases a small signal on a large offset."""

from collections.abc import Callable, Sequence

import numpy as np
from gymnasium import spaces

from epic_rl.envs.audit import Audit, Recording
from epic_rl.envs.family import Family
from epic_rl.envs.spaces import leaves
from epic_rl.errors import InputError
from epic_rl.rollouts.rollout import Simulator

# Nearer to zero, or with less spread, what float32 loses is more likely a simulator's jitter than a signal.
_LEAST_OFFSET = 1000.0
_LEAST_SPREAD = 1e-6
_FEWEST_LEVELS = 16  # of float32, within an entry's spread


def require_signal_kept(
    family: Family,
    observation_space: spaces.Space,
    simulator: Simulator,
    sample: Callable[[], Sequence[Recording]],
) -> None:
    """`sample` plays a few episodes. It is called only if a first observation has a large entry."""
    if family.is_stock or not _may_lose_signal(observation_space):
        return
    reset_alone = Recording(family.stream.example_tasks()[0].parameters, seed=0, actions=[])
    if not (np.abs(_observed(family, simulator, [reset_alone])) >= _LEAST_OFFSET).any():
        return
    for entry, values in enumerate(_observed(family, simulator, sample()).T):
        offset = np.abs(values).min()
        spread = np.ptp(values)
        resolution = np.spacing(np.float32(offset))
        if offset >= _LEAST_OFFSET and _LEAST_SPREAD <= spread < _FEWEST_LEVELS * resolution:
            raise InputError(
                f"Entry {entry} of the observation varies by {spread:.3g} around {values[0]:.7g}. A policy "
                f"reads float32, whose steps are {resolution:.3g} there, so it could not see that. Subtract "
                "the offset in the environment, or make that space float32 if the variation means nothing."
            )


def _may_lose_signal(observation_space: spaces.Space) -> bool:
    boxes = [leaf for _, leaf in leaves(observation_space, "") if isinstance(leaf, spaces.Box)]
    finer = [box for box in boxes if not np.can_cast(box.dtype, np.float32)]
    return any((box.low <= -_LEAST_OFFSET).any() or (box.high >= _LEAST_OFFSET).any() for box in finer)


def _observed(family: Family, simulator: Simulator, recordings: Sequence[Recording]) -> np.ndarray:
    """A row for each step. An environment that breaks a rule gives none, and the work itself reports that."""
    audit = Audit(family.env_factory, family.settings.cost_key, recordings, family.horizon)
    rows = simulator.call(audit.observations)
    if isinstance(rows, str) or len({len(row) for row in rows}) != 1:
        return np.empty((0, 0))
    return np.array(rows)
