"""A magnet holds a ball at a set gap. Left alone, the ball drops or flies up."""

import gymnasium
import numpy as np
from gymnasium import spaces

SECONDS = 0.01


class Levitator(gymnasium.Env):
    observation_space = spaces.Box(-50.0, 50.0, (3,))  # the gap and its error in cm, and its rate in cm/s
    action_space = spaces.Box(0.0, 3.0, (1,))  # amperes

    def __init__(self, mass, strength):
        self.mass = mass
        self.strength = strength

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.set_point = self.np_random.uniform(8.0, 12.0)
        self.gap = self.set_point + self.np_random.uniform(-2.0, 2.0)
        self.rate = 0.0
        return self._observe(), {}

    def step(self, action):
        lift = self.strength * float(action[0]) * (10 / self.gap) ** 2 / self.mass
        self.rate += SECONDS * 981 * (1 - lift)
        self.gap += SECONDS * self.rate
        is_lost = not 4 < self.gap < 16
        return self._observe(), max(0.0, 1 - abs(self.gap - self.set_point) / 2), is_lost, False, {}

    def _observe(self):
        return np.array([self.gap, self.gap - self.set_point, np.clip(self.rate, -50, 50)], np.float32)


class Classical:
    """PID, with the magnet's square law cancelled."""

    gains = (6.8, 0.014, 0.13)

    def __init__(self):
        self.integral = 1.0

    def act(self, observation):
        gap, error, rate = observation.tolist()
        proportional, integral, derivative = self.gains
        current = (self.integral + proportional * error + derivative * rate) * (gap / 10) ** 2
        self.integral += integral * error
        return np.array([min(max(current, 0.0), 3.0)], np.float32)
