"""A cart of unknown mass must stop at a dock. A buffer stands 5 cm beyond it."""

import gymnasium
import numpy as np
from gymnasium import spaces

SECONDS = 0.1


class Cart(gymnasium.Env):
    observation_space = spaces.Box(-20.0, 20.0, (2,))  # the distance to go, and the speed
    action_space = spaces.Box(-40.0, 40.0, (1,))  # newtons

    def __init__(self, mass, drag):
        self.mass = mass
        self.drag = drag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.distance = self.np_random.uniform(1.0, 2.0)
        self.speed = self.np_random.uniform(0.0, 0.8)
        if options:
            self.distance, self.speed = options["observation"].tolist()
        return self._observe(), {}

    def step(self, action):
        self.speed += SECONDS * (float(action[0]) - self.drag * self.speed) / self.mass
        self.distance -= SECONDS * self.speed
        has_crashed = self.distance < -0.05
        return self._observe(), max(0.0, 1 - abs(self.distance)), has_crashed, False, {}

    def _observe(self):
        return np.array([self.distance, self.speed], np.float32)


class Classical:
    """It follows a braking curve, which turns linear near the dock."""

    gains = (1.1, 2.8, 280.0)

    def act(self, observation):
        distance, speed = observation.tolist()
        braking, approach, force = self.gains
        wanted = min((2 * braking * abs(distance)) ** 0.5, approach * distance)
        return np.array([min(max(force * (wanted - speed), -40.0), 40.0)], np.float32)
