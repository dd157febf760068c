"""The files that travel to another machine and back, by their paths within a folder."""

import os
from pathlib import Path

from epic_rl import limits
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.source import holds
from epic_rl.errors import InputError
from epic_rl.files.archive import write_atomically
from epic_rl.storage.folder import CONFIG, REPORT, RESULT, VERSIONS
from epic_rl.storage.replay_files import REPLAY
from epic_rl.storage.result_file import ADAPTED, DETERMINISTIC, STUDY

Bundle = dict[str, bytes]

_NOT_CODE = {VERSIONS, STUDY, "pyvenv.cfg"}  # these mark a run, a study and a virtual environment


def pack_run(folder: Path) -> Bundle:
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def pack_code(family: FamilySettings) -> Bundle:
    """All of the folder that holds the user's module, since that may import or read its neighbours."""
    package = next(
        (name for name in family.modules if family.search_path and holds(family.search_path, name)), None
    )
    if not (family.search_path and package):
        return {}
    bundle, room = {}, limits.CODE_BYTES
    for folder, subfolders, names in os.walk(family.search_path):
        if _NOT_CODE & set(names) and folder != family.search_path:
            subfolders[:] = names[:] = []
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__pycache__"))]
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            if path.is_file():
                if (room := room - path.stat().st_size) < 0:
                    raise InputError(
                        f"{family.search_path} travels with each cell, and holds more than the limit of "
                        f"{limits.CODE_BYTES // 2**20} MiB. Move {package} to a folder of its own."
                    )
                bundle[path.relative_to(family.search_path).as_posix()] = path.read_bytes()
    return bundle


def unpack(bundle: Bundle, folder: Path) -> None:
    """Logs and replay go before the checkpoint that counts on them, and a finished run's marks go last."""

    def turn(name: str) -> tuple[bool, bool]:
        is_mark = name in (RESULT, REPORT, ADAPTED, DETERMINISTIC)
        return is_mark, not (name.endswith(".csv") or name.startswith(f"{REPLAY}/"))

    for name in sorted(bundle, key=turn):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, bundle[name])


def without_settings(bundle: Bundle) -> Bundle:
    """A worker's config.toml names its own scratch folder."""
    return {name: content for name, content in bundle.items() if name != CONFIG}
