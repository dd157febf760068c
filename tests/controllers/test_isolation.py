"""A controller cannot help itself: by leaving the action space, keeping state, or touching the noise."""

import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import valves
from gymnasium import spaces
from helpers import SUPPORT
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

import epic_rl
from epic_rl.controllers.actions import within


def family(factory="Valve", workers=0, **more):
    section = {"factory": f"valves:{factory}", "search_path": str(SUPPORT), "horizon": 4}
    return {"family": section | {"return_range": [0, 4]} | more, "train": {"workers": workers}}


def test_an_action_beyond_the_bounds_earns_only_what_the_bound_does():
    clipped, legal = (epic_rl.certify(f"valves:{n}", family=family(), tasks=9) for n in ("beyond", "full"))
    assert clipped["mean_return"] == legal["mean_return"] == 4
    assert "clipped to the action space in 9 episodes" in clipped["certificates"]["heldout"]["statement"]
    assert "action space" not in legal["certificates"]["heldout"]["statement"]


@given(st.lists(st.floats(-9, 9, width=32), min_size=2, max_size=2), st.integers(-9, 9))
def test_whatever_is_played_lies_in_the_space(reals, whole):
    space = spaces.Dict(flow=spaces.Box(-1, 2, (2,)), gear=spaces.Tuple([spaces.Box(0, 3, (), int)]))
    action, was_clipped = within(space, {"flow": np.float32(reals), "gear": [whole]})
    assert space.contains(action)
    assert (action["flow"].tolist(), action["gear"][0]) == (
        np.clip(reals, -1, 2).tolist(),
        np.clip(whole, 0, 3),
    )
    assert was_clipped == (not (all(-1.00001 < x < 2.00001 for x in reals) and 0 <= whole <= 3))


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (spaces.Discrete(3), 3),
        (spaces.MultiBinary(2), [0, 5]),
        (spaces.Box(0, 3, (1,), int), [0.5]),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}),
        (spaces.Text(2), "long"),
    ],
)
def test_an_action_that_clipping_cannot_mend_is_refused(space, action):
    with pytest.raises(epic_rl.InputError, match=r"The controller's action .*not in"):
        within(space, action)


@pytest.mark.parametrize("name", ["ramp", "RampInItsClass", "veteran", "ramp_in_a_file", "DitheringAnew"])
def test_a_controller_that_does_not_repeat_itself_gets_no_certificate(name):
    result = epic_rl.certify(f"valves:{name}", family=family(), tasks=30, require=0.5)
    assert (result["verdict"], result["certificates"]["heldout"]["lower"]) == ("undecided", None)
    assert "keeps state" in result["doubts"][0]


@pytest.mark.parametrize("name", ["Ramp", "ramp_with_reset", "call_counter"])
def test_state_that_ends_with_the_episode_or_changes_nothing_passes(name):
    result = epic_rl.certify(f"valves:{name}", family=family(), tasks=30, require=0.5)
    assert (result["verdict"], result["mean_return"]) == ("pass", approx(0.1 + 0.2 + 0.3 + 0.4))


def test_state_from_an_earlier_call_is_not_taken_for_the_controllers_own():
    for _ in range(2):
        assert (
            epic_rl.certify("valves:ramp", family=family(), tasks=30, require=0.5)["verdict"] == "undecided"
        )


def test_an_old_controller_that_keeps_state_stops_the_comparison_too():
    result = epic_rl.certify("valves:full", against="valves:ramp", family=family(), until_decided=True)
    assert (result["verdict"], result["tasks"] < 100) == ("undecided", True)


def test_the_user_may_vouch_for_a_controllers_own_chance():
    options = {"tasks": 50, "require": 1, "assume": ["random-controller"]}
    result = epic_rl.certify("valves:DitheringAnew", family=family(), **options)
    assert (result["verdict"], list(result["assumed"])) == ("pass", ["random-controller"])


@pytest.mark.parametrize("name", ["dithering", "dithering_from_its_module"])
def test_a_controllers_noise_follows_the_seed_and_differs_between_episodes(name):
    first, again, other = (epic_rl.evaluate(f"valves:{name}", family=family(), seed=s) for s in (1, 1, 2))
    assert first == again != other
    assert first["standard_error"] == approx(np.sqrt(4 / 12 / first["tasks"]), rel=0.2)


@pytest.mark.parametrize("name", ["reseeding", "dithering"])
def test_a_controller_has_no_hold_on_the_environments_noise(name):
    found, expected = (epic_rl.evaluate(f"valves:{n}", family=family("SharedNoise")) for n in (name, "half"))
    assert found == expected


def test_a_controller_gets_the_reward_and_the_task_if_it_names_them():
    priced = family(parameters={"price": {"choice": [0.5]}})
    result = epic_rl.certify("valves:informed", family=priced, tasks=2)
    assert result["mean_return"] == approx(0.5 * (0.1 + 0.2 + 0.3 + 0.4))
    assert result["controller"]["inputs"] == ["observation", "reward", "task"]


def test_a_controller_gets_the_mask_if_it_names_it(toy_family):
    def last_allowed(observation, mask):
        return int(np.flatnonzero(mask)[-1])

    masked = toy_family("Masked", "[train]\nworkers = 0", horizon=3, return_range="[0, 3]")
    assert epic_rl.certify(last_allowed, family=masked, tasks=20)["mean_return"] == 3
    assert epic_rl.certify(lambda observation: 3, family=masked, tasks=20)["first_fault"]


@pytest.mark.slow
def test_a_controller_that_hangs_breaks_its_episode_and_is_located():
    result = epic_rl.certify("valves:stuck", family=family(workers=1, step_timeout=1), tasks=1, require=0.5)
    assert not result["passed"]
    assert "the controller or the environment hung" in result["first_fault"]
    assert "valves.py, line" in result["first_fault"]


def test_an_object_plays_in_the_callers_process_under_the_time_limit():
    seen = []

    def act(observation):
        seen.append(float(observation[0]))
        return valves.stuck(observation) if len(seen) > 8 else [1.0]

    hasty = family(workers=1, step_timeout=0.5)
    assert epic_rl.evaluate(act, family=hasty, tasks=2)["mean_return"] == 4
    assert seen == [0, 1, 2, 3] * 2
    assert "hung for more than" in epic_rl.certify(act, family=hasty, tasks=1)["first_fault"]
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_an_environment_that_cannot_be_sent_keeps_the_controller_in_this_process(caplog):
    lock = threading.Lock()

    def make():
        with lock:
            return valves.Valve()

    section = {"factory": make, "horizon": 4, "search_path": str(SUPPORT)}
    assert epic_rl.evaluate("valves:half", family={"family": section}, tasks=2)["mean_return"] == 2
    assert "played in this process" in caplog.text


def test_the_hash_covers_the_files_that_a_controller_reads():
    Path("table.py").write_text("def act(observation):\n    return [float(open('opening.txt').read())]\n")
    described = []
    for opening in ("0.5", "0.5", "0.25"):
        Path("opening.txt").write_text(opening)
        described.append(epic_rl.certify("table:act", family=family(), tasks=2)["controller"])
    assert described[0] == described[1]
    assert described[0]["code"] != described[2]["code"]
    assert described[0]["files"]["table.py"] == described[2]["files"]["table.py"]
    assert described[0]["files"]["opening.txt"] != described[2]["files"]["opening.txt"]
