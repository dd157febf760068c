"""The files that travel to another machine and back, by their paths within a folder."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from epic_rl.api.inspection import check
from epic_rl.config.settings import Config
from epic_rl.envs.phased_family import load_whole
from epic_rl.envs.user_files import UserFiles
from epic_rl.errors import EpicError, InputError
from epic_rl.files.archive import write_atomically
from epic_rl.storage.folder import CONFIG, REPORT, RESULT, RUN_FILES
from epic_rl.storage.replay_files import REPLAY
from epic_rl.storage.result_file import ADAPTED, DETERMINISTIC, FAILURE
from epic_rl.studies.plan import Cell
from epic_rl.user_code.names import module_of
from epic_rl.user_code.shipping import files_to_send

Bundle = dict[str, bytes]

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
    """By cell: the user's modules, the files that they open, and those that study.files names.

    The environment's and the method's share one folder on a worker.
    """
    distinct: dict[tuple[str, str | None], Bundle] = {}
    by_cell = {}
    for cell in cells:
        train = cell.config.train
        key = (repr(cell.config.family), train.method if train.method_path else None)
        if key not in distinct:
            distinct[key] = _code_of(cell)
        by_cell[cell.name] = distinct[key]
    return by_cell


def _code_of(cell: Cell) -> Bundle:
    family = cell.config.family
    train = cell.config.train
    used: dict[Path, list[Path]] = defaultdict(list)  # by the folder from which they are imported
    if family.search_path:
        used[Path(family.search_path)] += _environments_files(cell.config)
    if train.method and train.method_path:
        used[Path(train.method_path)] += UserFiles([module_of(train.method)]).paths()

    bundle: Bundle = {}
    for root, paths in used.items():
        for name, content in _packed(files_to_send(root, paths, cell.named_files), root).items():
            if bundle.setdefault(name, content) != content:
                raise InputError(f"The environment and {train.method} each have a file {name}. Rename one.")
    return bundle


def _environments_files(config: Config) -> list[Path]:
    """A few episodes show which files the code opens. If they break, the cell will report that itself."""
    family = load_whole(config.family)
    with suppress(EpicError):
        check({"family": config.written()["family"]}, settings={"train.workers": config.train.workers})
    return [path for path in family.files.paths() if path not in family.model_files]  # the run has those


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
