"""Run the paper's figures at their small size, keep their tables and pictures, and judge its claims."""

import argparse
import shutil

import numpy as np
from scipy import stats

import epic_rl
from benchmarks.tables import RESULTS, ROOT, RUNS, read_table, record
from epic_rl.reports.groups import chance_of_beating

PICTURES = ROOT / "docs" / "figures"
BASELINES = ("single-task", "ewc", "lpg-ftw", "vblrl", "t-hip-mdp", "continual-dreamer")
# A side is a method, with the value of the figure's swept setting after a space.
CONTESTS = {
    "baselines": (1, [(ours, other) for ours in ("epicg", "epic") for other in BASELINES]),
    "sac": (2, [("epicg-sac", "epicg")]),
    "regulariser": (3, [(f"{m} {weight}", f"{m} 0") for m in ("epicg", "epic") for weight in (0.0001, 1)]),
    "memory": (4, [(f"{m} {a}", f"{m} {b}") for m in ("epicg", "epic") for a, b in ((5, 50), (25, 5))]),
    "control-robots": (1, [("epic", "multitask")]),
    "control-adapted": (1, [("epic", "multitask")]),
    "control-small": (4, [("epic 10", "multitask 10")]),
}


def run(number, jobs):
    name = f"figure-{number}"
    result = epic_rl.study(f"{name}-small", out=RUNS / name, jobs=jobs)
    assert result["passed"], result["failed"]
    shutil.copy(result["results"], RESULTS / f"{name}.csv")
    PICTURES.mkdir(exist_ok=True)
    for picture in (RUNS / name / "figures").glob("*.svg"):
        shutil.copy(picture, PICTURES / f"{name}-{picture.name.partition('-')[2]}")


def returns_by_side(number, column):
    """By side, then by family, a return for each seed."""
    sides = {}
    for row in read_table(f"figure-{number}"):
        side = f"{row['method']} {row.get('learner.prior_weight') or row.get('train.memory') or ''}".strip()
        if row[column]:
            sides.setdefault(side, {}).setdefault(row["family"], []).append(float(row[column]))
    return sides


def p_value(pairs):
    """Exact and two-sided: the wins that shuffling the runs within each family would give."""
    chances, wins, contests = np.ones(1), 0, 0
    for one, other in pairs:
        shuffled = stats.permutation_test((one, other), _half_wins, n_resamples=np.inf, vectorized=False)
        counts = np.bincount(shuffled.null_distribution.astype(int))
        chances = np.convolve(chances, counts / counts.sum())
        wins, contests = wins + _half_wins(one, other), contests + len(one) * len(other)
    return float(chances[abs(np.arange(len(chances)) - contests) >= abs(wins - contests)].sum())


def _half_wins(one, other):
    return int((np.sign(np.subtract.outer(one, other)) + 1).sum())


def evaluate_actions(claim, number, contests):
    sides = returns_by_side(number, "adapted_return" if claim == "control-adapted" else "heldout_return")
    for one, other in contests:
        pairs = [(sides[one][family], sides[other][family]) for family in sides[one]]
        chance, p = chance_of_beating(pairs), p_value(pairs)
        decided = p < 0.05 and not chance.low <= 0.5 <= chance.high
        outcome = ("wins" if chance.value > 0.5 else "loses") if decided else "undecided"
        figures = {"chance": f"{chance.value:.2f} [{chance.low:.2f}, {chance.high:.2f}]", "p_value": p}
        record("claims", {"claim": claim, "one": one, "other": other}, figures | {"outcome": outcome})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="+", type=int, choices=(1, 2, 3, 4))
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    for figure in arguments.figures:
        run(figure, arguments.jobs)
        for claim, (number, contests) in CONTESTS.items():
            if number == figure:
                evaluate_actions(claim, number, contests)
