"""`check` says what in a model's file keeps a setting from doing what it seems to."""

import carts
import pytest
from helpers import IN_PROCESS

import epic_rl

SLED = """<mujoco>{option}<worldbody><geom name="ground" type="plane" size="9 9 1" {ground}/>
<body pos="0 0 0.099"><joint name="x" type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
<geom name="runner" size="0.1" mass="1" {runner}/></body></worldbody>
<actuator><motor name="drive" joint="x" gear="20" {limit}/></actuator></mujoco>"""
SLIPPERY = {"geom.runner.friction": {"set": {"uniform": [0.2, 0.8]}}}


def warnings_for(physics=SLIPPERY, option="", ground="", runner='priority="1"', limit='ctrlrange="0.5 1"'):
    xml = SLED.format(option=option, ground=ground, runner=runner, limit=limit)
    return epic_rl.check(carts.arm(carts.Idle, xml, horizon=5, physics=physics), settings=IN_PROCESS)[
        "warnings"
    ]


def test_a_friction_that_reaches_its_contacts_raises_no_warning():
    assert warnings_for() == []


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"ground": 'priority="2"'}, "'ground' has a higher priority than 'runner'"),
        ({"runner": ""}, "the 1 of 'ground' prevails"),
        ({"runner": 'priority="1" condim="1"'}, "condim 1"),
        ({"runner": 'contype="0" conaffinity="0"'}, "No other geom can touch it"),
        ({"option": '<option><flag override="enable"/></option>'}, "override flag"),
        ({"physics": {"joint.x.damping": {"scale": 2}}}, "may be zero"),
    ],
)
def test_what_makes_a_change_idle_is_named(parts, cause):
    (warning,) = warnings_for(**parts)
    assert cause in warning
    assert "reset" not in warning


def test_an_actuator_with_no_limit_at_all_is_named():
    (warning,) = warnings_for(limit="")
    assert "no ctrlrange" in warning
    assert "drive" in warning
