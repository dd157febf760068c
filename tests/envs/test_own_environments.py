"""Users' environments: parameters, workers, faults, epic check, and the example."""

from pathlib import Path

import gymnasium
import pytest
import toys
from helpers import EXAMPLES, IN_PROCESS, REPEATABLE, as_flags, column, contents

import epic_rl

LOADS = "[family.parameters]\nload = {{ {} }}\nfault = '{}'\nrepaired = 'repaired'"
TINY = IN_PROCESS | {"certificate.tasks": 3, "measures.probes": 0, "policy.hidden": [4]}
del TINY["measures.episodes"]


@pytest.mark.learns
@pytest.mark.slow
def test_the_example_goes_from_an_environment_to_a_certified_policy(epic):
    assert epic("check", EXAMPLES / "tank.toml", "--json").json["warnings"] == []
    # Meeting the limit takes the whole life, which benchmarks.sign_off runs.
    brief = {
        "train.tasks": 200,
        "certificate.tasks": 20,
        "requirement.failure_at_most": 0.99,
        "train.failure_aim": 1,
    }
    trained = epic("train", EXAMPLES / "tank.toml", *as_flags(brief), "--out", "tank")
    assert "Importing family.factory 'tank:Tank'" in trained.stderr
    assert epic("export", "tank", "--onnx", "tank.onnx").returncode == 0
    flags = ["--against", "tank:proportional", "--tasks", 200, "--json"]
    for family in ("tank", EXAMPLES / "fleet.toml"):
        found = epic("certify", "tank.onnx", "--family", family, *flags).json["certificates"]
        assert found["improvement"]["verdict"] == "pass"


@pytest.mark.parametrize(
    "family", [EXAMPLES / "pendulum.toml", "lunarlander-gmm", "hopper-bodyparts"], ids=lambda f: Path(f).name
)
@pytest.mark.slow
def test_any_number_of_workers_gives_the_same_bits(family):
    for workers in (0, 2):
        settings = IN_PROCESS | {"train.workers": workers, "certificate.tasks": 3, "measures.probes": 1}
        epic_rl.train(family, tasks=4, memory=2, horizon=15, out=f"{workers}", settings=settings)
    assert contents("0", REPEATABLE) == contents("2", REPEATABLE)


@pytest.mark.parametrize("section", ["parameters", "attributes"])
@pytest.mark.slow
def test_a_parameter_reaches_the_simulator_through_wrappers_and_workers(toy_family, section):
    family = toy_family("wrapped", f"[family.{section}]\npays = {{ uniform = [0, 1] }}")
    run = epic_rl.train(family, tasks=2, memory=2, draws=1, settings=TINY | {"train.workers": 1})["run"]
    assert column(run, "return") == pytest.approx(column(run, "pays") / 2)


@pytest.mark.slow
def test_an_environment_registered_in_this_process_reaches_the_workers():
    gymnasium.register("Local-v0", lambda: toys.Constant(0.25), max_episode_steps=2)
    Path("local.toml").write_text("[train]\nworkers = 1\n[family]\nenv = 'Local-v0'\nhorizon = 4")
    played = epic_rl.evaluate(lambda observation: 0, family="local.toml", tasks=2)
    assert played["mean_return"] == 1


def test_a_factory_is_found_beside_its_own_file():
    for pays in (1, 2):
        Path(f"{pays}").mkdir()
        Path(f"{pays}/robot.py").write_text(f"import toys\ndef make(): return toys.Constant({pays})")
        Path(f"{pays}/family.toml").write_text("[family]\nfactory = 'robot:make'\nhorizon = 1")
        assert (
            epic_rl.evaluate(lambda observation: 0, family=f"{pays}/family.toml", tasks=1)["mean_return"]
            == pays
        )


@pytest.mark.parametrize(
    ("factory", "extra", "message"),
    [
        ("Constnat", "", "Did you mean 'Constant'"),
        ("not_an_env", "", "family.factory returned int"),
        ("Constant", "[family.parameters]\npay = 1", "family.parameters.pay'"),
        ("Constant", "[family.attributes]\nunusde = 1", "Did you mean 'family.attributes.unused'"),
        ("Constant", "[family.parameters]\npays = { uniform = [2, 1] }", "family.parameters.pays"),
        ("Constant", "[family.parameters]\npays = 1\n[family.attributes]\npays = 1", "given twice"),
        ("Constant", "env = 'Pendulum-v1'", "exactly one of"),
        ("Wordy", "", "observation_space['name']"),
        (
            "Shapeshifter",
            "[family.parameters]\nwidth = { choice = [1, 2], weights = [999, 1] }",
            "'width': 2",
        ),
    ],
)
def test_a_bad_family_exits_2_before_training(epic, toy_family, factory, extra, message):
    done = epic("train", toy_family(factory, extra), "--out", "run")
    assert (done.returncode, Path("run").exists()) == (2, False)
    assert message in done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("factory = 'nowhere:make'", "family.factory 'nowhere:make' does not import"),
        ("env = 'Pendulm-v1'", "Pendulum"),
    ],
)
def test_an_environment_that_cannot_be_found(epic, line, message):
    Path("family.toml").write_text(f"[family]\n{line}")
    done = epic("check", "family.toml")
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "RuntimeError: the gearbox broke"),
        ("reward", "reward of nan"),
        ("observation", "observation with NaN"),
        ("hang", "hung for more than"),
        ("die", "killed its worker process (exit status 7)"),
    ],
)
@pytest.mark.slow
def test_a_fault_names_its_task_and_the_run_resumes(epic, toy_family, fault, message):
    family = toy_family("Faulty", "step_timeout = 1\n" + LOADS.format("switch = [0, 0.9], at = [4]", fault))
    workers = 1 if fault in ("hang", "die") else 0
    flags = ["--tasks", 6, "--memory", 2, "--draws", 1, *as_flags(TINY | {"train.workers": workers})]
    done = epic("train", family, *flags, "--out", "run")
    assert done.returncode == 2
    for words in (message, "task 4", "load=0.9", "epic resume run"):
        assert words in done.stderr
    assert len(column("run", "task")) == 4
    Path("repaired").touch()
    assert epic("resume", "run", "--json").json["tasks"] == 6


@pytest.mark.parametrize("fault", ["raise", "reward", "die"])
@pytest.mark.learns
@pytest.mark.slow
def test_a_broken_episode_scores_the_bottom_and_is_never_dropped(toy_family, fault):
    settings = TINY | {"train.workers": 1 if fault == "die" else 0}
    run = epic_rl.train(toy_family("Faulty"), tasks=2, memory=2, draws=1, settings=settings)["run"]
    risky = toy_family("Faulty", LOADS.format("choice = [0, 0, 1]", fault), return_range="[-1, 1]")
    result = epic_rl.certify(run, family=risky, tasks=6, fail_below=-5)
    broken = result["certificates"]["heldout"]["broken"]
    assert 0 < broken == result["certificates"]["failure"]["failures"] < 6
    assert result["mean_return"] == pytest.approx((6 - 2 * broken) / 6)
    assert "load=1" in result["first_fault"]
    with pytest.raises(epic_rl.EpisodeError, match="load=1"):
        epic_rl.evaluate(run, family=risky)


def test_check_reports_an_inert_parameter_and_returns_out_of_range(epic, toy_family):
    extra = (
        "[family.parameters]\npays = { uniform = [2, 3] }\n[family.attributes]\nunused = { uniform = [0, 1] }"
    )
    result = epic("check", toy_family("Constant", extra), "--json").json
    assert (result["inert_parameters"], result["respects_seed"]) == (["unused"], True)
    assert result["action_space"] == "Discrete(2)"
    assert "8 of 8 returns lie outside" in result["warnings"][-1]


def test_check_sees_that_stock_cartpole_ignores_a_new_cart_mass():
    Path("family.toml").write_text(
        "[family]\nenv = 'CartPole-v1'\n[family.attributes]\n"
        "masscart = { uniform = [1, 5] }\ngravity = { uniform = [5, 15] }"
    )
    assert epic_rl.check("family.toml")["inert_parameters"] == ["masscart"]


@pytest.mark.slow
def test_check_reports_an_ignored_seed(epic, toy_family):
    assert "ignores its seed" in epic("check", toy_family("Unseeded")).stdout
