"""Comparisons and ONNX models from before they carried a checksum. A video of that time has no mark."""

import re
from pathlib import Path

_HEAD_BYTES = 1000
_COMPARISON_TITLE = re.compile(rb"<title>Comparison of \d+ runs: epic-rl report</title>")
_ONNX_PRODUCER = re.compile(rb"\x08.\x12\x07epic-rl", re.DOTALL)  # ir_version, and then producer_name


def is_unstamped_output(path: Path) -> bool:
    """Whether a file with no checksum is one that `report`, `study` or `export` wrote."""
    if path.suffix in (".svg", ".pdf"):
        return _is_figure_of_unstamped_page(path)
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return bool(_COMPARISON_TITLE.search(head) or _ONNX_PRODUCER.match(head))


def _is_figure_of_unstamped_page(figure: Path) -> bool:
    folder = figure.absolute().parent
    is_in_study = folder.name == "figures" and (folder.parent / "study.json").exists()
    stem = "report" if is_in_study else folder.name.removesuffix("-figures")
    page = folder.parent / f"{stem}.html"
    if not page.is_file():
        return is_in_study
    return is_unstamped_output(page) and b"Written by epic-rl" not in page.read_bytes()
