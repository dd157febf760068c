"""Importing a user's module as it is on disk now, and finding the modules that it imports."""

import ast
import importlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

from epic_rl.user_code import recording
from epic_rl.user_code.hashes import file_hash
from epic_rl.user_code.literals import files_named_in

_hash_at_import: dict[Path, str | None] = {}  # of every file that `import_afresh` has seen loaded


@dataclass(frozen=True)
class Imports:
    """A process that unpickles this imports the modules, since one may register or patch an environment."""

    modules: list[str]
    folder: str | None
    recorded: list[str]  # the modules whose files are recorded there, even if they are installed

    def __reduce__(self) -> tuple[Any, ...]:
        return _import_all, (self.modules, self.folder, self.recorded)


def _import_all(modules: list[str], folder: str | None, recorded: list[str]) -> Imports:
    for name in recorded:
        recording.record_module(name)
    if folder:
        _search_first(folder)
    for name in modules:
        importlib.import_module(name)
    return Imports(modules, folder, recorded)


def _search_first(folder: str) -> None:
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]


def file_of(module_name: str) -> Path | None:
    """The file of a module that is loaded."""
    name = getattr(sys.modules.get(module_name), "__file__", None)
    return Path(name) if name and Path(name).is_file() else None


def root_of(module_name: str) -> Path | None:
    """The folder from which a loaded module of the user's own is imported."""
    file = file_of(module_name)
    if not file or file.suffix != ".py" or {"site-packages", "dist-packages"} & set(file.parts):
        return None
    return _root(module_name, file)


def _root(module_name: str, file: Path) -> Path:
    depth = module_name.count(".") + (file.name == "__init__.py")
    return file.parents[min(depth, len(file.parents) - 1)]


def holds(folder: str | Path, module_name: str) -> bool:
    return PathFinder.find_spec(module_name.partition(".")[0], [str(folder)]) is not None


def source_files(module_name: str) -> dict[str, Path]:
    """A loaded module's file, and every file of its folder that it imports, by module name."""
    file = file_of(module_name)
    if not file:
        return {}
    root = root_of(module_name)
    return {module_name: file} | (_imported_from(root, module_name) if root else {})


def imported_files(module_name: str) -> dict[str, Path]:
    """As `source_files`, with the user's loaded modules that it imports from other folders."""
    found: dict[str, Path] = {}
    waiting = [module_name]
    while waiting:
        sources = source_files(waiting.pop())
        for name in sources.keys() - found.keys():
            found[name] = sources[name]
            if recording.is_users(found[name]):
                waiting += [each for each in _imports(name, found[name]) if is_users_module(each)]
        waiting = [name for name in waiting if name not in found]
    return found


def is_users_module(module_name: str) -> bool:
    file = file_of(module_name)
    return file is not None and recording.is_users(file)


def _imported_from(root: Path, module_name: str) -> dict[str, Path]:
    """Read from the text, so that an import inside a function counts before it has run."""
    found: dict[str, Path] = {}
    waiting = [module_name]
    while waiting:
        name = waiting.pop()
        if not name or name in found or name.startswith("epic_rl"):
            continue
        stem = root.joinpath(*name.split("."))
        file = next((each for each in (stem / "__init__.py", Path(f"{stem}.py")) if each.is_file()), None)
        if file:
            found[name] = file
            waiting += [name.rpartition(".")[0], *_imports(name, file)]
    return found


def _imports(module_name: str, file: Path) -> list[str]:
    """The names that may be modules."""
    parts = tuple(module_name.split("."))
    return _imports_in(file.read_bytes(), package=parts if file.name == "__init__.py" else parts[:-1])


@lru_cache(maxsize=1024)
def _imports_in(source: bytes, package: tuple[str, ...]) -> list[str]:
    names: list[str] = []
    with suppress(SyntaxError, ValueError):  # the import itself reports it
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                above = package[: len(package) + 1 - node.level] if node.level else ()
                base = (*above, node.module) if node.module else above
                names.append(".".join(base))
                names += [".".join((*base, alias.name)) for alias in node.names]
    return names


def import_afresh(module_name: str, folder: str | None) -> ModuleType:
    """It is imported again if its code or the files that it read have changed.

    The folder is searched first, even if a namesake from elsewhere is loaded.
    """
    recording.start_recording()
    files = {}
    if folder:
        _search_first(folder)
        files = _imported_from(Path(folder), module_name)
    files = files or source_files(module_name)
    if file_of(module_name) == files.get(module_name):
        files = imported_files(module_name) | files
    files.pop("__main__", None)
    importlib.invalidate_caches()
    _unload_if_stale(module_name, files)

    loaded_before = set(sys.modules)
    module = importlib.import_module(module_name)
    for name, file in imported_files(module_name).items():
        if name in loaded_before:
            record_earlier_reads(file)
        _hash_at_import[file] = file_hash(file)
    return module


def record_earlier_reads(file: Path) -> None:
    """The hook did not see what a module read if the user's program imported it, so its text must tell."""
    if file not in _hash_at_import and recording.is_users(file):
        recording.add_cached(str(file), files_named_in(file, at_import=True))


def _unload_if_stale(module_name: str, files: dict[str, Path]) -> None:
    """Modules of other folders stay unless one of theirs has changed, since other code may be using them."""
    read = {path for file in files.values() for path in recording.opened_by(str(file))}
    imported_by_name = {name: file for name, file in _loaded_modules() if file in read}
    files = imported_by_name | files
    stale_roots = {_root(name, file) for name, file in files.items() if _is_stale(name, file)}
    if stale_roots and module_name in files:
        stale_roots.add(_root(module_name, files[module_name]))
    for name, file in files.items():
        is_unloaded = _root(name, file) in stale_roots
        if is_unloaded:
            sys.modules.pop(name, None)
        recording.forget(str(file), keep_cached=not is_unloaded)


def _loaded_modules() -> Iterator[tuple[str, Path]]:
    for name, module in sys.modules.copy().items():
        file = getattr(module, "__dict__", {}).get("__file__")  # to ask a lazy module would load it
        if name != "__main__" and isinstance(file, str) and "-packages" not in file:
            yield name, Path(file)


def _drop_outdated_bytecode(file: Path) -> bool:
    """Python dates its bytecode in whole seconds, and would miss a quick edit of the same length."""
    bytecode = Path(cache_from_source(str(file)))
    is_outdated = bytecode.exists() and bytecode.stat().st_mtime_ns < file.stat().st_mtime_ns
    if is_outdated:
        with suppress(OSError):
            bytecode.unlink()
    return is_outdated


def _is_stale(name: str, file: Path) -> bool:
    was_edited = _drop_outdated_bytecode(file)
    loaded = getattr(sys.modules.get(name), "__file__", None)
    if loaded is None:
        recording.forget(str(file))
        return False
    if Path(loaded).resolve() != file.resolve():
        return True
    if any(content != file_hash(path) for path, content in recording.cached_by(str(file)).items()):
        return True
    return _hash_at_import[file] != file_hash(file) if file in _hash_at_import else was_edited
