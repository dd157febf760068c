"""What a calibration finds in logs whose truth is known."""

from itertools import count

import gymnasium
import numpy as np
import pytest
from ovens import HEADER, family, rows_of, saved

import epic_rl
from epic_rl.calibration.machine import Machine
from epic_rl.config.resolution import resolve

TRUTH = [(2.0, 0.2), (2.4, 0.15)]  # far outside the guess
_folders = count()


def calibrated(rows, guess=None, **options):
    return epic_rl.calibrate(guess or family(), logs=saved(rows), out=f"out-{next(_folders)}", **options)


def estimates(result, name):
    return [machine[name]["estimate"] for machine in result["machines"].values()]


def assert_finds_the_truth(result, within=0.03):
    assert estimates(result, "power") == pytest.approx([power for power, _ in TRUTH], rel=within)
    assert estimates(result, "loss") == pytest.approx([loss for _, loss in TRUTH], rel=within)


def test_the_fit_leaves_the_guess_and_its_error_falls_to_the_noise():
    result = calibrated(rows_of(TRUTH))
    assert_finds_the_truth(result)
    assert (result["adequate"], result["unidentified"], result["warnings"]) == (True, [], [])
    assert result["error"]["before"] > 0.5
    assert 0.04 < result["error"]["after"] < 0.09
    assert result["noise"]["observation_0"] == pytest.approx(0.05, rel=0.25)


def test_a_log_with_no_noise_is_adequate():
    result = calibrated(rows_of(TRUTH, noise=0.0))
    assert_finds_the_truth(result, within=1e-4)
    assert (result["adequate"], result["noise"]) == (True, {"observation_0": 0.0})


@pytest.mark.slow
def test_the_intervals_hold_and_are_not_wide():
    truth = np.random.default_rng(1).uniform([1.5, 0.1], [2.5, 0.3], (50, 2))
    result = calibrated(rows_of(truth, episodes=1, noise=0.1))
    found = np.array(
        [[list(own[name].values()) for name in ("power", "loss")] for own in result["machines"].values()]
    )
    estimate, lower, upper = np.moveaxis(found, -1, 0)
    assert np.mean((lower <= truth) & (truth <= upper)) >= 0.88
    assert np.std((estimate - truth) / (upper - lower) * 2 * 1.96) > 0.7


def test_parameters_that_only_count_as_ratios_are_named():
    result = calibrated(rows_of(TRUTH), family(parameters={"mass": {"uniform": [0.8, 1.2]}}))
    assert result["unidentified"] == ["loss", "mass", "power"]
    ratios = np.divide(estimates(result, "power"), estimates(result, "mass"))
    assert ratios == pytest.approx([2.0, 2.4], rel=0.03)


@pytest.mark.parametrize(("effect", "size"), [("lag", 0.3), ("delay", 2), ("offset", 1.0)])
@pytest.mark.slow
def test_a_missing_effect_is_named_and_its_lines_mend_the_family(effect, size):
    rows = rows_of(TRUTH, **{effect: size})
    result = calibrated(rows)
    assert not result["adequate"]
    assert result["missing"][0]["effect"] == effect
    mended = calibrated(rows, settings=result["missing"][0]["settings"])
    assert mended["adequate"]
    assert_finds_the_truth(mended, within=0.05)
    (name,) = mended["machines"]["oven-0"].keys() - {"power", "loss"}
    assert estimates(mended, name) == pytest.approx([size] * 2, rel=0.15)


def test_a_lagging_actuator_may_start_off():
    guess = family(effects={"action_lag": {"uniform": [0.0, 0.4]}})
    result = calibrated(rows_of(TRUTH, lag=0.6, rest=0.0), guess)
    assert_finds_the_truth(result)
    assert result["adequate"]
    assert resolve(result["family"], {})[0].family.effects["default_action"] == {"constant": [0.0]}


def test_a_parameter_of_noise_or_of_the_reward_keeps_its_distribution():
    stated = {"noise": {"uniform": [0.04, 0.06]}, "price": {"uniform": [1.0, 2.0]}}
    result = calibrated(rows_of(TRUTH), family(parameters=stated))
    assert_finds_the_truth(result, within=0.04)
    assert (result["not_fitted"], result["unidentified"]) == (["noise"], ["price"])
    written = resolve(result["family"], {})[0].family.parameters
    assert {name: written[name] for name in stated} == stated


def test_a_machine_with_next_to_no_log_is_refused_alone_and_counts_in_a_fleet():
    stub = [["stub", *row[1:]] for row in rows_of([(4.0, 0.2)], episodes=1, steps=5, seed=2)]
    with pytest.raises(epic_rl.InputError, match="'stub' is too short"):
        calibrated(stub)
    machines = calibrated([*stub, *rows_of(TRUTH)])["machines"]
    short, long = (machines[name]["power"] for name in ("stub", "oven-0"))
    assert 3 < short["lower"] < 4 < short["upper"] < 5
    assert short["upper"] / short["lower"] > long["upper"] / long["lower"]


def test_a_machine_that_is_caught_in_a_local_minimum_starts_again(monkeypatch):
    def caught_unless_others_are_known(machine, model, known, heartbeat):
        fit = honest(machine, model, known, heartbeat)
        is_caught = machine.name == "oven-0" and not known
        return fit._replace(coordinates=fit.coordinates + 1, misfit=fit.misfit + 3) if is_caught else fit

    honest = Machine.calibrated
    monkeypatch.setattr(Machine, "calibrated", caught_unless_others_are_known)
    result = calibrated(rows_of([*TRUTH, TRUTH[1]]))
    assert estimates(result, "power")[0] == pytest.approx(2.0, rel=0.03)


def test_the_score_is_on_steps_that_were_not_fitted():
    rows = rows_of(TRUTH[:1])
    others = saved(rows_of([(1.0, 0.2)], seed=1), name="others.csv")
    result = calibrated(rows, test=others)
    assert estimates(result, "power") == pytest.approx([2.0], rel=0.03)
    assert result["error"]["after"] > 1
    changed = [row for row in rows if row[1] == 0] + [row for row in rows_of([(1.0, 0.2)]) if row[1] == 1]
    assert calibrated(changed)["error"]["after"] > 1


def test_a_hidden_start_is_fitted_for_each_episode():
    guess = family(
        parameters={"stored_heat": {"uniform": [-1.0, 1.0]}}, logs={"per_episode": ["stored_heat"]}
    )
    rows = rows_of(TRUTH, heat=2.5, episodes=1) + [
        [m, 1, *rest] for m, _, *rest in rows_of(TRUTH, 1, heat=-1, seed=1)
    ]
    result = calibrated(rows, guess)
    assert_finds_the_truth(result, within=0.05)
    assert (result["adequate"], result["predicted_steps"]) == (True, None)
    assert "stored_heat" not in result["machines"]["oven-0"]


def test_hidden_state_runs_free_and_is_not_guessed_after_a_gap():
    rows = [row for row in rows_of(TRUTH, heat=0.0, steps=120) if not 200 <= row[2] < 210]
    result = calibrated(rows, family("Slow"))
    assert_finds_the_truth(result)
    assert (result["adequate"], result["predicted_steps"]) == (True, None)
    assert "60 rows after gaps were left out" in result["warnings"][1]


def test_a_saturated_sensor_does_not_bend_the_fit():
    rows = rows_of(TRUTH, rail=6.5)
    assert np.mean([row[3] == 6.5 for row in rows]) > 0.2
    result = calibrated(rows)
    assert_finds_the_truth(result, within=0.05)
    assert result["adequate"]


def test_glitches_and_empty_cells_do_not_bend_the_fit():
    rows = rows_of(TRUTH)
    for row in rows[7::23]:
        row[3] = 90.0
    for row in rows[3::11]:
        row[3] = ""
    assert_finds_the_truth(calibrated(rows))


@pytest.mark.parametrize("lost", ["rows", "actions"])
def test_a_gap_is_reported_and_never_bridged(lost):
    rows = rows_of(TRUTH)
    if lost == "rows":
        rows = [row for row in rows if not 30 <= row[2] < 42]
    else:
        rows = [[*row[:4], ""] if 30 <= row[2] < 42 else row for row in rows]
    result = calibrated(rows)
    assert_finds_the_truth(result)
    assert (result["adequate"], result["gap_count"]) == (True, 4)
    assert result["gaps"][0] == {"file": "log.csv", "row": 17 if lost == "rows" else 23}


def test_noise_that_the_simulator_has_already_is_not_added_again():
    result = calibrated(rows_of(TRUTH, steps=200, noise=0.1), family(parameters={"noise": 0.08}))
    assert result["noise"]["observation_0"] == pytest.approx(0.06, abs=0.025)
    assert result["adequate"]


def test_values_at_which_the_simulator_raises_are_only_avoided():
    assert estimates(calibrated(rows_of(TRUTH[:1]), family("Brittle")), "power") == pytest.approx(
        [2.0], rel=0.03
    )


@pytest.mark.parametrize(
    ("factory", "message"),
    [("Deaf", "ignores the logged state"), ("Pretender", "but then ignores that state")],
)
def test_an_environment_that_ignores_the_logged_state_is_refused(factory, message):
    with pytest.raises(epic_rl.InputError, match=message):
        calibrated(rows_of(TRUTH), family(factory))


def test_an_environment_that_ignores_part_of_it_is_refused_by_name():
    rows = [[*row, 3.0 + 4 * row[1]] for row in rows_of(TRUTH)]
    with pytest.raises(epic_rl.InputError, match="ignores the logged 'observation_1'"):
        epic_rl.calibrate(family("WithGoal"), logs=saved(rows, [*HEADER, "observation_1"]), out="out")


@pytest.mark.slow
def test_a_built_in_robot_is_fitted_to_the_log_of_the_stock_environment():
    env = gymnasium.make("HalfCheetah-v5").unwrapped
    env.model.actuator_gear[0, 0] *= 0.4
    observation, _ = env.reset(seed=0)
    rng = np.random.default_rng(0)
    rows = []
    for action in rng.uniform(-1, 1, (80, 6)):
        rows.append([*(observation + 0.002 * rng.standard_normal(17)), *action])
        observation = env.step(action)[0]
    header = [f"observation_{entry}" for entry in range(17)] + [f"action_{entry}" for entry in range(6)]
    physics = {"actuator.bthigh.gear": {"scale": {"uniform": [0.8, 1.2]}}}
    guess = {"family": {"base": "halfcheetah-gravity", "physics": physics}, "train": {"workers": 0}}
    (machine,) = epic_rl.calibrate(guess, logs=saved(rows, header), out="out")["machines"].values()
    assert machine["physics.actuator.bthigh.gear.scale"]["estimate"] == pytest.approx(0.4, abs=0.01)
    assert machine["gravity_scale"]["estimate"] == pytest.approx(1.0, abs=0.02)


@pytest.mark.slow
def test_workers_give_the_same_result():
    rows = rows_of([*TRUTH, (1.5, 0.1)])
    alone, spread = (calibrated(rows, family(workers=workers)) for workers in (0, 2))
    assert alone["machines"] == spread["machines"]
