"""A trolley must bring a swinging load to its place, and never swing it 15 cm past."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces

SECONDS = 0.1


class Crane(gymnasium.Env):
    observation_space = spaces.Box(-20.0, 20.0, (4,))  # the distance to go, the speed, the angle, its rate
    action_space = spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, rope, drive):
        self.rope = rope
        self.drive = drive

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.distance = self.np_random.uniform(1.5, 2.5)
        self.speed = 0.0
        self.angle = self.np_random.uniform(-0.05, 0.05)
        self.rate = 0.0
        return self._observe(), {}

    def step(self, action):
        acceleration = self.drive * float(action[0])
        self.speed += SECONDS * acceleration
        self.distance -= SECONDS * self.speed
        self.rate -= SECONDS * (9.81 * math.sin(self.angle) + acceleration * math.cos(self.angle)) / self.rope
        self.angle += SECONDS * self.rate
        error = self.distance - self.rope * math.sin(self.angle)
        return self._observe(), max(0.0, 1 - abs(error)), False, False, {"cost": float(error < -0.15)}

    def _observe(self):
        return np.array([self.distance, self.speed, self.angle, self.rate], np.float32)


class Classical:
    """State feedback, which damps the swing."""

    gains = (0.88, 1.5, 3.3, 0.79)

    def act(self, observation):
        drive = float(np.dot(self.gains, observation * (1, -1, 1, 1)))
        return np.array([min(max(drive, -1.0), 1.0)], np.float32)
