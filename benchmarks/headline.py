"""The README's ratios with their intervals, from the rows of `benchmarks.adaptive` and `benchmarks.peers`."""

import math
from statistics import mean, median

from benchmarks.adaptive import STEPS
from benchmarks.claims import effect
from benchmarks.tables import RESULTS, read_table, record

SEEDS = ("0", "1", "2")
CONTROLS = ("multitask", "multitask-gru")


def ratio(log_ratios):
    """The geometric mean over families, each a list with an entry for each seed, and its 95% interval."""
    return "{:.2f} [{:.2f}, {:.2f}]".format(*map(math.exp, effect(log_ratios)))


def log_ratios(numerators, denominators):
    return [math.log(above / below) for above, below in zip(numerators, denominators, strict=True)]


def by_seed(table, column, **wanted):
    """A figure for each seed, or None unless all three have one."""
    rows = [row for row in read_table(table) if wanted.items() <= row.items() and row[column]]
    found = {row["seed"]: float(row[column]) for row in rows}
    return [found[seed] for seed in SEEDS] if found.keys() >= {*SEEDS} else None


def returns_at_equal_steps():
    every_family = []
    for family, steps in STEPS.items():
        ours = by_seed("adaptive", "heldout_return", family=family, case="adaptive")
        controls = {
            case: by_seed("adaptive", "heldout_return", family=family, case=case) for case in CONTROLS
        }
        if not any(controls.values()):
            continue
        best = max(filter(controls.get, controls), key=lambda case: mean(controls[case]))
        every_family.append(log_ratios(ours, controls[best]))
        figures = {"steps": steps, "ours": mean(ours)}
        figures |= {case: returns and mean(returns) for case, returns in controls.items()}
        record("headline_returns", {"family": family}, figures | {"ratio": ratio(every_family[-1:])})
    blank = dict.fromkeys(("steps", "ours", *CONTROLS))
    record("headline_returns", {"family": f"All {len(every_family)}"}, blank | {"ratio": ratio(every_family)})


def seconds_to_target(family):
    """Each side's quickest setup among those that met the target on every seed."""
    setups = {(row["library"], row["setup"]) for row in read_table("peers") if row["family"] == family}
    seconds = {
        (library, setup): by_seed("peers", "seconds_to_target", family=family, library=library, setup=setup)
        for library, setup in setups
    }
    ranked = sorted(filter(seconds.get, seconds), key=lambda key: median(seconds[key]))
    ours = next(key for key in ranked if key[0] == "epic-rl")
    theirs = next(key for key in ranked if key[0] != "epic-rl")
    figures = {"our_setup": ours[1], "ours": median(seconds[ours])}
    figures |= {"peer": " ".join(theirs), "theirs": median(seconds[theirs])}
    figures |= {"ratio": ratio([log_ratios(seconds[theirs], seconds[ours])])}
    record("headline_speed", {"family": family}, figures)


if __name__ == "__main__":
    (RESULTS / "headline_returns.csv").unlink(missing_ok=True)
    returns_at_equal_steps()
    for name in {row["family"] for row in read_table("peers")}:
        seconds_to_target(name)
