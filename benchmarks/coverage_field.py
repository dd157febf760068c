"""Coverage of the certificates for signing off: verdicts, comparisons, fleets and the monitor."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import stats

import epic_rl
from epic_rl.certificates.heldout import failure_upper

DELTA = 0.05
MACHINE = '[family]\nfactory = "benchmarks.coverage_tasks:Machine"\nhorizon = 1\nreturn_range = [0, 1]\n'


def certified(family, table="", **options):
    """The result of `certify` for a controller that makes no difference."""
    with TemporaryDirectory() as folder:
        Path(folder, "family.toml").write_text(MACHINE + family)
        Path(folder, "fleet.csv").write_text(table)
        return epic_rl.certify(lambda observation: 0, family=Path(folder, "family.toml"), **options)


def verdicts(seed, budget=400):
    """Each requirement is just out of reach, so any pass is false, or just met, so any fail is."""
    family, options = "parameters.quality = 0.8", {"seed": seed, "tasks": budget, "until_decided": True}
    for case, asked, wrong in (
        ("a false pass on the mean", {"require": 0.801}, "pass"),
        ("a false pass on the failure rate", {"fail_below": 0.5, "require_failure": 0.199}, "pass"),
        (
            "a false fail of two parts",
            {"require": 0.799, "fail_below": 0.5, "require_failure": 0.201},
            "fail",
        ),
    ):
        yield (
            f"Until decided: {case}",
            [(float(certified(family, **asked, **options)["verdict"] == wrong), 0)],
        )
    returns, seen = 1.0 * (np.random.default_rng(seed).random(budget) < 0.8), np.arange(1, budget + 1)
    means = np.cumsum(returns) / seen
    normal = means - stats.norm.isf(DELTA) * np.sqrt(means * (1 - means) / seen)
    yield "Misuse: a normal interval checked after each episode", [(normal[1:].max(), 0.8)]


def comparisons(seed):
    rng = np.random.default_rng(seed)
    task = rng.uniform(0.2, 0.6, 200)
    new, old = task + rng.uniform(0, 0.4, (2, 200))
    gain = epic_rl.certify_returns(new, (0, 1), against=old)["certificates"]["improvement"]
    yield "Comparison: equal controllers", [(gain["lower"], 0)]
    new, old = 1.0 * (rng.random((2, 200)) < [[0.7], [0.6]])
    gain = epic_rl.certify_returns(new, (0, 1), against=old)["certificates"]["improvement"]
    yield "Comparison: two-valued returns", [(gain["lower"], 0.1)]
    new, old = rng.beta(8, 2, 200), np.where(rng.random(200) < 0.1, 5, 0.5)
    hidden = epic_rl.certify_returns(new, (0, 1), against=old)
    yield "Comparison: a pass where clipping hides the old one's lead", [(float(hidden["passed"]), 0)]
    yield (
        "Misuse: that bound read as the unclipped gain",
        [(hidden["certificates"]["improvement"]["lower"], -0.15)],
    )


def fleet_logs(seed):
    """Three machines in a hundred are duds, and a log has ten machines with 200 episodes each."""
    rng = np.random.default_rng(seed)
    quality, truth = np.where(rng.random(10) < 0.03, 0.0, 0.99), 0.97 * 0.99
    returns, machines = 1.0 * (rng.random(2000) < quality.repeat(200)), np.arange(10).repeat(200)
    yield "Groups: a log with many episodes a machine", [(_mean(returns, group=machines), truth)]
    yield "Misuse: those episodes counted as independent", [(_mean(returns), truth)]
    quality, machines = rng.beta(2, 1, 200), np.arange(200).repeat(5)
    returns = 1.0 * (rng.random(1000) < quality.repeat(5))
    found = epic_rl.certify_returns(returns, (0, 1), group=machines, fail_below=0.5)["certificates"]
    yield "Groups: the failure rate of a large fleet", [(1 - found["failure"]["upper"], 2 / 3)]


def _mean(returns, **options):
    return epic_rl.certify_returns(returns, (0, 1), **options)["certificates"]["heldout"]["lower"]


def held_out_fleet(seed):
    """Seven machines in ten are good, and the rest fall just short of 0.5."""
    rng = np.random.default_rng(seed)
    quality = np.where(rng.random(80) < 0.7, 0.95, 0.49)
    table = "quality\n" + "".join(f"{each}\n" for each in quality)
    family = 'table = "fleet.csv"\nholdout = 0.5'
    found = certified(family, table, seed=seed, episodes=15, good_return=0.5)["certificates"]
    yield "Held-out fleet: the mean", [(found["heldout"]["lower"], 0.7 * 0.95 + 0.3 * 0.49)]
    yield "Held-out fleet: the share of good machines", [(found["good_share"]["lower"], 0.7)]
    looks_bad = rng.binomial(15, quality) < 7.5
    yield (
        "Misuse: machines judged by their sample means",
        [(1 - failure_upper(looks_bad.sum(), 80, DELTA), 0.7)],
    )


def retention(seed):
    qualities = {"a": 0.5, "b": 0.8, "c": 0.9}
    phases = "".join(
        f'[[family.phases]]\nname = "{name}"\ntasks = 1\nparameters.quality = {quality}\n'
        for name, quality in qualities.items()
    )
    result = certified(phases, seed=seed, tasks=60)
    bounds = result["certificates"]["retention"]["phases"]
    yield (
        "Retention: three phases together",
        [(bounds[name]["lower"], quality) for name, quality in qualities.items()],
    )
    mean_bound = np.mean([each["lower"] for each in bounds.values()])
    yield "Misuse: the phases' mean bound read as each one's", [(mean_bound, min(qualities.values()))]


def monitoring(seed):
    """The truth is exactly the certified mean, which is where a false alarm is likeliest."""
    rng = np.random.default_rng(seed)
    record, certified_mean = _record()

    def alarms(returns, **options):
        return [(float(epic_rl.monitor(record, returns=returns, **options)["alarm_at"] is not None), 0)]

    yield "Monitor: two-valued returns", alarms(1.0 * (rng.random(1000) < certified_mean))
    quality, machines = rng.beta(2 * certified_mean, 2 * (1 - certified_mean), 100), np.arange(100).repeat(20)
    returns = 1.0 * (rng.random(2000) < quality.repeat(20))
    yield "Monitor: twenty episodes a machine, grouped", alarms(returns, group=machines)
    yield "Misuse: those episodes monitored one by one", alarms(returns, period=2000)


@cache
def _record():
    _record.folder = TemporaryDirectory()
    result = epic_rl.certify_returns([0.7, 0.9] * 100, (0, 1), out=_record.folder.name)
    return result["record"], result["certificates"]["heldout"]["lower"]


EXPERIMENTS = (verdicts, comparisons, fleet_logs, held_out_fleet, retention, monitoring)
