"""The files that travel to another machine and back, by their paths within a folder."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from epic_rl import limits
from epic_rl.api.inspection import check
from epic_rl.config.settings import Config
from epic_rl.envs.loading import load_family
from epic_rl.errors import EpicError, InputError
from epic_rl.files.archive import write_atomically
from epic_rl.storage.folder import CONFIG, REPORT, RESULT, RUN_FILES
from epic_rl.storage.replay_files import REPLAY
from epic_rl.storage.result_file import ADAPTED, DETERMINISTIC, FAILURE
from epic_rl.studies.plan import Cell
from epic_rl.user_code import recording

Bundle = dict[str, bytes]

_log = logging.getLogger("epic_rl")

_MISSING_FILE_REMEDY = b" If that file was not sent to the cluster, name it in study.files."


def pack_run(folder: Path) -> Bundle:
    """A run's own files, and none that the user has put beside them."""
    paths = [folder / name for name in RUN_FILES]
    paths += [inside for path in paths if path.is_dir() for inside in path.rglob("[!.]*")]
    return _packed(paths, folder)


def pack_outcome(folder: Path) -> Bundle:
    """What comes back from a worker. Its config.toml stays, since that names the worker's scratch folder."""
    bundle = _packed(folder.rglob("[!.]*"), folder)
    del bundle[CONFIG]
    if b"No such file" in bundle.get(FAILURE, b""):
        bundle[FAILURE] += _MISSING_FILE_REMEDY
    return bundle


def pack_code(cells: Sequence[Cell]) -> dict[str, Bundle]:
    """By cell: the user's modules, the files that they open, and those that study.files names."""
    by_family: dict[str, Bundle] = {}
    by_cell = {}
    for cell in cells:
        family = repr(cell.config.family)
        if family not in by_family:
            by_family[family] = _code_of(cell)
        by_cell[cell.name] = by_family[family]
    return by_cell


def _code_of(cell: Cell) -> Bundle:
    family = cell.config.family
    if not family.search_path:
        return {}
    root = Path(family.search_path)
    used = _files_used(cell.config)
    # A hidden file, such as .env, is seldom meant to leave its machine.
    sent = {path for path in used if path.is_relative_to(root) and not _is_hidden(path.relative_to(root))}
    sent |= {path for path in cell.named_files if path.is_relative_to(root)}
    if sum(path.stat().st_size for path in sent) > limits.CODE_BYTES:
        largest = max(sent, key=lambda path: path.stat().st_size)
        raise InputError(
            f"The files that travel with {cell.name} exceed the limit of {limits.CODE_BYTES // 2**20} MiB. "
            f"Put the largest, {largest}, at one path on every machine, outside {root}."
        )
    bundle = _packed(sorted(sent), root)
    if bundle:
        _log.info("These files of %s travel to the cluster: %s.", root, ", ".join(bundle))
    if kept := sorted({*used, *cell.named_files} - sent):
        _log.warning("These are hidden or lie outside %s, and stay: %s.", root, ", ".join(map(str, kept)))
    return bundle


def _files_used(config: Config) -> list[Path]:
    """A few episodes show which files the code opens. If they break, the cell will report that itself."""
    family = load_family(config.family)
    with suppress(EpicError):
        check({"family": config.written()["family"]}, settings={"train.workers": config.train.workers})
    # The model travels in the run's folder.
    return [
        path for path in family.files.paths() if recording.is_users(path) and path not in family.model_files
    ]


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _packed(paths: Iterable[Path], folder: Path) -> Bundle:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def unpack(bundle: Bundle, folder: Path) -> None:
    for name in sorted(bundle, key=_turn):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, bundle[name])


def _turn(name: str) -> int:
    """Logs and replay go before the checkpoint that counts on them, and a finished run's marks go last."""
    if name.endswith(".csv") or name.startswith(f"{REPLAY}/"):
        return 0
    if name in (RESULT, REPORT, ADAPTED, DETERMINISTIC):
        return 2
    return 1
