"""A broken episode can never raise a mean or a gain."""

import numpy as np
import pytest
from helpers import SUPPORT
from hypothesis import given
from hypothesis import strategies as st

import epic_rl
from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.scores import ReturnRange
from epic_rl.certificates.verdict import certify


def bursting(ending, loss=100.0):
    section = {"factory": "valves:Bursting", "search_path": str(SUPPORT), "horizon": 4}
    section |= {"return_range": [0, 4], "parameters": {"ending": ending, "loss": loss}}
    return {"family": section, "train": {"workers": int(ending == "crash")}}


@pytest.mark.parametrize(
    "ending", ["raise", "observation", "infinite loss", pytest.param("crash", marks=pytest.mark.slow)]
)
def test_a_loss_that_was_seen_before_a_break_bars_the_pass(ending):
    result = epic_rl.certify("valves:full", family=bursting(ending), tasks=10, require=0.1)
    heldout = result["certificates"]["heldout"]
    assert heldout["clipped_below"] == heldout["broken"] > 0
    assert heldout["lower"] > 0.1
    assert not result["passed"]
    assert ending == "infinite loss" or result["mean_return"] < 0


def test_a_break_with_no_such_loss_only_scores_the_bottom():
    result = epic_rl.certify("valves:full", family=bursting("raise", loss=0.5), tasks=10, require=0.1)
    assert result["verdict"] == "pass"
    assert result["mean_return"] == 4 * (1 - result["certificates"]["heldout"]["broken"] / 10) < 4


def test_the_old_controllers_breaks_are_no_gain():
    options = {"against": "valves:full", "family": bursting("raise", loss=0.0), "tasks": 40}
    gain = epic_rl.certify("valves:most", **options)["certificates"]["improvement"]
    assert (gain["measured"], gain["verdict"]) == (pytest.approx(-0.4), "undecided")


RETURNS = st.lists(st.tuples(*[st.floats(0, 1)] * 2, *[st.booleans()] * 2), min_size=1, max_size=30)


@given(RETURNS)
def test_no_set_of_breaks_raises_the_gain(pairs):
    new, old, new_breaks, old_breaks = map(np.array, zip(*pairs, strict=True))

    def gain(new, old):
        evidence = Evidence(new, ReturnRange(0, 1), "", old_returns=old)
        return certify(evidence, Claims(compares=True))["certificates"]["improvement"]["lower"]

    broken = gain(np.where(new_breaks, np.nan, new), np.where(old_breaks, np.nan, old))
    assert broken is None if old_breaks.all() else broken <= gain(new, old) + 1e-9
