"""A motor with a noisy tachometer must reach its speed, and never pass it by 12 rad/s."""

import gymnasium
import numpy as np
from gymnasium import spaces

NOISE = 4.0


class Flywheel(gymnasium.Env):
    observation_space = spaces.Box(-500.0, 500.0, (2,))  # the measured speed, and its error
    action_space = spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, inertia, friction):
        self.inertia = inertia
        self.friction = friction

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.set_point = self.np_random.uniform(60.0, 120.0)
        self.speed = self.np_random.uniform(0.0, 30.0)
        return self._observe(), {}

    def step(self, action):
        self.speed += (20 * float(action[0]) - self.friction * self.speed) / self.inertia
        error = self.set_point - self.speed
        return self._observe(), max(0.0, 1 - abs(error) / 30), False, False, {"cost": float(error < -12)}

    def _observe(self):
        measured = self.speed + NOISE * self.np_random.standard_normal()
        return np.array([measured, self.set_point - measured], np.float32)


class Classical:
    """PI, with the usual friction fed forward."""

    gains = (0.031, 0.0027, 0.003)

    def __init__(self):
        self.integral = 0.0

    def act(self, observation):
        speed, error = observation.tolist()
        proportional, integral, feedforward = self.gains
        torque = feedforward * (speed + error) + proportional * error + self.integral
        if abs(error) < 15:
            self.integral += integral * error
        return np.array([min(max(torque, -1.0), 1.0)], np.float32)
