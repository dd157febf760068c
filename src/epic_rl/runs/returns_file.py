"""Returns that any library's policy earned, from a CSV file."""

from pathlib import Path

import numpy as np

from epic_rl import limits
from epic_rl.errors import InputError, unknown
from epic_rl.sheets import Sheet, key_of

_USUAL_NAMES = (
    "return",
    "reward",
    "episode_return",
    "r",
    "returns",
    "rewards",
    "episode_reward",
    "episodic_return",
)


def read_returns(path: Path, column: str | None) -> np.ndarray:
    """In the file's order."""
    wanted = _USUAL_NAMES if column is None else (key_of(column),)
    sheet = Sheet(path, lambda name: key_of(name) in wanted)
    names = [name for name in sheet.names if name]
    matches = [index for index, name in enumerate(sheet.names) if key_of(name) in wanted]
    if column is not None and sheet.names.count(column) == 1:
        matches = [sheet.names.index(column)]
    if not matches and column is not None:
        raise InputError(f"{path}: {unknown('column', column, names)}")
    if len(matches) > 1:
        rivals = [sheet.names[index] for index in matches]
        raise InputError(
            f"{path} has several columns that could be the returns: {rivals}. Name one with --column."
        )
    if not matches and sheet.names != [""]:
        found = f"Its columns are {names[:20]}" if names else "It has no header"
        raise InputError(
            f"{path} has no column named {', '.join(_USUAL_NAMES[:4])}. {found}. Name one with --column."
        )
    return np.array(sheet.numbers(sheet.columns(matches or [0], limits.RETURN_ROWS))[0])
