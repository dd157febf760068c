"""What a set of runs shows: each method's standing on each family, and how far to trust it."""

from collections.abc import Iterator
from itertools import combinations
from statistics import mean
from typing import Any

from epic_rl.reports.estimates import chance_of_beating, interquartile_mean
from epic_rl.reports.gathering import Run
from epic_rl.reports.table import MEASURES, figures_of

Groups = dict[str, dict[str, list[Run]]]  # by family, then by variant

ENOUGH_SEEDS = 5
_EQUAL_BUDGETS = 1.1
_MOST_COMPARED = 24


def grouped(runs: list[Run]) -> Groups:
    """Finished runs. Of two with the same settings and seed only one counts, as they are not independent."""
    groups: Groups = {}
    for run in (run for run in runs if run.result):
        same = groups.setdefault(run.family, {}).setdefault(run.variant, [])
        if all(run.seed != other.seed for other in same):
            same.append(run)
    return groups


def _values(runs: list[Run], key: str) -> list[float]:
    return [value for run in runs if (value := figures_of(run)[key]) is not None]


def standings(groups: Groups) -> Iterator[dict[str, Any]]:
    for family, variants in groups.items():
        for variant, runs in variants.items():
            row: dict[str, Any] = {"family": family, "method": variant, "seeds": len(runs)}
            for key in ("heldout_return", "adapted_return"):
                row[key] = interquartile_mean([found])._asdict() if (found := _values(runs, key)) else None
            for key in ("env_steps", *MEASURES):
                row[key] = mean(found) if (found := _values(runs, key)) else None
            for key in ("heldout_lower", "lifetime_lower", "pac_bayes_lower"):
                row[key] = min(found) if len(found := _values(runs, key)) == len(runs) else None
            yield row


def _variants(groups: Groups) -> list[str]:
    return list(dict.fromkeys(variant for variants in groups.values() for variant in variants))


def overall(groups: Groups) -> Iterator[dict[str, Any]]:
    """Returns as shares of the declared range, for the methods that ran on every family."""
    for variant in _variants(groups) if len(groups) > 1 else []:
        shares = []
        for runs in (variants.get(variant) for variants in groups.values()):
            if runs and runs[0].config and (span := runs[0].config.family.return_range):
                shares.append(
                    [(value - span[0]) / (span[1] - span[0]) for value in _values(runs, "heldout_return")]
                )
        if len(shares) == len(groups):
            yield {"method": variant, "score": interquartile_mean(shares)._asdict()}


def contests(groups: Groups) -> Iterator[dict[str, Any]]:
    """Each pair, over the families that both ran on."""
    for key in ("heldout_return", "adapted_return"):
        for one, other in combinations(_variants(groups)[:_MOST_COMPARED], 2):
            pairs = [(_values(v.get(one, []), key), _values(v.get(other, []), key)) for v in groups.values()]
            if pairs := [pair for pair in pairs if all(pair)]:
                chance = chance_of_beating(pairs)._asdict()
                yield {"on": key, "method": one, "against": other, "families": len(pairs), "chance": chance}


def cautions(runs: list[Run], groups: Groups) -> Iterator[str]:
    counts = [len(same) for variants in groups.values() for same in variants.values()]
    if counts and min(counts) < ENOUGH_SEEDS:
        yield (
            f"Too few seeds: a method has only {min(counts)}. With fewer than {ENOUGH_SEEDS}, "
            "bootstrap intervals are too narrow, and one seed gives none."
        )
    for family, variants in groups.items():
        steps = {variant: mean(_values(same, "env_steps")) for variant, same in variants.items()}
        least, most = min(steps, key=steps.__getitem__), max(steps, key=steps.__getitem__)
        if steps[most] > _EQUAL_BUDGETS * steps[least]:
            yield (
                f"Unequal budgets on {family}: {most} learned from {steps[most]:,.0f} steps, "
                f"and {least} from {steps[least]:,.0f}."
            )
    if unfinished := sum(not run.result for run in runs):
        yield f"Runs that are unfinished are left out ({unfinished}), which may flatter their methods."
    if repeats := len(runs) - unfinished - sum(counts):
        yield f"Runs that repeat another's settings and seed are left out ({repeats})."
    if len(_variants(groups)) > _MOST_COMPARED:
        yield f"Only the first {_MOST_COMPARED} methods are compared in pairs."
