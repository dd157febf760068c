"""Arrays with a JSON description in one safetensors file: versioned, checksummed, written atomically."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from epic_rl import limits
from epic_rl.errors import InputError, describe

FORMAT = 1  # of all that a run or a study stores
# One key, because safetensors writes several in an order that changes from run to run.
_KEY = "epic_rl"
_SIGNS_OF_DAMAGE = (
    SafetensorError,
    ValueError,
    LookupError,
    TypeError,
    AssertionError,
    RecursionError,
    AttributeError,  # from safetensors, for a type of number that NumPy lacks
)


Archive = tuple[dict[str, np.ndarray], dict[str, Any]]  # arrays, and their description


def require_known_format(version: Any, path: Path) -> None:
    if type(version) is not int or not 1 <= version <= FORMAT:
        raise InputError(
            f"{path} has format {version!r}, but this release reads up to {FORMAT}. Upgrade epic-rl."
        )


def rename_durably(source: Path, target: Path) -> None:
    """A new name can be lost in a power cut until its folder is synced too."""
    source.replace(target)
    # Some systems cannot open or sync a folder, and the rename has happened all the same.
    with suppress(PermissionError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):
                raise
        finally:
            os.close(folder)


@contextmanager
def named_in_errors(path: Path) -> Iterator[None]:
    """The error of a full disk names no file, and that of a draft names one that the user never asked for."""
    try:
        yield
    except OSError as error:
        if error.errno:
            error.filename = str(path)
        raise


def write_atomically(path: Path, content: bytes, keep_old_as: Path | None = None) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with named_in_errors(path), partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if keep_old_as and path.exists():
            rename_durably(path, keep_old_as)
        rename_durably(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _checksum(arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def encode(arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format": FORMAT, "description": description, "sha256": _checksum(contiguous, description)}
    return bytes(save(contiguous, {_KEY: json.dumps(header)}))


def read_archive(path: Path) -> Archive:
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    limits.require_file(path, limits.ARCHIVE_BYTES)
    with damage_reported(path):
        with safe_open(path, framework="numpy") as file:
            header = json.loads(file.metadata()[_KEY])
            require_known_format(header["format"], path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if header["sha256"] != _checksum(arrays, header["description"]):
            raise ValueError("its checksum does not match")
        return arrays, header["description"]


def read_description(path: Path) -> dict[str, Any]:
    """Without the arrays, and so unchecked. It is empty for a file that is not an archive."""
    with suppress(*_SIGNS_OF_DAMAGE), safe_open(path, framework="numpy") as file:
        return dict(json.loads(file.metadata()[_KEY])["description"])
    return {}


@contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise InputError(
            f"{path} is damaged, or is not from epic-rl ({describe(error)}). Restore it from a copy."
        ) from None
