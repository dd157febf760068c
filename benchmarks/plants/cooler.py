"""A cold room with a compressor that is off, low or high. Hold it at 3 °C, and never let it freeze."""

import gymnasium
import numpy as np
from gymnasium import spaces

SET_POINT = 3.0
ROOM = 22.0


class Cooler(gymnasium.Env):
    observation_space = spaces.Box(-30.0, 30.0, (2,))  # the temperature, and its last change
    action_space = spaces.Discrete(3)

    def __init__(self, capacity, leak):
        self.capacity = capacity
        self.leak = leak

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature = self.np_random.uniform(8.0, 15.0)
        self.coil = 0.0
        return self._observe(0.0), {}

    def step(self, action):
        self.coil += 0.4 * (int(action) / 2 - self.coil)
        change = self.leak * (ROOM - self.temperature) - self.capacity * self.coil
        self.temperature += change
        reward = max(0.0, 1 - abs(self.temperature - SET_POINT) / 4)
        return self._observe(change), reward, False, False, {"cost": float(self.temperature < 2.0)}

    def _observe(self, change):
        return np.array([self.temperature, change], np.float32)


class Classical:
    """A thermostat with two stages, which switches on the temperature that it foresees."""

    gains = (0.93, 0.012, 0.37)

    def act(self, observation):
        temperature, change = observation.tolist()
        foresight, first_stage, second_stage = self.gains
        error = temperature + foresight * change - SET_POINT
        return int(error > first_stage) + int(error > first_stage + second_stage)
