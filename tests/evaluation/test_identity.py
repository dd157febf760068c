"""A certificate says which weights, code, table and seed it is about."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import FIXTURES, IN_PROCESS, column, interrupted

import epic_rl

PLANT = """
import toys

class Plant(toys.Toy):
    def __init__(self, size=1):
        self.size = size

    def pay(self, action):
        from tariff import RATE
        return RATE * self.size
"""
QUIET = IN_PROCESS | {"measures.probes": 0, "train.checkpoint_seconds": 0}


def pay(rate, folder="v1"):
    """An edit that keeps the file's length and second, which Python's own bytecode would not notice."""
    file = Path(folder, "tariff.py")
    second = file.stat().st_mtime_ns // 10**9 if file.exists() else None
    file.write_text(f"RATE = {rate:.1f}\n")
    if second:
        os.utime(file, ns=(second * 10**9 + 999_999_999,) * 2)


@pytest.fixture
def family():
    Path("v1").mkdir()
    Path("v1/plant.py").write_text(PLANT)
    Path("v1/sizes.csv").write_text("size\n1\n")
    head = "[family]\nfactory = 'plant:Plant'\nhorizon = 1\nreturn_range = [0, 1]\ntable = 'sizes.csv'"
    Path("v1/plant.toml").write_text(head)
    pay(1)
    return "v1/plant.toml"


def statement(result):
    return result["certificates"]["heldout"]["statement"]


def needs_the_users_word(run, assumption):
    verdicts = [epic_rl.certify(run, require=0.1, assume=assume)["verdict"] for assume in ([], [assumption])]
    return verdicts == ["undecided", "pass"]


def test_the_statement_carries_every_identity(family):
    first, other = (epic_rl.train(family, tasks=5, seed=seed, settings=QUIET) for seed in (3, 4))
    certified = epic_rl.certify(first["run"], seed=11)
    assert certified["identity"] == first["identity"] | {"seed": 11}
    assert other["identity"]["weights"] != first["identity"]["weights"]
    for key in ("weights", "code", "table"):
        assert certified["identity"][key] in statement(certified)
    assert "seed 11" in statement(certified)
    assert "trained on, which" not in statement(certified)


def test_a_copied_project_uses_its_own_code_and_a_run_moved_alone_finds_the_old(family):
    epic_rl.train(family, tasks=5, settings=QUIET, out="v1/run")
    shutil.copytree("v1", "v2")
    pay(0, "v2")
    copied = epic_rl.certify("v2/run", require=0.5)
    assert (copied["mean_return"], copied["passed"]) == (0, False)
    assert Path(copied["code_file"]) == Path("v2/plant.py").resolve()
    shutil.copytree("v1/run", "elsewhere/run")
    assert epic_rl.certify("elsewhere/run")["mean_return"] == 1


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.slow
def test_an_edit_runs_at_once_and_stops_the_pass(family, workers):
    trained = epic_rl.train(family, tasks=5, settings=QUIET | {"train.workers": workers})
    pay(0.5)
    edited = epic_rl.certify(trained["run"])
    assert edited["mean_return"] == 0.5
    assert edited["identity"]["code"] != trained["identity"]["code"]
    assert f"trained on, which was {trained['identity']['code']}" in statement(edited)
    assert needs_the_users_word(trained["run"], "changed-code")


def test_a_file_that_a_parameter_names_is_part_of_the_code(toy_family):
    family = toy_family("Constant", "[family.parameters]\nlabel = 'model.xml'")
    hashes = set()
    for text in ("<heavy/>\n", "<heavy/>\r\n", "<light/>\n"):
        Path("model.xml").write_bytes(text.encode())
        hashes.add(epic_rl.certify(lambda observation: 0, family=family, tasks=1)["identity"]["code"])
    assert len(hashes) == 2


@pytest.mark.parametrize(("stop", "holds"), [(40, True), (45, False)])
@pytest.mark.slow
def test_pac_bayes_needs_a_window_under_one_code(family, stop, holds):
    interrupted(family, stop, tasks=50, settings=QUIET, out="run")
    pay(0.5)
    certificates = epic_rl.resume("run")["certificates"]
    assert set(column("run", "return")[stop:]) == {0.5}
    assert (certificates["pac_bayes"]["lower"] is not None) == holds
    assert f"changed after task {stop}" in certificates["lifetime"]["statement"]


def test_an_unfinished_life_is_named_and_does_not_pass(family):
    interrupted(family, 10, tasks=50, settings=QUIET, out="run")
    assert "unfinished, after 10 of 50 tasks" in statement(epic_rl.certify("run"))
    assert needs_the_users_word("run", "unfinished-run")
    epic_rl.resume("run")
    assert epic_rl.certify("run", require=0.1)["passed"]


def test_certify_refuses_a_run_that_was_tampered_with(family):
    for out, sigma in (("run", 0.01), ("other", 0.02)):
        epic_rl.train(family, tasks=5, settings=QUIET | {"policy.sigma": sigma}, out=out)
    config = Path("run/config.toml").read_bytes()
    for name, content, message in (
        ("family-table.csv", b"size\n2\n", "table's content has changed"),
        ("config.toml", config.replace(b"horizon = 1", b"horizon = 2"), "family.horizon"),
        ("policy.safetensors", Path("other/policy.safetensors").read_bytes(), "not the policy that this run"),
    ):
        edited = shutil.copytree("run", name.partition(".")[0])
        Path(edited, name).write_bytes(content)
        with pytest.raises(epic_rl.InputError, match=message):
            epic_rl.certify(edited)
    assert epic_rl.certify("family-table", family=family)["mean_return"] == 1
    for checkpoint in Path("run").glob("checkpoint*"):
        checkpoint.unlink()
    assert "could not be checked" in statement(epic_rl.certify("run"))
    assert needs_the_users_word("run", "no-checkpoint")


def test_a_swap_is_found_in_a_run_of_the_first_release():
    kinds = FIXTURES / "format-1" / "kinds"
    shutil.copytree(kinds / "epicg", "run")
    assert "unfinished" in statement(epic_rl.certify("run"))
    shutil.copy(kinds / "multiplicative" / "policy.safetensors", "run")
    with pytest.raises(epic_rl.InputError, match="not the policy"):
        epic_rl.certify("run")
