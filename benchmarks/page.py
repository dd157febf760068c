"""Rewrite the tables of docs/results.md from benchmarks/results.

A table in the page follows a comment that names its file and maps its headings to columns:
    <!-- speed: Family=family; Ratio=ratio -->
`by COLUMN` after the name gives a row for each value. A column may then be `mean C`, `min C`,
`max C` or `count C`. `where COLUMN PATTERN` keeps the rows that match.
"""

import csv
import re
from itertools import groupby
from statistics import mean

from benchmarks.tables import ROOT

PAGE = ROOT / "docs" / "results.md"
TABLE = re.compile(
    r"(?P<comment><!-- (?P<name>\w+)(?: by (?P<by>\w+))?(?: where (?P<where>\w+) (?P<pattern>\S+))?: "
    r"(?P<columns>.+) -->\n)(?:\|.*\n)*"
)
SUMMARIES = {"mean": mean, "min": min, "max": max, "count": len}


def cell(rows: list[dict[str, str]], column: str) -> str:
    summary, _, name = column.rpartition(" ")
    texts = [row[name] for row in rows if row[name]]
    if not texts:
        return ""
    try:
        value = SUMMARIES[summary or "mean"]([float(text) for text in texts])
    except ValueError:
        return texts[0]
    digits = 0 if value == round(value) or abs(value) >= 1000 else 1 if abs(value) >= 10 else 3
    return f"{value:,.{digits}f}"


def table(match: re.Match[str]) -> str:
    path = ROOT / "benchmarks" / "results" / f"{match['name']}.csv"
    rows = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
    if match["where"]:
        rows = [row for row in rows if re.fullmatch(match["pattern"], row[match["where"]])]
    groups = [list(same) for _, same in groupby(rows, lambda row: row[match["by"]] if match["by"] else row)]
    columns = dict(pair.rsplit("=", 1) for pair in match["columns"].split("; "))
    body = [[cell(group, column) for column in columns.values()] for group in groups]
    lines = [list(columns), ["---"] * len(columns), *body]
    return match["comment"] + "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table, PAGE.read_text()))
