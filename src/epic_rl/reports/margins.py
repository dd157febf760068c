"""The page of a controller's margins: each required figure against each quantity."""

import io
from collections.abc import Mapping
from typing import Any

from epic_rl.certificates.claims import Claims
from epic_rl.reports.figures import PALETTE, drawing
from epic_rl.reports.page import rendered

_BLUE, _ORANGE = PALETTE[:2]
_FIGURES = {"heldout": ("Mean return", "lower"), "failure": ("Share that fails", "upper")}


def margins_page(result: Mapping[str, Any], claims: Claims) -> bytes:
    required = {"heldout": claims.require, "failure": claims.require_failure}
    pictures = {
        name: {
            _FIGURES[kind][0]: _picture(name, found, kind, level)
            for kind, level in required.items()
            if level is not None
        }
        for name, found in result["margins"].items()
    }
    return rendered("margins.html", result=result, pictures=pictures)


def _picture(name: str, found: Mapping[str, Any], kind: str, required: float) -> bytes:
    label, side = _FIGURES[kind]
    tried = sorted(
        (each for each in found["tried"] if each[kind][side] is not None), key=lambda each: each["value"]
    )
    svg = io.BytesIO()
    with drawing(svg, name, label, (4.4, 3.2)) as axes:
        if found["high"] is not None:
            axes.axvspan(found["low"], found["high"], color=_BLUE, alpha=0.1, linewidth=0)
        axes.axhline(required, color="black", linestyle="--", linewidth=1, label="Required")
        for has_passed, colour, marker in ((True, _BLUE, "o"), (False, _ORANGE, "X")):
            own = [each for each in tried if (each["verdict"] == "pass") == has_passed]
            values = [each["value"] for each in own]
            measured = [each[kind]["measured"] for each in own]
            axes.plot(values, measured, marker, color=colour, label="Passed" if has_passed else "Did not")
            axes.vlines(values, measured, [each[kind][side] for each in own], color=colour, linewidth=1)
        axes.figure.legend(loc="outside upper center", ncols=3)
    return svg.getvalue()
