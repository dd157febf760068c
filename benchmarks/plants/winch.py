"""A winch lifts a load on an elastic rope. Bring the load to its height, and never 8 cm above it."""

import gymnasium
import numpy as np
from gymnasium import spaces

SECONDS = 0.1
SUBSTEPS = 4


class Winch(gymnasium.Env):
    observation_space = spaces.Box(
        -10.0, 10.0, (3,)
    )  # the load's distance to go, its speed, and the rope's stretch
    action_space = spaces.Box(-1.0, 1.0, (1,))  # the drum's commanded speed, which it follows slowly

    def __init__(self, frequency, damping, drum_lag):
        self.frequency = frequency
        self.damping = damping
        self.drum_lag = drum_lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.distance = self.np_random.uniform(0.6, 1.4)
        self.speed = 0.0
        self.stretch = 0.0
        self.drum_speed = 0.0
        return self._observe(), {}

    def step(self, action):
        interval = SECONDS / SUBSTEPS
        for _ in range(SUBSTEPS):
            self.drum_speed += interval * (float(action[0]) - self.drum_speed) / self.drum_lag
            slip = self.drum_speed - self.speed
            self.speed += interval * (
                self.frequency**2 * self.stretch + 2 * self.damping * self.frequency * slip
            )
            self.stretch += interval * (self.drum_speed - self.speed)
            self.distance -= interval * self.speed
        reward = max(0.0, 1 - abs(self.distance) / 0.5)
        return self._observe(), reward, False, False, {"cost": float(self.distance < -0.08)}

    def _observe(self):
        return np.array([self.distance, self.speed, self.stretch], np.float32)


class Classical:
    """State feedback, in which the stretch damps the swing."""

    gains = (1.6, 0.37, 4.4)

    def act(self, observation):
        distance, speed, stretch = observation.tolist()
        proportional, derivative, damping = self.gains
        command = min(proportional * distance, 1.0) - derivative * speed - damping * stretch
        return np.array([min(max(command, -1.0), 1.0)], np.float32)
