"""study.json: the cells that a study's folder holds."""

import json
from pathlib import Path
from typing import Any

from epic_rl.runs.archive import FORMAT, damage_reported, require_known_format, write_atomically

STUDY = "study.json"
# In a cell's run folder.
FAILURE, ADAPTED = "failure.txt", "adapted.json"

Cells = dict[str, dict[str, Any]]


def write_cells(folder: Path, cells: Cells) -> None:
    write_atomically(folder / STUDY, json.dumps({"format": FORMAT, "cells": cells}, indent=1).encode())


def read_cells(folder: Path) -> Cells | None:
    """By the name of its run folder: each cell's family, method, seed, swept settings and fingerprint."""
    if not (folder / STUDY).is_file():
        return None
    with damage_reported(folder / STUDY):
        stored = json.loads((folder / STUDY).read_bytes())
        require_known_format(stored["format"], folder / STUDY)
        keys = ("family", "method", "seed", "swept", "fingerprint")
        return {name: {key: cell[key] for key in keys} for name, cell in dict(stored["cells"]).items()}
