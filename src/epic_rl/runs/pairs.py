"""name=value pairs, as --set and --task take them."""

import tomllib
from collections.abc import Iterable
from typing import Any

from epic_rl.errors import InputError


def parse_pairs(pairs: Iterable[str], flag: str) -> dict[str, Any]:
    """Each value is read as TOML, or else kept as text, so that a word needs no quotes."""
    parsed = {}
    for pair in pairs:
        name, _, text = (part.strip() for part in pair.partition("="))
        if not (name and text):
            raise InputError(f"{flag} cannot be {pair[:80]!r}: write it as name=value.")
        try:
            parsed[name] = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            if text[0] in "[{":
                raise InputError(f"{flag} {name}: {text[:80]!r} is not a valid TOML list or table.") from None
            parsed[name] = {"true": True, "false": False}.get(text.lower(), text)
    return parsed
