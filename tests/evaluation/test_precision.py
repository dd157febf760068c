"""An observation whose signal float32 would erase is refused before training."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import IN_PROCESS

import epic_rl


class Gauge(gymnasium.Env):
    """Its reading starts at `offset`, and gains `drift` at every step."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, offset, drift, dtype="float64"):
        self.observation_space = gymnasium.spaces.Box(-4e9, 4e9, (2,), np.dtype(dtype).type)
        self.offset = offset
        self.drift = drift

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading = np.array([0, self.offset], self.observation_space.dtype)
        return self.reading.copy(), {}

    def step(self, action):
        self.reading += self.drift
        return self.reading.copy(), 0.0, False, False, {}


def gauge(**parameters):
    return {"family": {"factory": Gauge, "horizon": 5, "return_range": [0, 1], "parameters": parameters}}


@pytest.mark.parametrize(
    "parameters",
    [
        {"offset": 1.7e9, "drift": 2},
        {"offset": -101325, "drift": 0.001},
        {"offset": 2e9, "drift": 1, "dtype": "int64"},
    ],
)
def test_a_small_signal_on_a_large_offset_is_refused(parameters):
    with pytest.raises(epic_rl.InputError, match="Entry 1 of the observation varies by"):
        epic_rl.check(gauge(**parameters), settings=IN_PROCESS)
    with pytest.raises(epic_rl.InputError, match="Subtract the offset"):
        epic_rl.train(gauge(**parameters), settings=IN_PROCESS, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "parameters",
    [
        {"offset": 101325, "drift": 2},
        {"offset": 1.7e9, "drift": 0},
        {"offset": 1, "drift": 1e-9},
        {"offset": {"uniform": [1e5, 2e5]}, "drift": 0.001},
        {"offset": 1.7e9, "drift": 2, "dtype": "float32"},
    ],
)
def test_a_signal_that_survives_and_a_mere_constant_are_accepted(parameters):
    assert epic_rl.check(gauge(**parameters), settings=IN_PROCESS)["warnings"] == []
