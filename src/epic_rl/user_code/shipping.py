"""Which of the user's files may leave this machine for a cluster."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.user_code import recording

_log = logging.getLogger("epic_rl")


def files_to_send(root: Path, used: Iterable[Path], named: Sequence[Path] = ()) -> list[Path]:
    used = set(filter(recording.is_users, used))
    # A hidden file, such as .env, is seldom meant to leave its machine.
    sent = {path for path in used if path.is_relative_to(root) and not _is_hidden(path.relative_to(root))}
    sent |= {path for path in named if path.is_relative_to(root)}
    if sum(path.stat().st_size for path in sent) > limits.CODE_BYTES:
        largest = max(sent, key=lambda path: path.stat().st_size)
        raise InputError(
            f"The files that would travel to the cluster exceed the limit of {limits.CODE_BYTES // 2**20} "
            f"MiB. Put the largest, {largest}, at one path on every machine, outside {root}."
        )
    files = sorted(path for path in sent if path.is_file())
    if files:
        names = ", ".join(path.relative_to(root).as_posix() for path in files)
        _log.info("These files of %s travel to the cluster: %s.", root, names)
    if kept := sorted({*used, *named} - sent):
        _log.warning("These are hidden or lie outside %s, and stay: %s.", root, ", ".join(map(str, kept)))
    return files


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)
