"""What a set of runs shows: each method's standing on each family, with 95% bootstrap intervals."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from epic_rl.reports.gathering import MEASURES, Run, figures_of


class Estimate(NamedTuple):
    value: Any
    low: Any  # None with a single seed
    high: Any


def _bootstrapped(samples: Sequence[Any], statistic: Callable[..., Any], resamples: int = 4000) -> Estimate:
    """Seeds lie on the last axis. Each sample is resampled apart, which stratifies by family."""
    arrays = [np.asarray(sample, float) for sample in samples]
    value = statistic(*arrays, axis=-1).tolist()
    if min(array.shape[-1] for array in arrays) < 2:
        return Estimate(value, None, None)
    low, high = stats.bootstrap(
        arrays, statistic, n_resamples=resamples, batch=200, axis=-1, method="percentile", rng=0
    ).confidence_interval
    return Estimate(value, low.tolist(), high.tolist())


def _interquartile_mean(*samples: np.ndarray, axis: int) -> Any:
    return stats.trim_mean(np.concatenate(samples, axis=axis), 0.25, axis=axis)


def interquartile_mean(by_family: Sequence[Any], resamples: int = 4000) -> Estimate:
    """The mean of the middle half of all the runs."""
    return _bootstrapped(by_family, _interquartile_mean, resamples)


def _win_rate(*samples: np.ndarray, axis: int) -> Any:
    pairs = zip(samples[::2], samples[1::2], strict=True)
    signs = [np.sign(one[..., :, None] - other[..., None, :]).mean(axis=(-2, -1)) for one, other in pairs]
    return (1 + np.mean(signs, axis=0)) / 2


def chance_of_beating(by_family: Sequence[tuple[Any, Any]]) -> Estimate:
    """That a run of the first beats a run of the second on a random family. A tie counts as half."""
    return _bootstrapped([sample for pair in by_family for sample in pair], _win_rate)


Groups = dict[str, dict[str, list[Run]]]  # by family, then by variant

ENOUGH_SEEDS = 5
_EQUAL_BUDGETS = 1.1
_RETURNS = ("heldout_return", "adapted_return", "deterministic_return")
_MOST_COMPARED = 24


def grouped(runs: list[Run]) -> Groups:
    """Finished runs. Of two with the same settings and seed only one counts, as they are not independent."""
    groups: Groups = {}
    for run in runs:
        if not run.result:
            continue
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
            for key in _RETURNS:
                values = _values(runs, key)
                row[key] = interquartile_mean([values])._asdict() if values else None
            for key in ("env_steps", *MEASURES):
                values = _values(runs, key)
                row[key] = mean(values) if values else None
            for key in ("heldout_lower", "lifetime_lower", "pac_bayes_lower"):
                values = _values(runs, key)
                row[key] = min(values) if len(values) == len(runs) else None
            yield row


def _variants(groups: Groups) -> list[str]:
    return list(dict.fromkeys(variant for variants in groups.values() for variant in variants))


def overall(groups: Groups) -> Iterator[dict[str, Any]]:
    """Returns as shares of the declared range, for the methods that ran on every family."""
    if len(groups) < 2:
        return
    for variant in _variants(groups):
        shares = []
        for variants in groups.values():
            runs = variants.get(variant)
            if runs and runs[0].config and (return_range := runs[0].config.family.return_range):
                low, high = return_range
                shares.append([(value - low) / (high - low) for value in _values(runs, "heldout_return")])
        if len(shares) == len(groups):
            yield {"method": variant, "score": interquartile_mean(shares)._asdict()}


def contests(groups: Groups) -> Iterator[dict[str, Any]]:
    """Each pair, over the families that both ran on."""
    for key in _RETURNS:
        for one, other in combinations(_variants(groups)[:_MOST_COMPARED], 2):
            pairs = []
            for variants in groups.values():
                pair = (_values(variants.get(one, []), key), _values(variants.get(other, []), key))
                if all(pair):
                    pairs.append(pair)
            if pairs:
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
        least = min(steps, key=steps.__getitem__)
        most = max(steps, key=steps.__getitem__)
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
