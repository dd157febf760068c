"""Files of recorded episodes."""

import csv
from pathlib import Path


def log_of(columns):
    """Saves the columns, which are by name, in the working folder."""
    with Path("log.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return Path("log.csv")
