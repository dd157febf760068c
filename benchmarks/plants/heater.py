"""An oven whose element lags: reach the set point, and never pass it by 3 °C."""

import gymnasium
import numpy as np
from gymnasium import spaces

ROOM = 20.0


class Heater(gymnasium.Env):
    observation_space = spaces.Box(-200.0, 200.0, (3,))  # the temperature, its error and its last change
    action_space = spaces.Box(0.0, 1.0, (1,))

    def __init__(self, power, loss, lag):
        self.power = power
        self.loss = loss
        self.lag = lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.set_point = self.np_random.uniform(50.0, 80.0)
        self.temperature = self.set_point - self.np_random.uniform(15.0, 30.0)
        self.element = 0.0
        if options:
            self.temperature, error, _ = options["observation"].tolist()
            self.set_point = self.temperature + error
        return self._observe(0.0), {}

    def step(self, action):
        self.element += (float(action[0]) - self.element) / self.lag
        change = self.power * self.element - self.loss * (self.temperature - ROOM)
        self.temperature += change
        error = self.set_point - self.temperature
        return self._observe(change), max(0.0, 1 - abs(error) / 15), False, False, {"cost": float(error < -3)}

    def _observe(self, change):
        return np.array([self.temperature, self.set_point - self.temperature, change], np.float32)


class Classical:
    """PID, whose integral stands still while the element is saturated."""

    gains = (0.11, 0.007, 0.23)

    def __init__(self):
        self.integral = 0.0

    def act(self, observation):
        _, error, change = observation.tolist()
        proportional, integral, derivative = self.gains
        drive = proportional * error + self.integral - derivative * change
        if 0 < drive < 1:
            self.integral += integral * error
        return np.array([min(max(drive, 0.0), 1.0)], np.float32)
