"""When two spellings of a label name the same machine."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import MAX_PREC, Context, Decimal

import numpy as np

# An exponent needs its sign, as spreadsheets write it, because 12e34 may be a hexadecimal serial number.
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]\d{1,3})?")
_ZERO_DECIMALS = re.compile(r"(?<=\d),00?$")
_ACCENT = re.compile("[\u0300-\u036f]")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PIECE = re.compile(r"\d+|\D+")
_IGNORED_CATEGORIES = ("Z", "Cc", "Cf", "Pc", "Pd", "Pi", "Pf")  # spaces, invisible marks, dashes and quotes
_IGNORED_MARKS = ".,:/#'\"−"
_EXACT = Context(prec=MAX_PREC)


def label_key(label: object) -> str:
    """Equal for two spellings of one name, such as "Tank-07" and "tank 7", or 7 and "7.0".

    It ignores letter case, accents, Unicode forms, spacing, punctuation between words and leading zeros.
    That errs on the safe side: to merge two machines loses a sample, but to split one invents a sample.
    """
    text = _TERMINAL_COLOUR.sub("", str(label))
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
        text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    text = _ZERO_DECIMALS.sub("", text.casefold().strip())
    if _NUMBER.fullmatch(text):
        return _number_key(text)
    pieces = (_number_key(piece) if piece.isdecimal() else _word_key(piece) for piece in _PIECE.findall(text))
    return " ".join(filter(None, pieces))


def label_numbers(labels: Sequence[str]) -> np.ndarray:
    """Numbers the machines from 0, in the order in which they first appear."""
    by_key: dict[str, int] = {}
    numbers = {label: by_key.setdefault(label_key(label), len(by_key)) for label in dict.fromkeys(labels)}
    return np.array([numbers[label] for label in labels])


def _number_key(text: str) -> str:
    return f"{_EXACT.normalize(Decimal(text)):f}"


def _word_key(text: str) -> str:
    return "".join(character for character in text if not _is_ignored(character))


def _is_ignored(character: str) -> bool:
    return character in _IGNORED_MARKS or unicodedata.category(character).startswith(_IGNORED_CATEGORIES)
