"""The medians over seeds, and epic-rl's ratios to them."""

from collections import defaultdict
from math import inf, isfinite
from statistics import median

from benchmarks.tables import read_table, record

_FIGURES = ("steps_a_second", "seconds_to_target", "steps_to_target", "compile_seconds", "peak_megabytes")


def record_medians():
    groups = defaultdict(list)
    for row in read_table("peers"):
        groups[row["family"], row["library"], row["setup"]].append(row)
    # A run that never met the target counts as the slowest.
    medians = {
        key: {name: median(float(row[name] or inf) for row in rows) for name in _FIGURES}
        for key, rows in groups.items()
    }
    for (family, library, setup), rows in groups.items():
        own, ours = medians[family, library, setup], medians.get((family, "epic-rl", "default"))
        figures = own | dict.fromkeys(("times_faster", "times_sooner", "limit", "share_of_limit"), inf)
        if library == "epic-rl":
            figures["limit"] = median(float(row["limit"]) for row in rows)
            figures["share_of_limit"] = median(
                float(row["steps_a_second"]) / float(row["limit"]) for row in rows
            )
        elif ours:
            figures["times_faster"] = ours["steps_a_second"] / own["steps_a_second"]
            soonest = min(
                each["seconds_to_target"] for key, each in medians.items() if key[:2] == (family, "epic-rl")
            )
            figures["times_sooner"] = own["seconds_to_target"] / soonest
        known = {name: value if isfinite(value) else None for name, value in figures.items()}
        record("peers_medians", {"family": family, "library": library, "setup": setup}, known)
