"""The user's files that shape what an environment or a controller does, each with its hash."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple
from xml.etree import ElementTree

from epic_rl.errors import InputError
from epic_rl.user_code import recording
from epic_rl.user_code.hashes import digest, file_hash, hash_of
from epic_rl.user_code.imports import (
    file_of,
    imported_files,
    is_users_module,
    record_earlier_reads,
    root_of,
    source_files,
)
from epic_rl.user_code.literals import files_named_in


class Fingerprint(NamedTuple):
    """What a run keeps, to tell later whether its files have changed."""

    hash: str | None  # of all of them
    declared: str | None  # of the modules and the models, which are known before any episode
    opened: Mapping[str, str]  # the hash of each of the others, by its name


class UserFiles:
    """Some loaded modules, all that they import or open, and files that settings name.

    It grows as the code runs, here or in a worker, so make it before the episodes and ask for its hashes
    after them. A file that the code itself writes is an output, and is left out.
    """

    def __init__(
        self, modules: Iterable[str], models: Iterable[Path] = (), named: Iterable[Path] = ()
    ) -> None:
        modules = [name for name in dict.fromkeys(modules) if name in sys.modules]
        models, named = list(models), list(named)
        self._given = (modules, models, named)
        self.root = next(filter(None, map(root_of, modules)), Path.cwd())
        sources = [file for name in modules for file in source_files(name).values()]
        self._model_names = _model_names(list(models))
        self._declared = list(dict.fromkeys([*sources, *self._model_names]))
        self._declared_hash = hash_of(self._declared)
        self._hashes: dict[Path, str | None] = {}
        self._written: set[Path] = set()
        self._modules = [name for name in modules if not file_of(name)]  # as the recording knows them
        for name in modules:
            recording.record_module(name)
        imported = [file for name in modules for file in imported_files(name).values()]
        for module in [*self._modules, *map(str, imported)]:
            recording.forget(module, keep_cached=True)
        for file in imported:
            record_earlier_reads(file)
        for file in [*self._declared, *sorted(imported), *named]:
            self._add(file, file_hash(file))

    @classmethod
    def joined(cls, parts: Sequence["UserFiles"], named: Iterable[str]) -> "UserFiles":
        """Of several environments, and of some further files."""
        given = [part._given for part in parts]
        files = [file for _, models, own in given for file in (*models, *own)]
        return cls([name for modules, _, _ in given for name in modules], named=[*files, *map(Path, named)])

    def paths(self) -> list[Path]:
        """The first module's own file comes first."""
        return list(self._inputs())

    def hashes(self) -> dict[str, str]:
        """Each file's hash when it was first read, by its path from the first module's folder."""
        return {self._name(path): content for path, content in self._inputs().items()}

    @property
    def hash(self) -> str | None:
        return self.fingerprint().hash

    def fingerprint(self) -> Fingerprint:
        opened = {path: content for path, content in self._inputs().items() if path not in self._declared}
        parts = sorted(f"{path.name}:{content};" for path, content in opened.items())
        whole = digest(part.encode(errors="replace") for part in [str(self._declared_hash), *parts])
        return Fingerprint(
            hash=whole if opened else self._declared_hash,
            declared=self._declared_hash,
            opened={self._name(path): content for path, content in opened.items()},
        )

    def differs_from(self, earlier: Fingerprint) -> bool:
        """File by file, since one that only rare episodes open may not have been opened yet."""
        if earlier.declared not in (None, self._declared_hash):
            return True
        inputs = self._inputs()
        for name, content in earlier.opened.items():
            path = self.root / name
            if path in self._written:
                continue
            # From another working folder, the code finds another file of the same name.
            found = [path] if path in inputs else [each for each in inputs if each.name == path.name]
            if content not in ([inputs[each] for each in found] or [str(file_hash(path))]):
                return True
        return False

    def include(self, earlier: Fingerprint) -> None:
        """The files that an earlier process saw opened, as they are now."""
        for name in earlier.opened:
            self._add(self.root / name, file_hash(self.root / name))

    def edited(self) -> list[str]:
        """The names of the files that have changed since they were first read."""
        return [self._name(path) for path, content in self._inputs().items() if file_hash(path) != content]

    def _inputs(self) -> dict[Path, str]:
        for module in self._modules:  # the list grows as modules are found
            for path, content in recording.opened_by(module).items():
                if content is None:
                    self._written.add(path)
                else:
                    self._add(path, content)
        return {
            path: content
            for path, content in self._hashes.items()
            if content and path not in self._written and path.is_file()
        }

    def _add(self, path: Path, content: str | None) -> None:
        if path in self._hashes:
            return
        self._hashes[path] = content
        if path.suffix == ".py":
            self._modules.append(str(path))
            dependencies = files_named_in(path) if recording.is_users(path) else []
        else:
            dependencies = _mjcf_assets(path)
        for dependency in filter(recording.is_users, dependencies):
            self._add(dependency, file_hash(dependency))

    def _name(self, path: Path) -> str:
        if path in self._model_names:
            return self._model_names[path]
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()


def _model_names(files: list[Path]) -> dict[Path, str]:
    """A run plays its own copy of a model, so a name must not depend on where the files lie."""
    if not files:
        return {}
    root = os.path.commonpath([file.parent for file in files])
    return {file: f"family-model/{file.relative_to(root).as_posix()}" for file in files}


def modules_of(code: Any) -> list[str]:
    """The module that defines a function, a class or an object, and those of its base classes."""
    while isinstance(code, partial):
        code = code.func
    code = getattr(code, "__self__", code)  # a method stands for its object
    own = getattr(code, "__module__", None) or type(code).__module__
    bases = (code if isinstance(code, type) else type(code)).__mro__
    users = [base.__module__ for base in bases if is_users_module(base.__module__)]
    return list(dict.fromkeys([own, *users]))


def patches_of(code: Any) -> dict[str, str]:
    """The methods of a class that another module of the user's has replaced, each with that module."""
    patches = {}
    for base in getattr(code, "__mro__", ()):
        for name, method in vars(base).items():
            module = method.__globals__.get("__name__", "") if isinstance(method, FunctionType) else ""
            if module != base.__module__ and (module == "__main__" or is_users_module(module)):
                patches[f"{base.__name__}.{name}"] = module
    return patches


def _mjcf_assets(path: Path) -> list[Path]:
    """MuJoCo opens these itself. Any other file has none."""
    if path.suffix.lower() in (".xml", ".mjcf"):
        with suppress(OSError, ElementTree.ParseError, InputError), path.open("rb") as file:
            _, root = next(ElementTree.iterparse(file, events=("start",)))
            if root.tag == "mujoco":
                from epic_rl.envs.robots.mjcf import model_files

                return model_files(str(path))
    return []
