"""Where `epic-adaptive` stood once it had used the CPU time of a `multitask` run."""

from statistics import mean

from benchmarks.adaptive import CURVE_POINTS, STEPS
from benchmarks.tables import read_table, record


def rows_of(table, family, case):
    return [row for row in read_table(table) if (row["family"], row["case"]) == (family, case)]


def against(family, theirs):
    seconds = mean(float(row["cpu_seconds"]) for row in theirs)
    # The processors differ, so ours is charged at the pace of its slowest run.
    slowest = max(float(row["cpu_seconds"]) for row in rows_of("adaptive", family, "adaptive"))
    part = min(int(CURVE_POINTS * seconds / slowest), CURVE_POINTS)
    ours = mean(float(row[str(part)]) for row in rows_of("adaptive_curves", family, "adaptive"))
    figures = {"cpu_seconds": seconds, "steps": part * STEPS[family] // CURVE_POINTS, "return": ours}
    short = next(iter(rows_of("adaptive", family, "adaptive-short")), {})
    figures |= {"short_return": short.get("heldout_return"), "short_seconds": short.get("cpu_seconds")}
    figures |= {"case": theirs[0]["case"], "multitask_steps": theirs[0]["env_steps"]}
    return figures | {"multitask_return": mean(float(row["heldout_return"]) for row in theirs)}


def compare(family):
    """Against the longest run, with or without a GRU, whichever returned more."""
    longest = [
        rows_of("adaptive", family, f"{case}-long") or rows_of("adaptive", family, case)
        for case in ("multitask", "multitask-gru")
    ]
    contests = [against(family, theirs) for theirs in longest if theirs]
    record("equal_cpu", {"family": family}, max(contests, key=lambda each: each["multitask_return"]))


if __name__ == "__main__":
    for family in STEPS:
        compare(family)
