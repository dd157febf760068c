"""Correlated parameters, and the effects that a calibration fits."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import SEEDS
from ovens import family
from scipy import signal, stats

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.effects import Effects
from epic_rl.envs.loading import load_family
from epic_rl.envs.robots.env import RobotTask

UNIT = spaces.Box(0.0, 1.0, (1,))


def loaded(correlation, **parameters):
    written = family(parameters=parameters, correlation=correlation)
    return load_family(resolve(written, {})[0].family)


def test_correlated_parameters_keep_their_own_distributions():
    chosen = loaded(
        {"names": ["power", "loss"], "matrix": [[1, -0.8], [-0.8, 1]]}, loss={"log_normal": [0.1, 0.5]}
    )
    power, loss = np.array(
        [[chosen.stream.task(SEEDS, at).parameters[name] for name in ("power", "loss")] for at in range(2000)]
    ).T
    assert stats.kstest(power, stats.uniform(0.8, 0.4).cdf).pvalue > 0.01
    assert stats.kstest(loss, stats.lognorm(0.5, scale=0.1).cdf).pvalue > 0.01
    assert stats.spearmanr(power, loss).statistic == pytest.approx(6 / np.pi * np.arcsin(-0.4), abs=0.03)
    assert chosen.with_fixed({"power": 3.0}).stream.task(SEEDS, 0).parameters["power"] == 3.0
    assert load_family(chosen.single_task({"power": 3.0})).stream.task(SEEDS, 0).parameters == {"power": 3.0}


@pytest.mark.parametrize(
    ("names", "matrix", "message"),
    [
        (["power", "los"], np.eye(2), "Did you mean 'loss'"),
        (["power", "power"], np.eye(2), "each once"),
        (["power", "noise"], np.eye(2), "not uniform"),
        (["power", "loss"], np.eye(3), "a row and a column for each"),
        (["power", "loss"], [[1, 0.5], [0.2, 1]], "symmetric"),
        (["power", "loss", "mass"], 1.9 * np.eye(3) - 0.9, "No parameters can have"),
    ],
)
def test_an_impossible_correlation_is_refused(names, matrix, message):
    correlation = {"names": names, "matrix": np.array(matrix).tolist()}
    with pytest.raises(epic_rl.InputError, match=message):
        loaded(correlation, mass={"uniform": [1, 2]}, noise={"choice": [0, 1]})


def test_a_lag_is_a_first_order_filter_of_the_delayed_action():
    effects = Effects({"action_lag": 0.3, "action_delay": 1}, UNIT, UNIT)
    sent = np.random.default_rng(0).random((20, 1), np.float32)
    expected = 0.5 + signal.lfilter([0, 0.7], [1, -0.3], sent[:, 0] - 0.5)
    for _ in range(2):
        effects.reset(sent[0], seed=0)
        assert [effects.action(action)[0] for action in sent] == pytest.approx(expected, abs=1e-6)
    with pytest.raises(epic_rl.InputError, match="action_lag needs real numbers"):
        Effects({"action_lag": 0.3}, UNIT, spaces.Discrete(2))


@pytest.mark.parametrize("offset", [[0, 0, 0, 0.5], {"3": 0.5}])
def test_an_offset_goes_by_the_entries_of_the_flattened_observation(offset):
    space = spaces.Dict({"gear": spaces.Discrete(2), "place": spaces.Box(-1.0, 1.0, (2,))})
    seen = Effects({"observation_offset": offset}, space, UNIT).reset(
        {"gear": 1, "place": np.zeros(2)}, seed=0
    )
    assert (seen["gear"], seen["place"].tolist()) == (1, [0, 0.5])
    with pytest.raises(epic_rl.InputError, match="has an entry 4"):
        Effects({"observation_offset": {"4": 0.5}}, space, UNIT)


@pytest.mark.parametrize(
    ("robot", "stock"), [("hopper", "Hopper-v5"), ("swimmer", "Swimmer-v5"), ("ant", "Ant-v5")]
)
def test_a_built_in_robot_goes_on_from_the_stock_environments_observation(robot, stock):
    env = gymnasium.make(stock)
    env.reset(seed=0)
    action = np.full(env.action_space.shape, 0.2, np.float32)
    logged = [env.step(action)[0] for _ in range(6)]
    ours = RobotTask(robot)
    ours.reset(seed=1, options={"observation": logged[-2]})
    assert ours.step(action)[0] == pytest.approx(logged[-1], abs=1e-4)
    assert ours.reset(seed=1)[0] == pytest.approx(RobotTask(robot).reset(seed=1)[0])
