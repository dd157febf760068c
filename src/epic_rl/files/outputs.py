"""Files that a command writes at a path of the user's choosing: pages, figures, models and videos.

Each carries a checksum of itself in a comment. A command replaces a file only if that checksum holds, so it
never replaces one that something else wrote or edited.
"""

import hashlib
import os
import re
from pathlib import Path

from epic_rl.errors import InputError
from epic_rl.files.archive import write_atomically
from epic_rl.files.migrations.outputs import is_unstamped_output

_LABEL = b"Written by epic-rl, checksum "
_DIGITS = 16
_BLANK_STAMP = _LABEL + b"0" * _DIGITS
_STAMP = re.compile(re.escape(_LABEL) + b"[0-9a-f]{%d}" % _DIGITS)


def output_path(name: str | Path, suffixes: tuple[str, ...]) -> Path:
    """Checked before the work, so that none is done for nothing."""
    path = Path(name)
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"{path} must be a file whose name ends in {' or '.join(suffixes)}.")
    require_replaceable(path)
    return path


def require_replaceable(path: Path) -> None:
    if os.path.lexists(path) and not _is_replaceable(path):
        raise InputError(
            f"{path} already exists, and is not as this command wrote it. Choose another name, or move it."
        )


def write_output(path: Path, content: bytes) -> None:
    require_replaceable(path)
    blank = _with_comment(content, _BLANK_STAMP, path.suffix.lower())
    before, _, after = blank.rpartition(_BLANK_STAMP)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, before + _stamp_for(before + after) + after)


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    content = path.read_bytes()
    if not content:  # such as a temporary file that was made to be written
        return True
    stamp = _STAMP.match(content, max(content.rfind(_LABEL), 0))
    if stamp is None:
        return is_unstamped_output(path)
    return stamp[0] == _stamp_for(content[: stamp.start()] + content[stamp.end() :])


def _stamp_for(content: bytes) -> bytes:
    return _LABEL + hashlib.sha256(content).hexdigest()[:_DIGITS].encode()


def _with_comment(content: bytes, comment: bytes, suffix: str) -> bytes:
    """The comment goes last, so that no offset in the file moves. It is shorter than 127 bytes."""
    size = len(comment)
    match suffix:
        case ".html" | ".htm" | ".svg":
            return content + b"\n<!-- " + comment + b" -->\n"
        case ".c" | ".h":
            return content + b"/* " + comment + b" */\n"
        case ".pdf":
            body, keyword, end = content.rpartition(b"startxref")
            return body + b"% " + comment + b"\n" + keyword + end
        case ".onnx":  # the model's doc_string, which is field 6
            return content + bytes([0x32, size]) + comment
        case ".gif":  # a comment extension, before the trailer
            return content.removesuffix(b";") + bytes([0x21, 0xFE, size]) + comment + b"\0;"
        case ".mp4":  # a free box, whose size counts its header
            return content + (8 + size).to_bytes(4, "big") + b"free" + comment
        case ".webm":  # a Void element
            return content + bytes([0xEC, 0x80 | size]) + comment
    raise ValueError(f"There is no way to put a comment in a {suffix} file.")
