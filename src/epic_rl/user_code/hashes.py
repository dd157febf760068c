"""Short hashes of files. They ignore where a file lies, and the line endings that a checkout gives it."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

_DIGITS = 12
_CHUNK_BYTES = 2**20


def digest(parts: Iterable[bytes]) -> str:
    running = hashlib.sha256()
    for part in parts:
        running.update(part)
    return running.hexdigest()[:_DIGITS]


def hash_of(files: Iterable[Path]) -> str | None:
    """One hash for several files, in any order."""
    contents = sorted(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    return digest(contents) if contents else None


def file_hash(path: Path) -> str | None:
    """None if the file cannot be read. A large file is never held in memory whole."""
    try:
        with path.open("rb") as file:
            # To end each chunk with a whole line keeps a line ending in one piece.
            chunks = iter(lambda: file.read(_CHUNK_BYTES) + file.readline(_CHUNK_BYTES), b"")
            return digest(chunk.replace(b"\r\n", b"\n") for chunk in chunks)
    except OSError:
        return None
