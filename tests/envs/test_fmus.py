"""Compiled FMUs of the tank, against the same tank in Python."""

import runpy
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, rows

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.loading import load_family

EXAMPLE = ROOT / "examples/tank-fmu"
build = runpy.run_path(str(EXAMPLE / "build.py"))["build"]
TANK = runpy.run_path(str(ROOT / "examples/tank.py"))
pytestmark = pytest.mark.slow


def example(version=2, first_in_a_step="", settings=""):
    shutil.copy(EXAMPLE / "plant.py", ".")
    shutil.copy(ROOT / "examples/tank.py", "python_tank.py")
    Path("tank.toml").write_text(
        (EXAMPLE / "tank.toml").read_text().replace("[family]\n", f"[family]\n{settings}\n")
    )
    source = (EXAMPLE / "tank.c").read_text().replace("double flow =", f"{first_in_a_step} double flow =")
    build("tank.fmu", source, version)
    return "tank.toml"


@pytest.mark.parametrize("version", [2, 3])
def test_it_steps_as_the_tank_in_python_does(version):
    family = load_family(resolve(example(version), {})[0].family)
    fmu = family.env_factory.build({"tank.area": 1.7, "tank.leak": 0.05, "pump_power": 0.4})
    python = TANK["Tank"](area=1.7, leak=0.05)
    python.pump_power = 0.4
    for seed in range(2):
        assert fmu.reset(seed=seed)[0] == pytest.approx(python.reset(seed=seed)[0], abs=1e-6)
        for action in np.random.default_rng(seed).uniform(0, 0.4, (20, 1)).astype(np.float32):
            (ours, *our_rest), (theirs, *their_rest) = fmu.step(action), python.step(action)
            assert (ours, our_rest[0]) == (pytest.approx(theirs, abs=1e-6), pytest.approx(their_rest[0]))
            assert our_rest[-1] == their_rest[-1]
    fmu.close()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("return ERROR;", "status 3"),
        ("abort();", "Aborted"),
        ("for (;;) {}", "hung"),
        ("v[LEVEL] = NAN, v[AREA] = 0; if (1) return OK;", "NaN"),
    ],
)
def test_an_fmu_that_reports_an_error_crashes_or_hangs_breaks_that_episode_alone(fault, cause):
    family = example(first_in_a_step=f"if (v[AREA] > 1.7) {{ {fault} }}", settings="step_timeout = 0.5")
    result = epic_rl.certify("python_tank:proportional", family=family, tasks=5, seed=1, out="record")
    episodes = rows("record", "episodes.csv")
    is_large = [float(row["tank.area"]) > 1.7 for row in episodes]
    assert 0 < sum(is_large) < 5
    assert [row["return"] == "broken" for row in episodes] == is_large
    assert cause in result["first_fault"]


def test_a_run_keeps_its_fmu_and_a_calibration_finds_its_parameters():
    settings = {"certificate.tasks": 2, "measures.probes": 0, "train.validation": 0, "train.workers": 0}
    run = epic_rl.train(example(), method="epic", tasks=2, settings=settings, out="run")["run"]
    truth = {"tank.area": 1.0, "tank.leak": 0.06, "pump_power": 0.7}
    epic_rl.evaluate(
        "python_tank:proportional", family="tank.toml", task=truth, tasks=1, episodes=2, log="log.csv"
    )
    found = epic_rl.calibrate("tank.toml", logs="log.csv", out="fit", settings={"train.workers": 0})
    ((area, leak, power),) = (
        [each[name]["estimate"] for name in truth] for each in found["machines"].values()
    )
    assert (leak / area, power / area) == pytest.approx((0.06, 0.7), rel=0.01)
    assert epic_rl.evaluate("python_tank:proportional", family=found["family"], tasks=1)["mean_return"] > 0
    Path("tank.fmu").unlink()
    assert "on the model tank.fmu" in epic_rl.certify(run, tasks=2)["family"]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("plant.py", '{"pump"', '{"level"', "Unknown input of tank.fmu 'level'"),
        ("plant.py", '("level",)', '("levl",)', "'levl'.*level"),
        ("plant.py", "epic_rl.Plant", "epic_rl.Robot", "subclass of epic_rl.Plant"),
        ("tank.toml", "pump_power =", "first_level =", "set by both"),
        ("tank.toml", "pump_power =", "pump_powr =", "pump_power"),
    ],
)
def test_a_mistake_in_the_task_is_named(file, old, new, message):
    example()
    Path(file).write_text(Path(file).read_text().replace(old, new))
    with pytest.raises(epic_rl.EpicError, match=message):
        epic_rl.evaluate("python_tank:proportional", family="tank.toml", tasks=1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("CoSimulation", "ModelExchange", "for co-simulation"), ("linux64", "win64", "no binary for linux64")],
)
def test_an_fmu_of_another_kind_is_refused(old, new, message):
    example()
    with (
        zipfile.ZipFile(Path("tank.fmu").rename("first.zip")) as first,
        zipfile.ZipFile("tank.fmu", "w") as other,
    ):
        for name in first.namelist():
            other.writestr(name.replace(old, new), first.read(name).replace(old.encode(), new.encode()))
    with pytest.raises(epic_rl.InputError, match=message):
        epic_rl.check("tank.toml")
