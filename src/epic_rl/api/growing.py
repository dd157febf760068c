"""Recorded episodes as a log that is still growing: its arms, and what is running in each."""

from dataclasses import replace

import numpy as np

from epic_rl.certificates.growing_log import GrowingLog
from epic_rl.errors import InputError, unknown
from epic_rl.labels import label_key, label_numbers
from epic_rl.storage.returns_file import Returns

_MOST_UNSEEN = 1_000_000
_ENOUGH_NUMBERS = 20
_FAR = 10  # times the largest step between two numbers


def is_old_arm(given: Returns, old_name: str) -> np.ndarray:
    assert given.arms is not None
    keys = {arm: label_key(arm) for arm in dict.fromkeys(given.arms)}
    names = list({key: arm for arm, key in keys.items()}.values())
    if len(names) > 2:
        raise InputError(f"--arm needs a column with two controllers, and that one has {names[:6]}.")
    if len(names) == 2 and label_key(old_name) not in keys.values():
        raise InputError(f"--against must name the old controller. {unknown('controller', old_name, names)}")
    return np.array([keys[arm] == label_key(old_name) for arm in given.arms])


def finished_part(given: Returns, is_chosen: np.ndarray) -> tuple[Returns, GrowingLog]:
    """The chosen episodes that have finished, and their places among all that have started."""
    chosen = np.flatnonzero(is_chosen)
    numbers = given.numbers
    unseen = _unseen(given, chosen)
    if numbers is not None:
        chosen = chosen[np.argsort(numbers[chosen], kind="stable")]
    is_running = np.zeros(len(chosen), bool) if given.is_running is None else given.is_running[chosen]
    if given.groups is None:
        units = np.arange(len(chosen))
    else:
        units = label_numbers([given.groups[index] for index in chosen.tolist()]).astype(int)
    started = int(units.max(initial=-1)) + 1
    if numbers is not None and unseen is not None:
        # An episode that is not in the log yet may be any new unit's, in either arm.
        first_numbers = numbers[chosen][np.unique(units, return_index=True)[1]]
        units = units + np.searchsorted(unseen, first_numbers)[units]
        started += len(unseen)
    is_finished = ~is_running
    log = GrowingLog(
        units=units[is_finished],
        turns=_turns(units)[is_finished],
        started=started,
        is_ordered=unseen is not None,
        has_machines=given.groups is not None,
        running=int(is_running.sum()) + (0 if unseen is None else len(unseen)),
    )
    return _rows(given, chosen[is_finished]), log


def _unseen(given: Returns, chosen: np.ndarray) -> np.ndarray | None:
    """The numbers of episodes that have started and have no row. None unless the numbers give one order."""
    if given.numbers is None or not len(chosen):
        return None
    counts = (
        [given.numbers] if given.groups else [given.numbers, given.numbers[chosen]]
    )  # or one for each arm
    for numbers in counts:
        if len(ordered := np.unique(numbers)) == len(numbers):
            _require_count_from_the_start(ordered)
            return np.setdiff1d(np.arange(1, ordered[-1]), ordered)
    return None


def _require_count_from_the_start(numbers: np.ndarray) -> None:
    """A count that begins far up would stand for very many running episodes, and so block every verdict."""
    begins_far_up = len(numbers) >= _ENOUGH_NUMBERS and numbers[0] > _FAR * np.diff(numbers).max()
    if begins_far_up or numbers[-1] - len(numbers) > _MOST_UNSEEN:
        raise InputError(
            f"The episodes' numbers go from {numbers[0]} to {numbers[-1]}. They must count "
            "those that were started, from 0 or 1. Number them so, or write them as names such as e17."
        )


def _turns(units: np.ndarray) -> np.ndarray:
    order = np.argsort(units, kind="stable")
    turns = np.empty(len(units), int)
    turns[order] = np.arange(len(units)) - np.searchsorted(units[order], units[order])
    return turns


def _rows(given: Returns, rows: np.ndarray) -> Returns:
    return replace(
        given,
        values=given.values[rows],
        old=None if given.old is None else given.old[rows],
        groups=None if given.groups is None else [given.groups[row] for row in rows.tolist()],
        outcomes={name: values[rows] for name, values in given.outcomes.items()},
        arms=None,
        is_running=None,
        numbers=None,
    )
