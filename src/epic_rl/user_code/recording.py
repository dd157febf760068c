"""Recording which of the user's files each module opens, through Python's audit hook.

A file is put down to the modules on the stack when it is opened. So an environment and a controller can take
turns in one rollout, and a file that a module read once and cached is still known later.
"""

import os
import sys
import sysconfig
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.util import source_from_cache
from pathlib import Path
from traceback import walk_stack
from typing import Any, NamedTuple

from epic_rl.user_code.hashes import file_hash

_PACKAGE = Path(__file__).parents[1]
_SYSTEM = ("/dev", "/etc", "/lib", "/lib64", "/proc", "/sys", "/usr/bin", "/usr/lib", "/usr/share")
_INSTALLED = (_PACKAGE, sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"), *_SYSTEM)
_LIBRARY_FOLDERS = ("site-packages", "dist-packages", "__pycache__", ".dist-info", ".egg-info")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_EVENTS = frozenset({"open", "os.rename", "import", "ctypes.dlopen", "sqlite3.connect", "subprocess.Popen"})


class Access(NamedTuple):
    module: str  # its file, or its name if it has none
    path: Path
    hash: str | None  # when it was first read; None for a file that the module writes


@dataclass
class _Entry:
    hash: str | None
    is_cached: bool  # the module may hold on to what it read, and never open the file again
    is_read_at_import: bool = False
    is_kept: bool = False  # from an earlier use of the module, so the file may have been edited since


_entries: dict[str, dict[Path, _Entry]] = {}
_unreported: list[Access] = []
_is_reporting = threading.Event()
_named_modules: set[str] = set()
_thread = threading.local()


@cache
def start_recording() -> None:
    """A hook cannot be removed, and slows the process a little, so it waits for the user's code."""
    sys.addaudithook(_on_event)


def record_module(name: str) -> None:
    """Record it even if it is installed. The user's own modules are always recorded."""
    start_recording()
    if name in _named_modules:
        # An installed module serves many families, and what it read for the last is nothing to this one.
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and not is_users(Path(file)):
            forget(file)
    _named_modules.add(name)


@lru_cache(maxsize=4096)
def is_users(path: Path) -> bool:
    """Whether it is no part of Python, the system or an installed package."""
    if any(part.endswith(_LIBRARY_FOLDERS) for part in path.parts):
        return False
    return not any(path.is_relative_to(folder) for folder in _INSTALLED)


def opened_by(module: str) -> dict[Path, str | None]:
    """Each file's hash when the module first read it, or None if the module writes it."""
    return {path: entry.hash for path, entry in _entries.get(module, {}).copy().items()}


def cached_by(module: str) -> dict[Path, str | None]:
    """Those that it opened only once, or as it was imported, so that an edit may never reach it."""
    return {path: entry.hash for path, entry in _entries.get(module, {}).copy().items() if entry.is_cached}


def add_cached(module: str, paths: Iterable[Path]) -> None:
    """Files that the module read before the recording began."""
    entries = _entries.setdefault(module, {})
    for path in set(paths) - entries.keys():
        entries[path] = _Entry(file_hash(path), is_cached=True, is_read_at_import=True)


def forget(module: str, keep_cached: bool = False) -> None:
    entries = _entries.pop(module, {})
    if keep_cached:
        cached = (path for path in entries if entries[path].is_cached)
        _entries[module] = {path: replace(entries[path], is_kept=True) for path in cached}


def start_reporting() -> None:
    """For a worker, whose parent needs to know what it opens."""
    start_recording()
    _is_reporting.set()


def take_accesses() -> list[Access]:
    """Those since the last call, less temporary files that are gone."""
    accesses = [_unreported.pop(0) for _ in range(len(_unreported))]
    return [access for access in accesses if os.path.exists(access.path)]  # noqa: PTH110 (it never raises)


def add_accesses(accesses: Iterable[Access]) -> None:
    """Those of a worker."""
    for module, path, content in accesses:
        entries = _entries.setdefault(module, {})
        if content is None or path not in entries or entries[path].is_kept:
            entries[path] = _Entry(content, is_cached=False)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or getattr(_thread, "is_in_hook", False):
        return
    _thread.is_in_hook = True  # hashing a file opens it
    try:
        names, is_written = _files_of_event(event, arguments)
        for name in names:
            # An error here would be raised in the code that opens the file, in place of that code's own.
            with suppress(OSError, ValueError):
                if isinstance(name, str | bytes | os.PathLike):
                    _record(os.fsdecode(name), is_written)
    finally:
        _thread.is_in_hook = False


def _files_of_event(event: str, arguments: tuple[Any, ...]) -> tuple[list[Any], bool]:
    """What may be the names of files, and whether they are being written."""
    if event == "open":
        return [arguments[0]], bool(arguments[2] & _WRITING)
    if event == "os.rename":
        return [arguments[1]], True
    if event == "import":  # it names the file of a compiled module
        return [arguments[1]], False
    if event == "subprocess.Popen":  # a program and its script; later arguments are often outputs
        command = arguments[1]
        return list(command[:2]) if isinstance(command, list | tuple) else [], False
    return [arguments[0]], False


def _record(name: str, is_written: bool) -> None:
    if name.endswith(".pyc") and not is_written:
        name = source_from_cache(name)
    path = Path(os.path.abspath(name))  # noqa: PTH100 (a link keeps the name by which the code knows it)
    if not is_users(path) or not (is_written or path.is_file()):
        return
    content = cache(lambda: None if is_written else file_hash(path))
    for module in _calling_modules():
        entries = _entries.setdefault(module, {})
        entry = entries.get(path)
        if entry is None or entry.is_kept or (is_written and entry.hash):
            is_at_import = _is_importing() or bool(entry and entry.is_read_at_import)
            entries[path] = _Entry(content(), is_cached=not is_written, is_read_at_import=is_at_import)
            if _is_reporting.is_set():
                _unreported.append(Access(module, path, content()))
        elif path.suffix != ".py" and not entry.is_read_at_import:
            entry.is_cached = False  # it is opened again and again, so the next use will show it too


def _is_importing() -> bool:
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    return any(frame.f_code.co_name == "_find_and_load" for frame in frames)


def _calling_modules() -> set[str]:
    """The user's modules on the stack that this package has called, and not the program that called it."""
    called: set[str] = set()
    outer: set[str] = set()
    for frame, _ in walk_stack(sys._getframe()):
        name = str(frame.f_globals.get("__name__"))
        file = frame.f_globals.get("__file__")
        is_own = is_users(Path(file)) if file else name == "__main__"
        # An installed wrapper is not charged with the files of the environment inside it.
        is_named_library = name in _named_modules and not outer
        if name.partition(".")[0] == _PACKAGE.name:
            called |= outer
        elif is_own or is_named_library:
            outer.add(file or name)
        elif frame.f_code.co_name == "<module>" and file and name != "__main__":
            return outer  # a library reads its own settings as it is imported
        elif name == "threading" and not called:
            return outer  # a thread that the user's code started
    return called
