"""Importing a user's environment as it is on disk now, and naming that code by a hash."""

import ast
import hashlib
import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType

_imported_as: dict[Path, str | None] = {}  # each file's hash when we last imported it


def digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


def hash_of(files: Iterable[Path]) -> str | None:
    """It ignores where the files lie, and the line endings that a checkout gives them."""
    contents = sorted(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    return digest(contents) if contents else None


def _file_of(module_name: str) -> Path:
    return Path(getattr(sys.modules.get(module_name), "__file__", None) or "")


def root_of(module_name: str) -> Path | None:
    """The folder from which a loaded module of the user's own is imported."""
    file = _file_of(module_name)
    if not file.is_file() or file.suffix != ".py" or {"site-packages", "dist-packages"} & set(file.parts):
        return None
    return file.parents[module_name.count(".") + (file.name == "__init__.py")]


def source_files(module_name: str) -> dict[str, Path]:
    """A loaded module's file, and every file of the user's that it imports, by module name."""
    if not (file := _file_of(module_name)).is_file():
        return {}
    return {module_name: file} | (_imported_from(root, module_name) if (root := root_of(module_name)) else {})


def _imported_from(root: Path, module_name: str) -> dict[str, Path]:
    """Read from the text, so that an import inside a function counts before it has run."""
    found, waiting = dict[str, Path](), [module_name]
    while waiting:
        name = waiting.pop()
        stem = root.joinpath(*name.split("."))
        file = next((f for f in (stem / "__init__.py", Path(f"{stem}.py")) if f.is_file()), None)
        if name and name not in found and file and not name.startswith("epic_rl"):
            found[name] = file
            waiting += [name.rpartition(".")[0], *_imports(file, file.relative_to(root).parts[:-1])]
    return found


def _imports(file: Path, package: tuple[str, ...]) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # the import itself reports it
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                above = package[: len(package) + 1 - node.level] if node.level else ()
                base = [*above, node.module] if node.module else [*above]
                yield ".".join(base)
                yield from (".".join([*base, alias.name]) for alias in node.names)


def holds(folder: str | Path, module_name: str) -> bool:
    return PathFinder.find_spec(module_name.partition(".")[0], [str(folder)]) is not None


def import_afresh(module_name: str, folder: str | None) -> ModuleType:
    """The folder is searched first, even if an older version or a namesake from elsewhere is loaded."""
    files = {}
    if folder:
        sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
        files = _imported_from(Path(folder), module_name)
    files = files or source_files(module_name)
    files.pop("__main__", None)
    importlib.invalidate_caches()
    # Every file is looked at, since looking also drops outdated bytecode.
    if any([_is_stale(name, file) for name, file in files.items()]):  # noqa: C419
        for name in files:
            sys.modules.pop(name, None)
    module = importlib.import_module(module_name)
    _imported_as.update({file: hash_of([file]) for file in source_files(module_name).values()})
    return module


def _is_stale(name: str, file: Path) -> bool:
    # Python dates its bytecode in whole seconds, and would miss a quick edit of the same length.
    bytecode = Path(cache_from_source(str(file)))
    edited = bytecode.exists() and bytecode.stat().st_mtime_ns < file.stat().st_mtime_ns
    if edited:
        with suppress(OSError):
            bytecode.unlink()
    loaded = getattr(sys.modules.get(name), "__file__", None)
    if loaded is None:
        return False
    if Path(loaded).resolve() != file.resolve():
        return True
    return _imported_as[file] != hash_of([file]) if file in _imported_as else edited
