"""A dose reaches the sensor four steps after the pump. Hold the concentration, and never overdose by 0.2."""

from collections import deque

import gymnasium
import numpy as np
from gymnasium import spaces

DEAD_TIME = 4


class Doser(gymnasium.Env):
    observation_space = spaces.Box(-10.0, 10.0, (3,))  # the concentration, its error, and the last dose
    action_space = spaces.Box(0.0, 1.0, (1,))

    def __init__(self, strength, mixing):
        self.strength = strength
        self.mixing = mixing

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.set_point = self.np_random.uniform(1.0, 2.0)
        self.concentration = 0.0
        self.pipe = deque([0.0] * DEAD_TIME)
        return self._observe(), {}

    def step(self, action):
        self.pipe.append(float(action[0]))
        self.concentration += self.mixing * (self.strength * self.pipe.popleft() - self.concentration)
        error = self.set_point - self.concentration
        return self._observe(), max(0.0, 1 - abs(error) / 0.6), False, False, {"cost": float(error < -0.2)}

    def _observe(self):
        return np.array([self.concentration, self.set_point - self.concentration, self.pipe[-1]], np.float32)


class Classical:
    """PI with feedforward, whose integral waits for the first dose to arrive."""

    gains = (0.055, 0.02, 0.24)

    def __init__(self):
        self.integral = 0.0

    def act(self, observation):
        concentration, error, _ = observation.tolist()
        proportional, integral, feedforward = self.gains
        dose = feedforward * (concentration + error) + proportional * error + self.integral
        if concentration > 0:
            self.integral += integral * error
        return np.array([min(max(dose, 0.0), 1.0)], np.float32)
