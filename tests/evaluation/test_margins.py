"""Margins, on a loop whose stability is known in closed form."""

import json
import math
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES
from hypothesis import given
from hypothesis import strategies as st

import epic_rl
from benchmarks.coverage_margins import FAMILY
from epic_rl.certificates.margins import Sweep


def loop(**parameters):
    family = deepcopy(FAMILY)
    family["family"] |= {"parameters": parameters, "horizon": 50, "return_range": [0, 50]}
    family["requirement"]["failure_at_most"] = 0.5
    return family


@pytest.mark.slow
@pytest.mark.parametrize("gain", [0.8, 0.5, 0.32])
def test_the_delay_margin_is_the_closed_form(gain):
    true = max(delay for delay in range(20) if gain < 2 * math.sin(math.pi / (4 * delay + 2)))
    found = epic_rl.margins(np.negative, family=loop(gain=gain), vary=["effects.action_delay"], tasks=50)
    margin = found["margins"]["effects.action_delay"]
    assert (margin["low"], margin["high"]) == (0, true)
    assert {each["value"]: each["verdict"] for each in margin["tried"]}[true + 1] == "fail"


@pytest.mark.slow
@pytest.mark.draws
def test_delta_is_shared_among_all_that_is_stated_and_the_page_plots_it():
    vary = ["gain", "action_lag", "effects.observation_offset.0"]
    found = epic_rl.margins(
        np.negative, family=loop(gain={"uniform": [0.5, 1.0]}), vary=vary, tasks=30, out="out"
    )
    gain, _, offset = found["margins"].values()
    assert 1.5 < gain["high"] <= 2
    assert offset["low"] < -0.5 < 0.5 < offset["high"]
    # With no failures, a valid test at level δ needs at least log δ / log(1 − limit) episodes.
    assert gain["tried"][0]["tasks"] >= math.log(0.05 / 10) / math.log(0.5)
    alone = epic_rl.margins(np.negative, family=loop(gain=0.7), vary="action_lag", tasks=30)
    assert alone["margins"]["action_lag"]["tried"][0]["tasks"] < gain["tried"][0]["tasks"]
    assert json.loads(Path("out/margins.json").read_text())["margins"] == found["margins"]
    assert 'alt="Share that fails against gain"' in Path("out/report.html").read_text()


def test_a_controller_that_fails_at_the_start_has_no_margin():
    found = epic_rl.margins(np.negative, family=loop(gain=3.0), vary="action_delay")
    assert (found["passed"], found["margins"]["action_delay"]["high"]) == (False, None)


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6), st.booleans(), st.integers(0, 12))
def test_a_sweep_moves_outward_and_never_goes_past_a_value_that_fell_short(low, width, is_whole, passing):
    stated = [round(low), round(low + width)] if is_whole else [low, low + width]
    sweep = Sweep.around(stated, is_whole)
    for side, sign in (("low", -1), ("high", 1)):
        tried = []

        def passes(value, is_fine, tried=tried, sign=sign):
            tried.append((sign * value, len(tried) != passing))
            return tried[-1][1]

        margin = sign * sweep.margin(side, passes)
        assert margin >= sign * sweep.start
        assert all(value > margin for value, has_passed in tried if not has_passed)
        assert stated[0] <= 0 or sign * margin > 0


@pytest.mark.slow
def test_the_command_moves_a_robots_payload(epic):
    Path("hopper.toml").write_text(
        '[family]\nbase = "hopper-gravity"\nhorizon = 3\n[requirement]\nreturn_at_least = 1\n'
    )
    Path("still.py").write_text("def act(observation):\n    return [0.0, 0.0, 0.0]\n")
    name = "physics.body.torso.mass.scale"
    done = epic(
        "margins", "still:act", "--family", "hopper.toml", "--vary", name, "gravity_scale", "--tasks", 1
    )
    assert done.returncode == 1
    assert f"{name}: no margin" in done.stdout
    assert "gravity_scale: no margin" in done.stdout


def test_bad_requests_name_their_cause():
    with pytest.raises(epic_rl.InputError, match="states none"):
        epic_rl.margins(FIXTURES / "format-1" / "run", vary="action_delay")
    with pytest.raises(epic_rl.InputError, match=r"Unknown quantity 'gane'.*gain"):
        epic_rl.margins(np.negative, family=FAMILY, vary="gane")
