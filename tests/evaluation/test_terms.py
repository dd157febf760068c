"""A run and its export are judged on the same terms, on any family, and the record says what it assumes."""

import json
from pathlib import Path

import pytest
from helpers import IN_PROCESS, SUPPORT

import epic_rl

FAMILY = {"factory": "valves:Valve", "search_path": str(SUPPORT), "horizon": 4, "return_range": [0, 4]}


def family(**sections):
    return {"family": FAMILY, "train": {"workers": 0}} | sections


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run = tmp_path_factory.mktemp("terms") / "run"
    strict = family(requirement={"return_at_least": 3.9}, certificate={"delta": 0.01})
    settings = IN_PROCESS | {"policy.hidden": [4], "policy.history": True, "measures.probes": 0}
    epic_rl.train(strict, tasks=1, settings=settings, out=run)
    return {"run": run, "export": epic_rl.export(run, onnx=run.with_suffix(".onnx"))["onnx"]}


@pytest.mark.parametrize("form", ["run", "export"])
@pytest.mark.parametrize(
    ("sections", "required", "delta"),
    [
        ({}, 3.9, 0.01),
        ({"certificate": {"delta": 0.001}}, 3.9, 0.001),
        ({"requirement": {"return_at_least": 0.1}}, 0.1, 0.01),
    ],
)
def test_the_requirement_travels_and_the_smaller_delta_holds(trained, form, sections, required, delta):
    result = epic_rl.certify(trained[form], family=family(**sections), tasks=30)
    heldout = result["certificates"]["heldout"]
    assert (heldout["required"], heldout["delta"], result["passed"]) == (required, delta, required < 1)


def test_a_record_says_where_it_was_played_what_the_controller_reads_and_which_files_shaped_it(trained):
    epic_rl.certify(trained["export"], family=family(), tasks=30, require=0.1, out="record")
    stored = json.loads(Path("record/certificate.json").read_text())
    page = " ".join(Path("record/report.html").read_text().split())
    assert (stored["played_in"], stored["controller"]["inputs"]) == ("simulation", ["observation", "reward"])
    assert "certified in simulation" in page
    assert "observation, reward" in page
    assert f"valves.py {stored['identity']['files']['valves.py']}" in page


def test_an_undecided_verdict_offers_no_second_attempt():
    result = epic_rl.certify("valves:half", family=family(), tasks=2, require=1.9)
    assert result["verdict"] == "undecided"
    assert "--until-decided" not in " ".join(result["unmet"])
