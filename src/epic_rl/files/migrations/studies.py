"""Built-in studies as earlier releases defined them.

study.json holds only fingerprints, so an unfinished study needs the file that it began with.
"""

from pathlib import Path

_DEFINITIONS = Path(__file__).parent / "builtin_studies"


def earlier_definitions(name: str) -> list[Path]:
    return sorted(_DEFINITIONS.glob(f"{name}.*.toml"))
