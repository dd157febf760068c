"""Rewrite the tables of the docs from benchmarks/results.

A table in a page follows a comment that names its file and maps its headings to columns:
    <!-- speed: Family=family; Ratio=ratio -->
`by COLUMN,COLUMN` after the name gives a row for each value. A column may then be `mean C`, `min C`,
`max C` or `count C`, and `C@NAME` takes the rows of that family, case, method or first contestant.
`where COLUMN PATTERN` keeps the rows that match. `kind` is the part of `case` before a colon.
"""

import re
from statistics import mean

from benchmarks.tables import ROOT, read_table

TABLE = re.compile(
    r"(?P<comment><!-- (?P<name>[\w-]+)(?: by (?P<by>\S+))?(?: where (?P<where>\w+) (?P<pattern>\S+))?: "
    r"(?P<columns>.+) -->\n)(?:\|.*\n)*"
)
CHOSEN_BY = ("family", "case", "method", "one")
SUMMARIES = {"mean": mean, "min": min, "max": max, "count": len}


def cell(rows: list[dict[str, str]], column: str) -> str:
    column, _, chosen = column.partition("@")
    summary, _, name = column.rpartition(" ")
    texts = [row[name] for row in rows if row[name] and chosen in ("", *map(row.get, CHOSEN_BY))]
    if not texts:
        return ""
    try:
        value = SUMMARIES[summary or "mean"]([float(text) for text in texts])
    except ValueError:
        return ", ".join(sorted(set(texts)))
    if abs(value) < 10:
        return f"{value:.3g}"
    return f"{value:,.{0 if value == round(value) or abs(value) >= 1000 else 1}f}"


def table(match: re.Match[str]) -> str:
    groups: dict[object, list[dict[str, str]]] = {}
    for index, row in enumerate(read_table(match["name"])):
        row["kind"] = row.get("case", "").partition(":")[0]
        if not match["where"] or re.fullmatch(match["pattern"], row[match["where"]]):
            key = tuple(row[name] for name in match["by"].split(",")) if match["by"] else index
            groups.setdefault(key, []).append(row)
    columns = dict(pair.rsplit("=", 1) for pair in match["columns"].split("; "))
    body = [[cell(group, column) for column in columns.values()] for group in groups.values()]
    lines = [list(columns), ["---"] * len(columns), *body]
    return match["comment"] + "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    for page in [*(ROOT / "docs").glob("*.md"), ROOT / "benchmarks" / "README.md"]:
        page.write_text(TABLE.sub(table, page.read_text()))
