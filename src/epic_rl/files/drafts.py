"""Writing several files into a folder so that a failure or a kill never leaves the folder unusable.

The files are written into a hidden draft inside the folder, and then moved out. The last one to move marks
the set as whole. The caller holds the folder's lock.
"""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from epic_rl.errors import InputError
from epic_rl.files.archive import named_in_errors, rename_durably, write_atomically

DRAFT = ".epic-draft"
_MOVES = ".moves.json"


def write_together(folder: Path, files: Mapping[str, bytes]) -> None:
    """`files` are by their paths in the folder. The last is the mark."""
    draft = folder / DRAFT
    names = list(dict.fromkeys(Path(name).parts[0] for name in files))
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name} already exists, and would be overwritten. Move it.")
    try:
        for name, content in files.items():
            with named_in_errors(folder / name):
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(draft / name, content)
        write_atomically(draft / _MOVES, json.dumps(names).encode())
        for name in names:
            rename_durably(draft / name, folder / name)
    finally:
        discard_draft(folder)


def half_written(folder: Path) -> list[str]:
    """The names of the files that a draft had moved into the folder when it stopped short of its mark."""
    draft = folder / DRAFT
    if not (draft / _MOVES).exists():
        return []
    names = json.loads((draft / _MOVES).read_bytes())
    moved = [name for name in names if not (draft / name).exists()]
    return [] if moved == names else moved


def discard_draft(folder: Path) -> None:
    for name in half_written(folder):
        remove(folder / name)
    # The list goes first, or a kill in the removal would make files that never moved seem to have moved.
    (folder / DRAFT / _MOVES).unlink(missing_ok=True)
    shutil.rmtree(folder / DRAFT, ignore_errors=True)


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
