"""Runs that f17ee34 stored name their code by one hash, and their table's split without its machines."""

import hashlib
import shutil
import sys
from pathlib import Path

import pytest
from helpers import FIXTURES, rows

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.loading import load_family
from epic_rl.files.migrations.checkpoints import fingerprint_of
from epic_rl.storage.folder import RunFolder


@pytest.fixture(autouse=True)
def _moved_here(tmp_path):
    shutil.copytree(FIXTURES / "f17ee34" / "finished", tmp_path / "finished")
    shutil.copy(FIXTURES / "f17ee34" / "stored_plant.py", tmp_path)


@pytest.mark.parametrize(
    "hashed", [["mill.py"], ["mill.py", "blade.txt"]], ids=["elsewhere", "in its folder"]
)
def test_code_is_compared_by_the_hash_that_the_run_has(monkeypatch, hashed):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mill").mkdir()
    for name, text in {
        "mill.py": "import toys\nopen(__file__[:-2] + 'ini').close()\nclass Mill(toys.Constant): ...",
        "mill.ini": "",
        "blade.txt": "steel",
        "family.toml": "[family]\nfactory = 'mill:Mill'\nhorizon = 1\nparameters.label = 'blade.txt'",
    }.items():
        Path("mill", name).write_text(text)
    contents = sorted(Path("mill", name).read_bytes() for name in hashed)
    description = {"code": hashlib.sha256(b"".join(contents)).hexdigest()[:12]}

    def has_changed():
        family = load_family(resolve("mill/family.toml", {})[0].family)
        return family.files.differs_from(fingerprint_of(description, family))

    assert not has_changed()
    with Path("mill", hashed[-1]).open("a") as file:
        file.write("\n")
    assert has_changed()


def test_a_run_keeps_its_split():
    family = load_family(RunFolder(Path("finished")).read_config().family)
    held_out = [float(row["gain"]) for row in rows("finished", "heldout.csv")]
    assert family.held_out.values("gain") == held_out[::2]


@pytest.mark.parametrize(
    ("policy", "first_gain", "verdict"),
    [("finished", 0.7, "pass"), ("finished", 0.11, "undecided"), ("policy.safetensors", 0.7, "undecided")],
)
def test_a_run_folder_tells_which_machines_its_policy_met(policy, first_gain, verdict):
    shutil.copy("finished/policy.safetensors", ".")
    Path("new.csv").write_text("gain\n" + "".join(f"{first_gain + n / 100:.2f}\n" for n in range(12)))
    source = {"factory": "stored_plant:Plant", "horizon": 5, "return_range": [0, 5]}
    family = {"family": source | {"table": "new.csv", "holdout": 1}, "train": {"workers": 0}}
    result = epic_rl.certify(policy, family=family, require=0.01, episodes=1)
    assert result["verdict"] == verdict, result["unmet"]
