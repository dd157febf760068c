"""A water tank with a pump and a leak: keep the level at its set point without overflowing."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Tank(gymnasium.Env):
    def __init__(self, area=1.0, leak=0.1):
        self.area, self.leak = area, leak
        self.pump_power = 0.3
        # The level, and how far it is below the set point.
        self.observation_space = spaces.Box(-1.0, 1.0, (2,))
        self.action_space = spaces.Box(0.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.set_point = self.np_random.uniform(0.2, 0.8, 2)
        return self._observe(), {}

    def step(self, action):
        flow = self.pump_power * action[0] - self.leak * np.sqrt(self.level)
        self.level = float(np.clip(self.level + flow / self.area, 0.0, 1.0))
        reward = max(0.0, 1.0 - 5.0 * abs(self.set_point - self.level))
        overflowed = self.level >= 1.0
        return self._observe(), reward, overflowed, False, {"cost": float(action[0])}

    def _observe(self):
        return np.array([self.level, self.set_point - self.level], np.float32)
