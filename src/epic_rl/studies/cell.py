"""Finishing one cell's run folder, as a program of its own so that a crash costs only that cell."""

import json
import sys
from pathlib import Path
from typing import Any

from epic_rl.api.scoring import certify
from epic_rl.api.training import continued
from epic_rl.errors import EpicError
from epic_rl.processes.signals import Stopped, stops_raised
from epic_rl.processes.supervisor import die_of
from epic_rl.storage.folder import RunFolder
from epic_rl.storage.result_file import FAILURE


def main(path: Path, workers: int, scorings: dict[str, dict[str, Any]]) -> None:
    folder = RunFolder(path)
    try:
        continued(folder, {"workers": workers}, None)
        for name, options in scorings.items():
            if not (path / name).exists():
                folder.write_json(name, certify(path, **options))
    except (EpicError, OSError) as error:
        (path / FAILURE).write_text(str(error), encoding="utf-8")
        sys.exit(2)


if __name__ == "__main__":
    try:
        with stops_raised():
            main(Path(sys.argv[1]), *json.loads(sys.argv[2]))
    except Stopped as stop:
        die_of(stop.number)
