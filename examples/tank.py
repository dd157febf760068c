"""A water tank with a pump and a leak: fill it to its set point, and do not overshoot."""

import gymnasium
import numpy as np
from gymnasium import spaces

OVERSHOOT = 0.03


class Tank(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(self, area=1.0, leak=0.1, render_mode=None):
        self.area, self.leak, self.render_mode = area, leak, render_mode
        self.pump_power = 0.3
        # The level, and how far it is below the set point.
        self.observation_space = spaces.Box(-1.0, 1.0, (2,))
        self.action_space = spaces.Box(0.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.set_point = self.np_random.uniform(0.2, 0.8)
        self.level = self.set_point * self.np_random.uniform(0.2, 0.9)
        if options and "observation" in options:  # `epic calibrate` starts it from a logged state
            level, error = options["observation"].tolist()
            self.level, self.set_point = max(level, 0.0), level + error
        return self._observe(), {}

    def step(self, action):
        flow = self.pump_power * float(action[0]) - self.leak * self.level**0.5
        self.level = min(max(self.level + flow / self.area, 0.0), 1.0)
        reward = max(0.0, 1.0 - 5.0 * abs(self.set_point - self.level))
        overflowed, overshot = self.level >= 1.0, self.level > self.set_point + OVERSHOOT
        return self._observe(), reward, overflowed, False, {"cost": float(overshot)}

    def _observe(self):
        return np.array([self.level, self.set_point - self.level], np.float32)

    def render(self):
        picture = np.full((200, 120, 3), 255, np.uint8)
        picture[: round(199 * self.level)] = (86, 180, 233)
        picture[round(199 * self.set_point)] = (0, 0, 0)
        picture[round(199 * (self.set_point + OVERSHOOT))] = (213, 94, 0)
        return picture[::-1]


def proportional(observation):
    """The controller to beat."""
    return np.clip(2.3 * observation[1:], 0.0, 1.0)
