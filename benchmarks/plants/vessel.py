"""A gas vessel in SI units: pascals in the hundreds of thousands, and grams a second as thousandths."""

import gymnasium
import numpy as np
from gymnasium import spaces

PASCALS_PER_KG_M3 = 84_000.0
MOST_FLOW = 0.004


class Vessel(gymnasium.Env):
    observation_space = spaces.Box(-2e6, 2e6, (2,))  # the pressure, and its error
    action_space = spaces.Box(0.0, MOST_FLOW, (1,))

    def __init__(self, volume, leak):
        self.volume = volume
        self.leak = leak

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.set_point = self.np_random.uniform(4e5, 6e5)
        self.pressure = self.np_random.uniform(2e5, 3e5)
        return self._observe(), {}

    def step(self, action):
        self.pressure += PASCALS_PER_KG_M3 * (float(action[0]) - self.leak * self.pressure) / self.volume
        error = self.set_point - self.pressure
        relief_opens = error < -15_000
        return self._observe(), -min(abs(error), 1e5), False, False, {"cost": float(relief_opens)}

    def _observe(self):
        return np.array([self.pressure, self.set_point - self.pressure], np.float32)


class Classical:
    """PI, with the usual leak fed forward."""

    gains = (4.4e-08, 7e-09, 1.2e-09)

    def __init__(self):
        self.integral = 0.0

    def act(self, observation):
        pressure, error = observation.tolist()
        proportional, integral, feedforward = self.gains
        flow = feedforward * pressure + proportional * error + self.integral
        if abs(error) < 30_000:
            self.integral += integral * error
        return np.array([min(max(flow, 0.0), MOST_FLOW)], np.float32)
