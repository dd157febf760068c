"""Pickles for a machine that has copies of the user's files, under a scratch folder.

That folder mirrors this machine's whole paths, so files keep their places relative to one another.
"""

import io
import os
import pickle
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

_mirror = Path("/")  # in a worker, its scratch folder


def mirrored(path: str | Path, mirror: Path) -> Path:
    return mirror / Path(path).relative_to(Path(path).anchor)


def original(path: str | Path, mirror: Path) -> Path:
    """The inverse of `mirrored`, for a path that may lie elsewhere."""
    return Path("/", Path(path).relative_to(mirror)) if Path(path).is_relative_to(mirror) else Path(path)


@dataclass(frozen=True)
class Call:
    """Unpickling it gives the function's result."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class Relocator:
    """`places` are the whole paths of the files that travel, and of their folders."""

    def __init__(self, places: Collection[str]) -> None:
        self._places = places
        self._nested: dict[Any, tuple[Any, ...]] = {}

    def dumps(self, value: Any) -> bytes:
        """A plain `pickle.loads` reads it, and gives the copy's path wherever it named one of those."""
        relocator = self

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, each: Any) -> tuple[bool, bytes] | None:
                is_place = isinstance(each, str | Path) and str(each) in relocator._places
                return (isinstance(each, Path), os.fsencode(each)) if is_place else None

            def reducer_override(self, each: Any) -> Any:
                # It keeps a pickle of its own, which would hide its paths.
                if hasattr(type(each), "reduced_by"):
                    return relocator._reduced(each)
                return super().reducer_override(each)

        buffer = io.BytesIO()
        Pickler(buffer).dump(value)
        return pickle.dumps(Call(_loads, (buffer.getvalue(),)))

    def _reduced(self, value: Any) -> tuple[Any, ...]:
        if value not in self._nested:
            self._nested[value] = value.reduced_by(self.dumps)
        return self._nested[value]


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, place: tuple[bool, bytes]) -> str | Path:
        is_path, name = place
        copy = mirrored(os.fsdecode(name), _mirror)
        return copy if is_path else str(copy)


def _loads(pickled: bytes) -> Any:
    return _Unpickler(io.BytesIO(pickled)).load()


def enter_mirror(mirror: Path, working_folder: str, pickled: bytes) -> Any:
    """A worker's first act. It gives what was pickled."""
    global _mirror
    _mirror = mirror
    folder = mirrored(working_folder, mirror)
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    return pickle.loads(pickled)
