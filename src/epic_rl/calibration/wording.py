"""What a calibration found, in sentences."""

import json
from collections.abc import Mapping
from typing import Any

_ARTICLES = {"lag": "A lag", "delay": "A delay", "offset": "A sensor's offset"}


def judgement(result: Mapping[str, Any]) -> list[str]:
    paragraphs = (
        ["The errors that remain look like noise."] if result["adequate"] else _flaw(result["missing"])
    )
    if names := result["unidentified"]:
        paragraphs.append(
            f"The logs do not pin down {', '.join(names)}: other values or combinations predict "
            "as well. The family keeps the combinations that the logs do show."
        )
    if names := result["not_fitted"]:
        paragraphs.append(
            f"No replay can show {', '.join(names)}, so the family keeps them as they were stated."
        )
    return paragraphs


def _flaw(missing: list[dict[str, Any]]) -> list[str]:
    opening = "The errors show that the simulator lacks something, so its estimates must not be trusted."
    if not missing:
        return [f"{opening} No delay, lag or offset explains them. Look for physics that it leaves out."]
    best, *others = missing
    lines = ", ".join(f"{name} = {inline_toml(value)}" for name, value in best["settings"].items())
    paragraphs = [f"{opening} {_removes(best)}. To fit it, add {lines} and calibrate again."]
    return paragraphs + [f"{_removes(each)} instead." for each in others]


def _removes(effect: Mapping[str, Any]) -> str:
    return f"{_ARTICLES[effect['effect']]} would remove {effect['error_removed']:.0%} of the errors"


def inline_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{key} = {inline_toml(each)}' for key, each in value.items())} }}"
    return json.dumps(value)
