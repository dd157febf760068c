"""Judge the paper's claims from the rows of `benchmarks.experiments`."""

from statistics import mean

import numpy as np
from scipy import stats

from benchmarks.experiments import EXPERIMENTS, MODEL_BASED, NATURAL_GRADIENT, WORLD_POLICIES
from benchmarks.lives import untrained_return
from benchmarks.tables import RESULTS, read_table, record

MEASURES = ("mean_action", "sampled", "life")
_AGAINST_BASELINES = [
    (ours, other) for ours in WORLD_POLICIES[:3] for other in (*NATURAL_GRADIENT, *MODEL_BASED, "multitask")
]
_MEMORY = [(f"N={size}", "N=5") for size in (10, 25, 50, "auto")] + [
    (f"N={size}", "N=50") for size in (10, 25)
]
# By experiment, the measure that decides and the contests.
CONTESTS = {name: ("mean_action", _AGAINST_BASELINES) for name, each in EXPERIMENTS.items() if each.steps} | {
    "sac": (
        "life",
        [("epicg-sac", "epicg"), *((ours, "multitask") for ours in ("epicg-sac", *WORLD_POLICIES[:3]))],
    ),
    "regulariser": ("life", [("weight=0.0001", "weight=0"), ("weight=1", "weight=0")]),
    "memory": ("life", _MEMORY),
    "robots-cpu": ("mean_action", [(ours, other) for ours in WORLD_POLICIES[:2] for other in MODEL_BASED]),
}
# The cases that a contest takes from other experiments, whose runs cost about the same CPU time.
_BORROWED = {"robots-cpu": {"robots": ("epicg", "epic", "multitask"), "robots-short": MODEL_BASED}}


def effect(differences):
    """The mean over families of each one's mean over seeds, and its 95% interval, by Welch's t."""
    value, counts = mean(map(mean, differences)), np.array([len(each) for each in differences])
    variances = np.array([np.var(each, ddof=1) for each in differences]) / counts / len(differences) ** 2
    if not variances.any():
        return value, value, value
    freedom = variances.sum() ** 2 / np.sum(variances**2 / (counts - 1))
    return value, *stats.t.interval(0.95, freedom, value, np.sqrt(variances.sum()))


def verdict(low, high):
    if low > 0 or high < 0:
        return "wins" if low > 0 else "loses"
    return f"no effect larger than {np.ceil(max(-low, high)):.0f}%"


def returns_of(experiment, measure):
    """By family, case and seed."""
    found, borrowed = {}, _BORROWED.get(experiment, {})
    for row in read_table("paper"):
        if row["experiment"] == experiment or row["case"] in borrowed.get(row["experiment"], ()):
            found.setdefault(row["family"], {}).setdefault(row["case"], {})[row["seed"]] = float(row[measure])
    return found


def _untrained(family):
    if not any(row["family"] == family for row in read_table("paper_untrained")):
        record("paper_untrained", {"family": family}, {"return": untrained_return(family)})
    return next(float(row["return"]) for row in read_table("paper_untrained") if row["family"] == family)


def differences(experiment, measure, one, other, relative=True):
    """For each family, seed by seed, in return or in percent of the best gain over an untrained policy."""
    found = {}
    for family, cases in returns_of(experiment, measure).items():
        gain = max(mean(seeds.values()) for seeds in cases.values()) - _untrained(family)
        seeds = sorted(cases.get(one, {}).keys() & cases.get(other, {}).keys())
        if len(seeds) > 1:
            unit = gain / 100 if relative else 1
            found[family] = [(cases[one][seed] - cases[other][seed]) / unit for seed in seeds]
    return found


def _worded(differences):
    return "{:+z.1f}% [{:z.1f}, {:z.1f}]".format(*effect(list(differences)))


def judge(experiment, deciding, one, other):
    found = {measure: differences(experiment, measure, one, other) for measure in MEASURES}
    if not (paired := list(found[deciding].values())):
        return
    key = {"experiment": experiment, "one": one, "other": other}
    figures = {measure: _worded(each.values()) for measure, each in found.items()}
    figures |= {"families": len(paired), "verdict": verdict(*effect(paired)[1:])}
    record("paper_claims", key, figures)
    for family, seeds in differences(experiment, deciding, one, other, relative=False).items():
        own = {"percent": _worded([found[deciding][family]]), "return": _worded([seeds]).replace("%", "")}
        record("paper_family_effects", key | {"family": family}, own)


def judge_transfer():
    """By the mean return while the later tasks are learned, in units of return."""
    with_transfer, pairs = {}, {}
    for row in read_table("paper"):
        with_transfer[row["experiment"], row["family"], row["case"], row["seed"]] = row["practice"]
    for row in read_table("paper_no_transfer"):
        key = (row["experiment"], row["family"], row["case"])
        pairs.setdefault(key, []).append((float(with_transfer[*key, row["seed"]]), float(row["practice"])))
    for (_, family, method), seeds in pairs.items():
        on, off = np.transpose(seeds)
        figures = {"seeds": len(seeds), "on": on.mean(), "off": off.mean()}
        figures["gain"] = "{:+z.0f} [{:z.0f}, {:z.0f}]".format(*effect([on - off]))
        record("paper_transfer", {"family": family, "method": method}, figures)


if __name__ == "__main__":
    for table in ("paper_claims", "paper_family_effects"):
        (RESULTS / f"{table}.csv").unlink(missing_ok=True)
    for name, (deciding, contests) in CONTESTS.items():
        for pair in contests:
            judge(name, deciding, *pair)
    judge_transfer()
