"""The folder that a calibration writes, and the family of a new machine in it."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from bs4 import BeautifulSoup
from helpers import IN_PROCESS, SEEDS
from ovens import family, rows_of, saved

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.loading import load_family


def fleet(machines, seed=0):
    """A stronger oven loses more."""
    covariance = 0.15**2 * np.array([[1, 0.9], [0.9, 1]])
    return np.exp(np.random.default_rng(seed).multivariate_normal(np.log([2.0, 0.2]), covariance, machines))


def log_draws(result, names=("power", "loss")):
    stream = load_family(resolve(result["family"], {})[0].family).stream
    return np.log([[stream.task(SEEDS, index).parameters[name] for name in names] for index in range(1500)])


def calibrated(machines, guess=None, out="out"):
    return epic_rl.calibrate(guess or family(), logs=saved(rows_of(machines, episodes=1)), out=out)


@pytest.mark.slow
def test_the_family_has_the_fleets_spread_and_correlation_and_is_wider_when_machines_are_few():
    machines = fleet(24)
    drawn = log_draws(calibrated(machines))
    assert drawn.mean(axis=0) == pytest.approx(np.log(machines).mean(axis=0), abs=0.02)
    assert np.corrcoef(drawn.T)[0, 1] == pytest.approx(np.corrcoef(np.log(machines).T)[0, 1], abs=0.04)
    widening = drawn.std(axis=0) / np.log(machines).std(axis=0)
    assert ((widening > 1.03) & (widening < 1.2)).all()
    few = log_draws(calibrated(machines[:3], out="few"))
    assert (few.std(axis=0) > 2 * np.log(machines[:3]).std(axis=0)).all()


def test_what_the_logs_cannot_tell_apart_keeps_its_ratio_and_the_guessed_width():
    guess = family(parameters={"mass": {"uniform": [0.8, 1.2]}})
    power, mass = log_draws(calibrated([(2.0, 0.2)] * 6, guess), ("power", "mass")).T
    assert (power - mass).mean() == pytest.approx(np.log(2.0), abs=0.03)
    assert (power - mass).std() < 0.06 < mass.std() < 0.2


def test_one_machine_stands_for_itself():
    result = calibrated([(2.0, 0.2)])
    assert log_draws(result).std(axis=0).max() < 0.05
    assert "describes that machine" in result["warnings"][0]


@pytest.mark.slow
@pytest.mark.draws
def test_the_command_writes_a_family_that_trains_from_any_folder_and_a_report(epic):
    requirement = {"failure_at_most": 0.1, "fail_cost_above": 0}
    Path("guess.toml").write_text(tomli_w.dumps(family() | {"requirement": requirement}))
    first, second = (rows_of(fleet(2))[part] for part in (slice(80), slice(80, None)))
    files = saved([["=<b>A</b>", *row[1:]] for row in first], name="a.csv"), saved(second, name="b.csv")
    done = epic("calibrate", "guess.toml", "--logs", *files, "--out", "out")
    assert done.returncode == 0
    assert "The model is adequate." in done.stdout
    machines = list(csv.DictReader(Path("out/machines.csv").read_text().splitlines()))
    assert [row["machine"] for row in machines] == ["'=<b>A</b>", "oven-1"]
    assert float(machines[1]["power.lower"]) < fleet(2)[1, 0] < float(machines[1]["power.upper"])
    page = BeautifulSoup(Path("out/report.html").read_text(), "html.parser")
    assert page.find("b") is None
    assert "Measured and predicted observation_0" in [image["alt"] for image in page.find_all("img")]

    written = Path("out/family.toml").resolve()
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    config, _ = resolve(written, {})
    assert config.requirement.failure_at_most == 0.1
    assert config.family.effects["observation_noise"] == pytest.approx([0.05], rel=0.3)
    result = epic_rl.train(written, method="epic", tasks=5, settings=IN_PROCESS | {"measures.probes": 0})
    assert (result["tasks"], result["doubts"]) == (5, [])


def test_a_table_of_tasks_is_a_first_guess_too():
    Path("tasks.csv").write_text("power,loss,mass\n0.9,0.1,1\n1.1,0.12,1\n1.0,0.09,1\n")
    guess = family(table="tasks.csv")
    guess["family"]["parameters"] = {}
    drawn = log_draws(calibrated([(2.0, 0.2)], guess), ("power", "mass"))
    assert drawn.mean(axis=0) == pytest.approx([np.log(2.0), 0], abs=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logs": ["log.csv", "./log.csv"]}, "given twice"),
        ({"test": "stranger.csv"}, "'visitor', which is not in --logs"),
        ({"logs": []}, "one or more"),
        ({"out": "."}, "never overwritten"),
        ({"logs": "percent.csv"}, "Check their units"),
        ({"settings": {"logs.actions": ["pump"]}}, "Unknown column 'pump'"),
        ({"settings": {"logs.observations": ["a", "b"]}}, "names 2 columns, but an observation has 1"),
        ({"settings": {"logs.per_episode": ["powr"]}}, "Did you mean 'power'"),
        ({"settings": {"family.parameters.power": 1, "family.parameters.loss": 0.1}}, "draws nothing"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(change, message):
    rows = rows_of([(2.0, 0.2)])
    saved([["visitor", *row[1:]] for row in rows], name="stranger.csv")
    saved([[*row[:4], 100 * row[4]] for row in rows], name="percent.csv")
    with pytest.raises(epic_rl.InputError, match=message):
        epic_rl.calibrate(family(), **{"logs": saved(rows), "out": "out"} | change)
    assert not Path("out").exists()
