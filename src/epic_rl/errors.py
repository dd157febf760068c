"""The errors that users meet, each with a message that names the cause."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from sysconfig import get_path
from traceback import extract_tb

_LIBRARIES = (get_path("stdlib"), get_path("purelib"), get_path("platlib"))


class EpicError(Exception):
    """Base of every error that epic-rl raises on purpose."""


class InputError(EpicError, ValueError):
    """A setting, argument or file cannot be used."""


class EpisodeError(EpicError):
    """An environment raised, hung, died or returned a value that is not finite."""


class DivergenceError(EpicError):
    """An update produced weights that are not finite."""


def unknown(kind: str, name: str, known: Iterable[str], prefix: str = "") -> InputError:
    """An error for a mistyped name, with the nearest known one."""
    by_lower_case = {option.lower(): prefix + option for option in sorted(known)}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        remedy = f"Did you mean {by_lower_case[nearest[0]]!r}?"
    elif by_lower_case:
        remedy = f"Choose from: {', '.join(list(by_lower_case.values())[:40])}."
    else:
        remedy = "There are none to choose from."
    return InputError(f"Unknown {kind} {prefix + name!r}. {remedy}")


def describe(error: BaseException) -> str:
    """Someone else's exception on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:500].rstrip(".:")


def located(error: BaseException) -> str:
    """As `describe`, with the last line of the user's code that it passed through, or else of a library."""
    ours = str(Path(__file__).parent)
    frames = [f for f in extract_tb(error.__traceback__) if not f.filename.startswith((ours, "<frozen"))]
    frames = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)] or frames
    return describe(error) + (
        f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    )


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"This needs {module}, which is not installed. In the clone, run: pip install '.[{extra}]'"
        )
