"""Printing on a console that cannot show every character."""

import codecs
import io
import sys
import unicodedata

_HANDLER = "epic_rl.spell_out"
_SYMBOLS = {"≥": ">=", "≤": "<=", "−": "-", "–": "-", "×": "x", "·": "*", "±": "+/-", "²": "^2", "’": "'"}
_SYMBOLS |= {"λ": "lambda"}  # Unicode's name for it has no b


def spell_out_what_cannot_be_encoded() -> None:
    codecs.register_error(_HANDLER, _spelt_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_HANDLER)


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    characters = error.object[error.start : error.end]
    return "".join(map(_in_ascii, characters)), error.end


def _in_ascii(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    name = unicodedata.name(character, "")
    if name.startswith("GREEK"):
        return name.split()[-1].lower()
    return character.encode("ascii", "backslashreplace").decode()
